"""A scatter plot and a histogram of prompts, over which the reader can drag a brush."""

from dataclasses import dataclass
from typing import Any

import altair as alt
import polars as pl

from attnlake.reports.charts.data import NUMBER_FORMAT, inline_data
from attnlake.reports.charts.palette import Palette
from attnlake.reports.charts.style import Chart, with_theme, with_usermeta


@dataclass(frozen=True)
class Axes:
    """What the fields `x`, `y` and `color` of a chart's rows stand for."""

    titles: dict[str, str]
    numeric: frozenset[str]
    """The fields that are drawn as numbers. The others are categories."""
    brush: dict[str, tuple[float, float]]
    """Where the brush lies at first, on each axis. With no entries, there is none yet."""
    categories: list[str]
    """Every value of `color` in the lake, if it has few, so that a filter changes no category's colour."""

    @property
    def brushable(self) -> list[str]:
        return [field for field in ("x", "y") if field in self.numeric]

    def typed(self, field: str) -> str:
        return f"{field}:{'Q' if field in self.numeric else 'N'}"

    def tooltip(self, field: str) -> alt.Tooltip:
        tooltip = alt.Tooltip(self.typed(field), title=self.titles[field])
        return tooltip.format(NUMBER_FORMAT) if field in self.numeric else tooltip


def scatter(rows: pl.DataFrame, axes: Axes, palette: Palette) -> Chart:
    """Draw a point for each row. With a column `prompts`, a point is larger if it stands for more of them."""
    scale = alt.Scale(zero=False, nice=False, padding=12)
    place = {
        field: channel(
            axes.typed(field), title=axes.titles[field], scale=scale if field in axes.numeric else alt.Scale()
        )
        for field, channel in (("x", alt.X), ("y", alt.Y))
    }
    tooltip = ["model:N", "family:N", "realization:N", "n:N", "text:N", *map(axes.tooltip, axes.titles)]
    chart = _base(rows, axes, palette).mark_point(filled=True, opacity=0.7, size=45).encode(**place)
    if "prompts" in rows:
        sizes = alt.Scale(type="sqrt", domainMin=1, zero=False, range=[16, 110])
        chart = chart.encode(size=alt.Size("prompts:Q", scale=sizes, legend=None))
        tooltip.append(alt.Tooltip("prompts:Q", title="prompts near here", format=","))
    title = f"{axes.titles['y']} against {axes.titles['x']}"
    return _finished(chart.encode(tooltip=tooltip), rows, axes, title)


def histogram(rows: pl.DataFrame, axes: Axes, palette: Palette) -> Chart:
    """Draw a bar of height `prompts` for each row, from `low` to `high` or else at the category `x`."""
    chart = _base(rows, axes, palette).mark_bar().encode(y=alt.Y("prompts:Q").axis(tickMinStep=1))
    if "x" in axes.numeric:
        axis = alt.Axis(format="~g", tickCount=8)
        x = alt.X("low:Q", bin="binned", title=axes.titles["x"], axis=axis, scale=alt.Scale(padding=12))
        chart, tooltip = (
            chart.encode(x, x2="high:Q"),
            [alt.Tooltip("low:N", title="from"), alt.Tooltip("high:N", title="below")],
        )
    else:
        chart = chart.encode(alt.X("x:N", title=axes.titles["x"]).axis(labelAngle=-30))
        tooltip = [axes.tooltip("x")]
    tooltip += [axes.tooltip("color")] if "color" in axes.titles else []
    chart = chart.encode(tooltip=[*tooltip, alt.Tooltip("prompts:Q", format=",")])
    return _finished(chart, rows, axes, f"Prompts by {axes.titles['x']}")


def _base(rows: pl.DataFrame, axes: Axes, palette: Palette) -> Chart:
    data = inline_data(rows.with_row_index("row").to_dicts(), exact=rows.columns)
    chart: Chart = alt.Chart(data, width=760, height=320)
    if "color" not in axes.titles:
        return chart
    if "color" in axes.numeric:
        scale = alt.Scale(scheme="viridis")
    elif axes.titles["color"] == "family":
        scale = palette.scales(rows["color"])[0]
    else:
        names = axes.categories if 0 < len(axes.categories) <= 20 else sorted(rows["color"].unique())
        scale = alt.Scale(domain=names, scheme="tableau10" if len(names) <= 10 else "tableau20")
    colour = alt.Color(axes.typed("color"), title=axes.titles["color"], scale=scale)
    return chart.encode(colour.legend(symbolOpacity=1))


def _finished(chart: Chart, rows: pl.DataFrame, axes: Axes, title: str) -> Chart:
    if axes.brushable:
        settings: dict[str, Any] = {"encodings": axes.brushable, "zoom": False}
        if list(axes.brush) == axes.brushable:
            settings["value"] = {field: list(ends) for field, ends in axes.brush.items()}
        brush = alt.selection_interval("brush", **settings)
        # The page reads the brush's ends under the names of these fields.
        fields = {axis: "low" if "low" in rows else axis for axis in axes.brushable}
        chart = with_usermeta(chart.add_params(brush), brush=fields)
    names = rows["color"].unique() if "color" in axes.titles.keys() - axes.numeric else ()
    return with_theme(chart, title, legend=names)
