"""Showing pages and charts in a notebook, with no network."""

import html
from typing import Any

import altair as alt

from attnlake.reports.charts.templates import chart_page


def in_frame(page: str) -> str:
    """Wrap a page in a frame, which keeps its scripts and styles apart from the notebook's."""
    return f'<iframe srcdoc="{html.escape(page)}" style="width: 100%; height: 640px; border: 0"></iframe>'


def show_charts_offline() -> None:
    """Make notebooks show attnlake's charts without the CDN from which Altair loads its JavaScript.

    Other charts are shown as before, and a renderer that the user has chosen is left in place.
    """
    default = alt.renderers.get()
    if default is None or alt.renderers.active != "default":
        return

    def render(spec: dict[str, Any], **options: Any) -> Any:
        if "attnlake" not in spec.get("usermeta", {}):
            return default(spec, **options)
        return {"text/html": in_frame(chart_page(spec, "chart"))}

    alt.renderers.register("attnlake", render)
    alt.renderers.enable("attnlake", **alt.renderers.options)
