"""Saving a chart or a page as a file. Pictures are made with no browser."""

import os
from pathlib import Path

import altair as alt
import vl_convert

from attnlake.queries.output import replacing
from attnlake.reports.charts.characters import xml_safe
from attnlake.reports.charts.style import Chart
from attnlake.reports.charts.suffixes import chart_suffix
from attnlake.reports.charts.templates import VEGA_LITE_VERSION, chart_page


def save_page(page: str, output: str | os.PathLike[str]) -> None:
    with replacing(output) as draft:
        draft.write_text(page, "utf-8")


def save_chart(chart: Chart, output: str | os.PathLike[str]) -> None:
    """Save a chart in the format that the file's suffix names."""
    suffix = chart_suffix(output)
    if suffix == ".html":
        save_page(chart_page(chart.to_dict(validate=False), Path(output).stem), output)
        return
    with replacing(output) as draft:
        draft.write_bytes(picture(chart, suffix))


def picture(chart: Chart, suffix: str) -> bytes:
    """Return the bytes of a chart's .svg, .png or .pdf file."""
    with alt.data_transformers.enable("default", max_rows=None):
        spec = xml_safe(chart.to_dict())
    if suffix == ".svg":
        return vl_convert.vegalite_to_svg(spec, VEGA_LITE_VERSION).encode()
    if suffix == ".png":
        return vl_convert.vegalite_to_png(spec, VEGA_LITE_VERSION, scale=2)
    return vl_convert.vegalite_to_pdf(spec, VEGA_LITE_VERSION)
