"""Charts as files: pages that carry their own JavaScript, and pictures made with no browser."""

import functools
import json
import os
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import altair as alt
import jinja2
import vl_convert
from markupsafe import Markup

from attnlake.queries.output import replacing
from attnlake.reports.choices import CHART_SUFFIXES
from attnlake.reports.rewriting import drawable
from attnlake.reports.style import Chart
from attnlake.store.errors import AttnlakeError
from attnlake.store.files import paths
from attnlake.store.lake import Lake

_NOT_PAGES = (".pdf", ".svg", ".png", ".jpg", ".jpeg", ".docx", ".md", ".tex", ".csv", ".json")
_VEGA_LITE = alt.SCHEMA_VERSION.removeprefix("v").rpartition(".")[0]
_GLOBALS = "window.vegaEmbed = vegaEmbed;"


def suffix_of(output: str | os.PathLike[str], allowed: Sequence[str] = CHART_SUFFIXES) -> str:
    if (suffix := Path(output).suffix.lower()) not in allowed:
        raise AttnlakeError(
            f"Cannot tell a format from {output}. End its name with one of: {', '.join(allowed)}."
        )
    return suffix


def check_page_name(output: str | os.PathLike[str] | None, advice: str) -> None:
    if output is not None and (suffix := Path(output).suffix.lower()) in _NOT_PAGES:
        raise AttnlakeError(f"This is an HTML page, so it cannot be a {suffix} file. Name it .html. {advice}")


def write_page(page: str, output: str | os.PathLike[str]) -> None:
    with replacing(output) as draft:
        draft.write_text(page, "utf-8")


def save(chart: Chart, output: str | os.PathLike[str]) -> None:
    suffix = suffix_of(output)
    if suffix == ".html":
        write_page(chart_page(chart.to_dict(validate=False), Path(output).stem), output)
        return
    with alt.data_transformers.enable("default", max_rows=None):
        spec = drawable(chart.to_dict())
    with replacing(output) as draft:
        if suffix == ".svg":
            draft.write_text(vl_convert.vegalite_to_svg(spec, _VEGA_LITE), "utf-8")
        elif suffix == ".png":
            draft.write_bytes(vl_convert.vegalite_to_png(spec, _VEGA_LITE, scale=2))
        else:
            draft.write_bytes(vl_convert.vegalite_to_pdf(spec, _VEGA_LITE))


def chart_page(spec: dict[str, Any], title: str) -> str:
    return render("chart.html", title=title, chart=spec)


def write_report(lake: Lake, page: str, output: str | os.PathLike[str] | None) -> str:
    """Returns where it went: by default the lake, or the current folder if the lake is read-only."""
    if output is None and lake.storage.filesystem:
        try:
            lake.storage.write(paths.REPORT, page.encode())
            return lake.storage.url(paths.REPORT)
        except PermissionError:
            output = paths.REPORT
    if output is None:
        output = lake.storage.url(paths.REPORT) if lake.storage.writable else paths.REPORT
    write_page(page, output)
    return str(Path(output).expanduser().resolve())


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)


@functools.cache
def _templates() -> jinja2.Environment:
    def asset(name: str) -> str:
        return (resources.files(__package__) / "assets" / name).read_text("utf-8")

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"vega": _vega, "asset": lambda name: Markup(asset(name))}
    environment.filters["embedded"] = _embedded
    return environment


@functools.cache
def _vega() -> Markup:
    return Markup(vl_convert.javascript_bundle(_GLOBALS, _VEGA_LITE).replace("</script", r"<\/script"))


def _embedded(value: Chart | dict[str, Any]) -> Markup:
    """JSON in which no text can close the script element around it."""
    plain = value if isinstance(value, dict) else value.to_dict(validate=False)
    return Markup(json.dumps(plain, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c"))
