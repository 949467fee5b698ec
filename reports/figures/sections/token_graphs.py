"""Figures of token graphs: by family, by length, and as the layout's settings vary."""

from functools import partial

from attnlake.reports.figures.figure import GraphFigure
from attnlake.reports.token_graphs import charts
from attnlake.reports.token_graphs.arrangements import Arrangements

_WIDE = partial(charts.gallery, side=230, columns=4)

FIGURES = (
    GraphFigure(
        "gallery",
        "A graph for each family",
        "Figures 4 and 16. Nodes that attend to each other lie close, and a thicker edge is more attention. "
        "Coloured by state, like colours within a panel are like hidden states.",
        Arrangements.at_three_depths,
    ),
    GraphFigure(
        "growth",
        "One family as the context grows",
        "Figures 2 and 20. In the paper, simple inputs draw together as n grows, and chaotic ones stay "
        "in clusters.",
        Arrangements.growing,
        _WIDE,
    ),
    GraphFigure(
        "growth-projections",
        "Its hidden states as the context grows",
        "Figures 2 and 20, lower rows. The same nodes at their first two SVD coordinates.",
        Arrangements.growing,
        charts.projections,
        marks=("points",),
    ),
    GraphFigure(
        "clusters",
        "Clusters and the trajectory",
        "Figure 4. Clusters are Louvain communities of the graph. Click or tap a node in either panel to "
        "light its cluster in both, and again to clear it. A cluster may be a stretch of time, or a phase "
        "of a cycle.",
        Arrangements.one_at_a_time,
        charts.graph_and_trajectory,
    ),
    GraphFigure(
        "attention",
        "The attention matrix",
        "Figure 10. The head mean, rescaled to leave out the lead, on a log scale floored at 0.0001. Beyond "
        "100 nodes each cell is the mean of a square of them.",
        Arrangements.one_at_a_time,
        charts.attention_map,
        marks=("cells",),
    ),
    GraphFigure(
        "projections",
        "Hidden states in their SVD plane",
        "Figure 11. The first two uncentred SVD coordinates, which are also red and green; the third "
        "is blue.",
        Arrangements.side_by_side,
        charts.projections,
        marks=("points",),
    ),
    GraphFigure(
        "sheet-iterations",
        "The layout by iteration",
        "Figure 13. Every layout starts from this spiral. Structure that settles early is the graph's own.",
        lambda arrangements: arrangements.sheet_of("iterations"),
    ),
    GraphFigure(
        "sheet-jitter",
        "The layout from jittered starts",
        "Figure 14. Trust what survives noise in the starting positions.",
        lambda arrangements: arrangements.sheet_of("jitter"),
        _WIDE,
    ),
    GraphFigure(
        "sheet-kappa",
        "The edges above κ/n",
        "Figure 15. An edge weighs half the attention between its two nodes. The threshold changes which "
        "edges are drawn, and nothing else.",
        lambda arrangements: arrangements.sheet_of("kappa"),
    ),
)
