"""The report's charts of numbers. To add one, add a query and a way to draw it."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from attnlake.reports.curves import Curves, traces
from attnlake.reports.style import Chart, Palette


@dataclass(frozen=True)
class Figure:
    name: str
    section: str
    title: str
    caption: str
    sql: str
    draw: Callable[[pl.DataFrame, Palette, str], Chart]
    command: str
    """What would add its data."""


_DIAGNOSTICS = {
    "Fiedler value": "fiedler",
    "High-frequency energy ratio": "hfer",
    "Effective support": "effective_support",
}
_NUMBERS = "kind in ('main', 'extra', 'logistic', 'series')"
_BY_N = Curves("n", "n (nodes)")
_BAND = "mean, mean - std as low, mean + std as high"
_INGEST = "attnlake run"


def _panels(keys: str, source: str, panels: dict[str, str] = _DIAGNOSTICS) -> str:
    """A summary's `…_mean` and `…_std` columns, stacked with one panel each."""
    pairs = ",\n".join(f'    ({column}_mean, {column}_std) as "{panel}"' for panel, column in panels.items())
    return (
        f"select {keys}, panel, {_BAND}\nfrom ({source})\n"
        f"unpivot include nulls ((mean, std) for panel in (\n{pairs}\n))\nwhere mean is not null"
    )


def _numeric(view: str) -> str:
    return f"from {view} join families using (family) where {_NUMBERS}"


def _control(kind: str) -> str:
    return _panels(
        "model, family, n", f"from diagnostic_summary join families using (family) where kind = '{kind}'"
    )


_MATCHED = {
    "Fiedler value": "fiedler",
    "Gini of attention": "gini",
    "High-frequency energy ratio": "hfer",
    "Positional HFER": "positional_hfer",
    "Effective support": "effective_support",
    "Positional support": "positional_support",
}

