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
from attnlake.reports.style import Chart
from attnlake.store.errors import AttnlakeError
from attnlake.store.files import paths
from attnlake.store.lake import Lake

_GLOBALS = "window.vegaEmbed = vegaEmbed;"


def suffix_of(output: str | os.PathLike[str], allowed: Sequence[str] = CHART_SUFFIXES) -> str:
    if (suffix := Path(output).suffix.lower()) not in allowed:
        raise AttnlakeError(
            f"Cannot tell a format from {output}. End its name with one of: {', '.join(allowed)}."
        )
    return suffix


def save(chart: Chart, output: str | os.PathLike[str]) -> None:
    suffix = suffix_of(output)
    with replacing(output) as draft:
        if suffix == ".html":
            draft.write_text(render("chart.html", title=Path(output).stem, chart=chart), "utf-8")
        else:
            chart.save(draft, format=suffix[1:], **({"scale_factor": 2} if suffix == ".png" else {}))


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
    with replacing(output) as draft:
        draft.write_text(page, "utf-8")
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
    version = alt.SCHEMA_VERSION.removeprefix("v").rpartition(".")[0]
    bundle = vl_convert.javascript_bundle(_GLOBALS, version).replace("</script", r"<\/script")
    environment.globals |= {"vega": Markup(bundle), "asset": lambda name: Markup(asset(name))}
    environment.filters["spec"] = _spec
    return environment


def _spec(chart: Chart) -> Markup:
    """JSON in which no text can close the script element around it."""
    text = json.dumps(chart.to_dict(validate=False), separators=(",", ":"), allow_nan=False)
    return Markup(text.replace("<", r"\u003c"))
