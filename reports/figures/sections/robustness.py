"""Figures that test the diagnostics against other cutoffs, control inputs and the paper's baselines."""

from attnlake.reports.charts.curves import Curves
from attnlake.reports.figures.figure import QueryFigure, Section
from attnlake.reports.figures.sql import BY_N, NUMBERS, numeric, panels
from attnlake.store.definitions import kinds
from attnlake.store.definitions.kinds import Kind

CUTOFFS = {f"HFER at q = {q}": q for q in (0.4, 0.3, 0.2)}
BASELINES = {
    "Fiedler value": "fiedler",
    "Gini of attention": "gini",
    "High-frequency energy ratio": "hfer",
    "Positional HFER": "positional_hfer",
    "Effective support": "effective_support",
    "Positional support": "positional_support",
}

_QS = (1, 2, 3, 4, 6, 10, 20, 50, 100)
_SVD_ENERGY = f"""with all_layers as (
    {" union all ".join(f"select *, {q} as q from svd_energy_summary_at({q})" for q in _QS)}
),
curves as (
    select model, n, family, q, 'Mean over layers' as panel, cumulative_share_mean as mean,
        cumulative_share_std as std
    {numeric("all_layers")} and q <= n
    union all
    select model, n, null, q, 'Mean over layers', avg(cumulative_share_mean), null
    from all_layers join families using (family) where kind = '{kinds.MAIN}' and q <= n
    group by model, n, q
    union all
    select model, n, family, q, 'Last layer', cumulative_share_mean, cumulative_share_std
    {numeric("svd_energy_summary")} and q in {_QS}
)
select model, n, family, q, panel, family is null as dashed, mean, mean - std as low, mean + std as high
from curves"""


def _control(kind: Kind) -> str:
    summary = f"from diagnostic_summary join families using (family) where kind = '{kind}'"
    return panels("model, family, n", summary)


FIGURES = (
    QueryFigure(
        "spectrum",
        Section.ROBUSTNESS,
        "The low normalized spectrum",
        "Figure 7. Layer means of eigenvalues 2 to 11; the first point is the Fiedler value. Low curves "
        "are graphs that fall into several loosely joined clusters.",
        panels(
            "model, n, family, k",
            numeric("normalized_spectrum_summary") + " and k > 1",
            {"Eigenvalue": "eigenvalue"},
        ),
        Curves("k", "k", ("model", "n")),
        claims=("chaos-lowers-spectrum",),
    ),
    QueryFigure(
        "cutoffs",
        Section.ROBUSTNESS,
        "Other high-frequency cutoffs",
        "Figure 8. The share of energy in the top fraction q of the modes. An ordering that is real "
        "survives the choice of q.",
        "\nunion all\n".join(
            f"select model, family, n, '{title}' as panel, hfer_mean as mean,\n"
            f"    mean - hfer_std as low, mean + hfer_std as high\n{numeric(f'hfer_summary_at({q})')}"
            for title, q in CUTOFFS.items()
        ),
        BY_N,
    ),
    QueryFigure(
        "shuffled",
        Section.ROBUSTNESS,
        "Control: states shuffled",
        "The same states in a random order. What differs from Figure 3 comes from order, not from the set "
        "of values.",
        _control(kinds.SHUFFLED),
        BY_N,
        "attnlake run --family shuffled --lengths 200,400",
        claims=("ordering-survives-shuffling", "ordering-survives-distinct-states"),
    ),
    QueryFigure(
        "three-channel",
        Section.ROBUSTNESS,
        "Control: three channels",
        "Each state is three numbers, and takes six nodes.",
        _control(kinds.THREE_CHANNEL),
        BY_N,
        "attnlake run --family three-channel --lengths 60:420:60",
    ),
    QueryFigure(
        "numeric-only",
        Section.ROBUSTNESS,
        "Control: numbers alone",
        "The graph without its separators. What survives is not an effect of commas.",
        panels("model, family, n", numeric("numeric_diagnostic_summary")),
        BY_N,
        "attnlake compute --graph numeric",
    ),
    QueryFigure(
        "baselines",
        Section.BASELINES,
        "Diagnostics and their baselines",
        "Figure 19. Each diagnostic is followed by a measure that uses no graph, on the same axis. "
        "Curves that lie far apart for the width of their bands are well separated.",
        panels(
            "model, family, n,\n    case when panel like '%support' then 3 when panel similar to "
            "'High.*|.*HFER' then 2 else 1 end as axis",
            "from diagnostic_summary join baseline_summary using (model, family, n)\n    join families "
            f"using (family) where {NUMBERS}",
            BASELINES,
        ),
        Curves("n", "n (nodes)", columns=2),
        claims=("baselines-share-trends", "baselines-separate-less"),
        title_of_one="{} and its baselines",
    ),
    QueryFigure(
        "svd-energy",
        Section.BASELINES,
        "Cumulative SVD energy",
        "Figure 12. The share of the hidden states' energy in their first q singular values. The paper "
        "averages it over all layers, which takes attnlake compute --svd, and then over the main families. "
        "At q = 3, it is how much of the states the colours of a token graph show.",
        _SVD_ENERGY,
        Curves("q", "q (singular values)", ("model", "n"), log_x=True),
    ),
    QueryFigure(
        "sink-mass",
        Section.BASELINES,
        "Attention on the lead",
        "The weight that rows give to the lead, the tokens before the first node. The graph is made of the "
        "rest, renormalised. Near 0, the lead has failed to take the attention sink.",
        panels("model, family, n", numeric("baseline_summary"), {"Sink mass": "sink_mass"}),
        BY_N,
    ),
)
