"""The diagnostics beside their forms under other graphs and signals."""

from attnlake.queries.stored import quote
from attnlake.reports.curves import Curves
from attnlake.reports.figure import Figure, Query, Section
from attnlake.reports.figures.pieces import BY_N, NUMBERS, numeric, panels

_TITLES = {"Fiedler value": "fiedler", "HFER": "hfer", "Effective support": "effective_support"}
_BY_DIAGNOSTIC = Curves("n", "n (nodes)", log_y=True, columns=None)


def _beside(*variants: str) -> str:
    """A row of panels for each diagnostic, on one logarithmic axis, for the keys that have a variant."""
    names = ", ".join(map(quote, variants))
    return f"""with varied as (from variant_summary where variant in ({names})),
together as (
    from diagnostic_summary semi join varied using (model, family, n)
    union all by name
    from varied
),
stacked as (
{panels("model, family, n, variant", numeric("together"), _TITLES)}
)
select model, family, n, panel as axis, concat_ws(', ', panel, variant) as panel, mean,
    if(low > 0, low, null) as low, high,
    10 * list_position({list(_TITLES)}, axis) + coalesce(list_position([{names}], variant), 0) as rank
from stacked
where mean > 0"""


FIGURES = (
    Figure(
        "null-graphs",
        Section.NULL_GRAPHS,
        "Without the attention, and without the mean",
        "Each row has one logarithmic axis. Left: as measured. Uniform: every node attends equally to all "
        "that it can see, so a gap between families that stays is in the hidden states alone. "
        "Centered: the mean hidden state is taken away, so a gap that goes was the size of that mean.",
        Query(_beside("uniform", "centered"), _BY_DIAGNOSTIC, "attnlake compute --graph uniform,centered"),
    ),
    Figure(
        "other-scalings",
        Section.NULL_GRAPHS,
        "With unit states, and with the normalized Laplacian",
        "Unit: every hidden state has length 1, so a few large ones cannot decide the result. Normalized: "
        "the modes are those of the other usual Laplacian. Neither changes the Fiedler value.",
        Query(_beside("unit", "normalized"), _BY_DIAGNOSTIC, "attnlake compute --graph unit,normalized"),
    ),
    Figure(
        "effective-rank",
        Section.NULL_GRAPHS,
        "The size of the hidden states",
        "Means over layers. The effective rank is about how many directions the states span. Neither it nor "
        "the mean's share uses any graph. If they order the families as HFER does, the graph may "
        "add little.",
        Query(
            panels(
                "model, family, n",
                "from diagnostic_summary join svd_summary using (model, family, n)\n    join families using "
                f"(family) where {NUMBERS}",
                {
                    "High-frequency energy ratio": "hfer",
                    "Effective rank": "effective_rank",
                    "Share of energy in the mean": "mean_share",
                },
            ),
            BY_N,
            "attnlake compute --svd",
        ),
    ),
)
