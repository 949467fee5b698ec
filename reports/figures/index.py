"""The list of all the report's figures. Within a section, the page shows them in this order."""

from attnlake.reports.figures.figure import Figure
from attnlake.reports.figures.sections import (
    diagnostics,
    edits,
    heads,
    models,
    null_graphs,
    patches,
    prompts,
    robustness,
    sequences,
    series,
    token_graphs,
)
from attnlake.reports.figures.sql import DIAGNOSTICS

_TOPICS = (
    prompts,
    diagnostics,
    models,
    robustness,
    sequences,
    token_graphs,
    null_graphs,
    heads,
    edits,
    patches,
    series,
)
FIGURES: list[Figure] = [figure for topic in _TOPICS for figure in topic.FIGURES]

PANEL_ORDER = (*robustness.BASELINES, *robustness.CUTOFFS, "Mean over layers", *DIAGNOSTICS.values())
"""The order of the panels that have these titles. Other panels follow them."""
