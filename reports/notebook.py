"""Pages and charts in a notebook, with no network."""

import html
from typing import Any

import altair as alt

from attnlake.reports import export


def framed(page: str) -> str:
    """In a frame, its scripts and styles cannot meet the notebook's. The page sets the frame's height."""
    return f'<iframe srcdoc="{html.escape(page)}" style="width: 100%; height: 640px; border: 0"></iframe>'


def show_charts_offline() -> None:
    """Altair's default loads its JavaScript from a CDN.

    This changes nothing for other charts than attnlake's, or if the user has chosen a renderer.
    """
    default = alt.renderers.get()
    if default is None or alt.renderers.active != "default":
        return

    def render(spec: dict[str, Any], **options: Any) -> Any:
        if "attnlake" not in spec.get("usermeta", {}):
            return default(spec, **options)
        return {"text/html": framed(export.chart_page(spec, "chart"))}

    alt.renderers.register("attnlake", render)
    alt.renderers.enable("attnlake", **alt.renderers.options)
