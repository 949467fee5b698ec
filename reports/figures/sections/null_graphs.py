"""Figures of the diagnostics beside their variants, which use other graphs or rescaled hidden states."""

from collections.abc import Iterable

from attnlake.queries.stored import quote
from attnlake.reports.charts.curves import Curves
from attnlake.reports.figures.figure import QueryFigure, Section
from attnlake.reports.figures.sql import BY_N, numeric, panels

_TITLES = {"Fiedler value": "fiedler", "HFER": "hfer", "Effective support": "effective_support"}
_SIZES = {
    "High-frequency energy ratio": "hfer",
    "Effective rank": "effective_rank",
    "Share of energy in the mean": "mean_share",
}
_BY_DIAGNOSTIC = Curves("n", "n (nodes)", log_y=True, columns=None)
_OPEN_BAND = " A band that would reach zero, which this axis lacks, is drawn above the mean only."


def _summary(keys: str, source: str, columns: Iterable[str]) -> str:
    """Return a query that averages the columns over layers, then gives their mean and spread by `keys`."""
    chosen = f"columns('^({'|'.join(columns)})$')"
    return (
        f"select {keys}, avg({chosen}) as '\\1_mean',\n    stddev_samp({chosen}) as '\\1_std'\n"
        f"from (select {keys}, realization, avg({chosen}) {numeric(source)} group by all)\ngroup by all"
    )


def _beside_variants(*variants: str) -> str:
    """Return a query with a row of panels for each diagnostic and its variants, all from the same keys."""
    names, keys = ", ".join(map(quote, variants)), "model, family, n, variant"
    return f"""with varied as (
    from variant_diagnostics where variant in ({names})
    qualify count(distinct variant) over (partition by model, family, realization, n)
        = count(distinct variant) over (partition by model)
),
together as (
    from layer_diagnostics semi join varied using (model, family, realization, n)
    union all by name
    from varied
),
stacked as (
{panels(keys, _summary(keys, "together", _TITLES.values()), _TITLES)}
)
select model, family, n, panel as axis,
    concat_ws(', ', panel, if(variant = 'value', 'in the value graph', variant)) as panel, mean,
    if(low > 0, low, null) as low, high,
    10 * list_position({list(_TITLES)}, axis) + coalesce(list_position([{names}], variant), 0) as rank
from stacked
where mean > 0"""


FIGURES = (
    QueryFigure(
        "null-graphs",
        Section.NULL_GRAPHS,
        "Without the attention, and without the mean",
        "Each row has one logarithmic axis. Left: as measured. Uniform: every node attends equally to all "
        "that it can see, so a gap between families that stays is in the hidden states alone. "
        "Centered: the mean hidden state is taken away, so a gap that goes was the size of that mean."
        + _OPEN_BAND,
        _beside_variants("uniform", "centered"),
        _BY_DIAGNOSTIC,
        "attnlake compute --graph uniform,centered",
        claims=("ordering-survives-centering", "ordering-survives-uniform-graph"),
    ),
    QueryFigure(
        "value-graph",
        Section.NULL_GRAPHS,
        "With each edge weighted by what it carries",
        "Attention says where a head looks, and not how much it brings back. In the value graph, an edge's "
        "weight is the length of what one token adds to the other. A gap between families that goes was in "
        "edges that carry little." + _OPEN_BAND,
        _beside_variants("value"),
        _BY_DIAGNOSTIC,
        "attnlake run --family main --graph value",
        claims=("ordering-survives-value-graph",),
    ),
    QueryFigure(
        "other-scalings",
        Section.NULL_GRAPHS,
        "With unit states, and with the normalized Laplacian",
        "Unit: every hidden state has length 1, so a few large ones cannot decide the result. Normalized: "
        "the modes are those of the other usual Laplacian. Neither changes the Fiedler value." + _OPEN_BAND,
        _beside_variants("unit", "normalized"),
        _BY_DIAGNOSTIC,
        "attnlake compute --graph unit,normalized",
    ),
    QueryFigure(
        "effective-rank",
        Section.NULL_GRAPHS,
        "The size of the hidden states",
        "Means over layers. The effective rank is about how many directions the states span. Neither it nor "
        "the mean's share uses any graph. If they order the families as HFER does, the graph may "
        "add little.",
        panels(
            "model, family, n",
            _summary("model, family, n", "layer_svd natural join layer_diagnostics", _SIZES.values()),
            _SIZES,
        ),
        BY_N,
        "attnlake compute --svd",
    ),
)
