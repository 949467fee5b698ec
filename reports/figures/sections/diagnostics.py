"""Figures of the three diagnostics by length and by layer, and for text."""

from attnlake.reports.charts.curves import Curves
from attnlake.reports.figures.figure import QueryFigure, Section
from attnlake.reports.figures.sql import BY_N, kind_in, numeric, panels
from attnlake.store.definitions.kinds import KINDS

_TEXT = kind_in(kind for kind in KINDS if kind.is_text and not kind.is_whole)
_MAIN_AND_OWN = kind_in(kind for kind in KINDS if kind.is_main or not (kind.is_generated or kind.is_whole))

FIGURES = (
    QueryFigure(
        "diagnostics",
        Section.DIAGNOSTICS,
        "The three diagnostics",
        "Figure 3. Means over layers, then over realizations, with a band of one standard deviation. A "
        "high Fiedler value is a well-connected attention graph. A low high-frequency ratio and a narrow "
        "support are hidden states that vary smoothly over it.",
        panels("model, family, n", numeric("diagnostic_summary")),
        BY_N,
        claims=(
            "chaos-lowers-fiedler",
            "hfer-rises-with-complexity",
            "support-grows-with-n",
            "support-grows-faster-with-complexity",
            "families-separate-with-n",
            "hfer-falls-with-n",
            "hfer-falls-most-for-simple-inputs",
            "long-periods-turn-up",
        ),
        title_of_one="{} against length",
    ),
    QueryFigure(
        "one-layer",
        Section.DEPTH,
        "One layer against length",
        "Figure 9, top. The same diagnostics in a single layer. Choose others to see where the families "
        "part.",
        panels("model, layer, family, n", numeric("layer_summary")),
        Curves("n", "n (nodes)", ("model", "layer")),
    ),
    QueryFigure(
        "all-layers",
        Section.DEPTH,
        "Every layer at one length",
        "Figure 9, bottom. Where the curves keep their order from left to right, the order of the layer "
        "means holds in every layer.",
        panels("model, n, family, layer", numeric("layer_summary")),
        Curves("layer", "layer", ("model", "n")),
        claims=("ordering-holds-in-most-layers",),
    ),
    QueryFigure(
        "text",
        Section.TEXT,
        "Text, code and numbers",
        "Figure 21. Text and code are solid, and the numeric families dashed. A node of text is one token.",
        panels(
            f"model, family, n, not ({_TEXT}) as dashed",
            f"from diagnostic_summary join families using (family)\n    where {_MAIN_AND_OWN}\n"
            f"    qualify bool_or({_TEXT}) over (partition by model)",
        ),
        BY_N,
        "attnlake run --text FOLDER",
        claims=("text-lies-beyond-numbers",),
    ),
)
