"""Filling in the HTML templates, which carry their own styles and scripts so that a page needs no network."""

import functools
import json
from importlib import resources
from typing import Any

import altair as alt
import jinja2
import vl_convert
from markupsafe import Markup

from attnlake.reports.charts.style import Chart
from attnlake.store.wording import abridge, counted

VEGA_LITE_VERSION = alt.SCHEMA_VERSION.removeprefix("v").rpartition(".")[0]


def render(template: str, **values: Any) -> str:
    """Return a filled-in template. Templates and assets are named by their paths under `reports/`."""
    return _ENVIRONMENT.get_template(template).render(values)


def chart_page(spec: dict[str, Any], title: str) -> str:
    """Return a page that shows one chart, given as its Vega-Lite specification."""
    return render("charts/assets/chart.html", title=title, chart=spec)


def _read_asset(path: str) -> str:
    return resources.files("attnlake.reports").joinpath(path).read_text("utf-8")


@functools.cache
def vega_script() -> Markup:
    """Return Vega, Vega-Lite and vega-embed as one script."""
    script = vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;", VEGA_LITE_VERSION)
    script = f"(() => {{{script}\n}})();"  # Or its short names, such as `go`, would be global.
    return Markup(script.replace("</script", r"<\/script"))


def _embedded(value: Chart | dict[str, Any]) -> Markup:
    """Return JSON in which no text can close the script element around it."""
    plain = value if isinstance(value, dict) else value.to_dict(validate=False)
    return Markup(json.dumps(plain, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c"))


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FunctionLoader(_read_asset),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.globals |= {"vega": vega_script, "asset": lambda path: Markup(_read_asset(path))}
_ENVIRONMENT.filters |= {"embedded": _embedded, "abridge": abridge, "counted": counted}