FIGURES = (
    Figure(
        "diagnostics",
        "Diagnostics",
        "The three diagnostics",
        "Figure 3. Means over layers, then over realizations, with a band of one standard deviation. A "
        "high Fiedler value is a well-connected attention graph. A low high-frequency ratio and a narrow "
        "support are hidden states that vary smoothly over it.",
        _panels("model, family, n", _numeric("diagnostic_summary")),
        _BY_N,
        _INGEST,
    ),
    Figure(
        "one-layer",
        "Depth",
        "One layer against length",
        "Figure 9, top. The same diagnostics in a single layer. Choose others to see where the families "
        "part.",
        _panels("model, layer, family, n", _numeric("layer_summary")),
        Curves("n", "n (nodes)", ("model", "layer")),
        _INGEST,
    ),
    Figure(
        "all-layers",
        "Depth",
        "Every layer at one length",
        "Figure 9, bottom. Where the curves keep their order from left to right, the layer means hide "
        "nothing.",
        _panels("model, n, family, layer", _numeric("layer_summary")),
        Curves("layer", "layer", ("model", "n")),
        _INGEST,
    ),
    Figure(
        "spectrum",
        "Robustness",
        "The low normalized spectrum",
        "Figure 7. Layer means of eigenvalues 2 to 11; the first point is the Fiedler value. Low curves "
        "are graphs that fall into several loosely joined clusters.",
        _panels(
            "model, n, family, k",
            _numeric("normalized_spectrum_summary") + " and k > 1",
            {"Eigenvalue": "eigenvalue"},
        ),
        Curves("k", "k", ("model", "n")),
        _INGEST,
    ),
    Figure(
        "cutoffs",
        "Robustness",
        "Other high-frequency cutoffs",
        "Figure 8. The share of energy in the top fraction q of the modes. An ordering that is real "
        "survives the choice of q.",
        "\nunion all\n".join(
            f"select model, family, n, 'HFER at q = {q}' as panel, hfer_mean as mean,\n"
            f"    mean - hfer_std as low, mean + hfer_std as high\n{_numeric(f'hfer_summary_at({q})')}"
            for q in (0.4, 0.3, 0.2)
        ),
        _BY_N,
        _INGEST,
    ),
    Figure(
        "shuffled",
        "Robustness",
        "Control: states shuffled",
        "The same states in a random order. What differs from Figure 3 comes from order, not from the set "
        "of values.",
        _control("shuffled"),
        _BY_N,
        "attnlake run --family shuffled --lengths 200,400",
    ),
    Figure(
        "three-channel",
        "Robustness",
        "Control: three channels",
        "Each state is three numbers, and takes six nodes.",
        _control("three-channel"),
        _BY_N,
        "attnlake run --family three-channel --lengths 60:420:60",
    ),
    Figure(
        "numeric-only",
        "Robustness",
        "Control: numbers alone",
        "The graph without its separators. What survives is not an effect of commas.",
        _panels("model, family, n", _numeric("numeric_diagnostic_summary")),
        _BY_N,
        "attnlake compute --graph numeric",
    ),
    Figure(
        "baselines",
        "Baselines",
        "Diagnostics and their baselines",
        "Figure 19. Each diagnostic is followed by a measure that uses no graph, on the same axis. Wider "
        "spacing between the curves is better separation.",
        _panels(
            "model, family, n,\n    case when panel like '%support' then 3 when panel similar to "
            "'High.*|.*HFER' then 2 else 1 end as axis",
            "from diagnostic_summary join baseline_summary using (model, family, n)\n    join families "
            f"using (family) where {_NUMBERS}",
            _MATCHED,
        ),
        Curves("n", "n (nodes)", columns=2),
        _INGEST,
    ),
    Figure(
        "svd-energy",
        "Baselines",
        "Cumulative SVD energy",
        "Figure 12. The share of the last layer's hidden-state energy in its first q singular values. At q "
        "= 3, it is how much of the states the colours of a token graph show.",
        _panels(
            "model, n, family, q",
            _numeric("svd_energy_summary") + "\n    and q in (1, 2, 3, 4, 6, 10, 20, 50, 100)",
            {"Share of energy": "cumulative_share"},
        ),
        Curves("q", "q (singular values)", ("model", "n"), log_x=True),
        _INGEST,
    ),
    Figure(
        "sink-mass",
        "Baselines",
        "Attention on the lead",
        "The weight that rows give to the lead, the tokens before the first node. The graph is made of the "
        "rest, renormalised. Near 0, the lead has failed to take the attention sink.",
        _panels("model, family, n", _numeric("baseline_summary"), {"Sink mass": "sink_mass"}),
        _BY_N,
        _INGEST,
    ),
    Figure(
        "extrapolation",
        "Extrapolation",
        "Error in the next state",
        "Figure 5. The geometric mean of |expected − true| / 900, with a band of one standard deviation of "
        "its log. The dashed line is one quantization step.",
        "select model, family, t, 'Error' as panel, error_geomean as mean,\n"
        "    mean / exp(log_error_std) as low, mean * exp(log_error_std) as high\nfrom extrapolation_summary",
        Curves("t", "t (states seen)", log_y=True, reference=1 / 900),
        "attnlake ingest --forecast 20,50,100",
    ),
    Figure(
        "inputs",
        "Inputs",
        "What the model read",
        "The first 80 states of each family's first realization.",
        "select family, channel, t, state, value\nfrom states\nwhere t <= 80\n"
        "qualify realization = min(realization) over (partition by family)",
        traces,
        _INGEST,
    ),
    Figure(
        "state-entropy",
        "Inputs",
        "State entropy",
        "Figure 6; its right edge is Table 1. How varied the first t states are, with no model involved.",
        _panels("family, t", "from state_entropy_summary", {"Entropy (bits)": "entropy_bits"}),
        Curves("t", "t (states)", choosers=()),
        _INGEST,
    ),
    Figure(
        "models",
        "Model comparison",
        "Each model's diagnostics",
        "Figures 17 and 18. One diagnostic for every model, on the same axis.",
        "select model, model as panel, panel as diagnostic, 1 as axis, family, n, mean, low, high\nfrom (\n"
        + _panels("model, family, n", _numeric("diagnostic_summary"))
        + "\n)\nwhere (select count(distinct model) from diagnostics) > 1",
        Curves("n", "n (nodes)", ("diagnostic",)),
        "attnlake run --model EleutherAI/pythia-160m",
    ),
    Figure(
        "separation",
        "Model comparison",
        "How far each model separates the families",
        "The spread between the main families' means over the spread within a family. Higher tells them "
        "apart better.",
        "select model, n, diagnostic as panel, separation as mean\nfrom model_separation\n"
        "where separation is not null and (select count(distinct model) from model_separation) > 1",
        Curves("n", "n (nodes)", choosers=(), by="model"),
        "attnlake run --model EleutherAI/pythia-160m",
    ),
    Figure(
        "text",
        "Text against numbers",
        "Text, code and numbers",
        "Figure 21. Text and code are solid, and the numeric families dashed. A node of text is one token.",
        _panels(
            "model, family, n, channels > 0 as dashed",
            "from diagnostic_summary join families using (family)\n    where channels = 0 or kind in "
            "('main', 'series')\n    qualify bool_or(channels = 0) over (partition by model)",
        ),
        _BY_N,
        "attnlake run --text FOLDER",
    ),
)

PANEL_ORDER = (*_MATCHED, "HFER at q = 0.4", "HFER at q = 0.3", "HFER at q = 0.2", *_DIAGNOSTICS.values())
