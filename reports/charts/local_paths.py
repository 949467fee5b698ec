"""Hiding this machine's paths in a finished page or chart, which its maker may share."""

import json
from collections.abc import Callable

import altair as alt
from markupsafe import escape

from attnlake.reports.charts.style import Chart
from attnlake.store.catalog.sharing import short_names
from attnlake.store.catalog.state import Catalog

_ESCAPES: tuple[Callable[[str], str], ...] = (
    lambda text: json.dumps(text)[1:-1],
    lambda text: text.replace("<", r"\u003c"),
    lambda text: str(escape(text)),
    lambda text: text.replace("'", "''"),
    lambda text: text.replace("'", "'\\''"),
    lambda text: text.replace("'", "'\"'\"'"),
)
"""The ways to write a name in JSON, a script, HTML, SQL and a shell. A page nests up to three of them."""


def without_paths(page: str, catalog: Catalog) -> str:
    """Return the page with a short name for each model that is named by the path of its folder."""
    spellings = short_names(catalog.models)
    for _ in range(3):
        spellings |= {write(name): write(short) for name, short in spellings.items() for write in _ESCAPES}
    for name in sorted(spellings, key=len, reverse=True):
        page = page.replace(name, spellings[name])
    return page


def chart_without_paths(chart: Chart, catalog: Catalog) -> Chart:
    """Return the chart with a short name for each model that is named by the path of its folder."""
    if not short_names(catalog.models):
        return chart
    with alt.data_transformers.enable(consolidate_datasets=False):
        spec = without_paths(json.dumps(chart.to_dict(validate=False)), catalog)
    return type(chart).from_dict(json.loads(spec), validate=False)
