"""The look that all charts share: their theme, titles and axes."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import altair as alt

Chart = Any
"""Any top-level Altair chart. Altair's chart classes share no useful base class."""

INK = "#1f2933"
PANEL_WIDTH = 280
INTEGERS: dict[str, Any] = {
    "format": "d",
    "tickMinStep": 1,
    "labelExpr": "datum.value % 1 ? '' : datum.label",
}
"""Options for an axis or legend of whole numbers. On a short axis Vega still puts ticks between them."""


def fine_log_ticks(low: float, high: float) -> dict[str, Any]:
    """Return options for a short logarithmic axis. Vega's own ticks leave nothing between 0.1 and 0.2."""
    powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 1)
    ticks = [float(f"{step}e{power}") for power in powers for step in (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8)]
    return {"values": ticks, "tickCount": len(ticks)}


def effect_axis(field: str, **scaling: Any) -> alt.Y:
    """Return a y axis that is logarithmic on each side of zero: effects have both signs and many sizes."""
    ticks = [0, *(sign * 10.0**power for power in range(-2, 3) for sign in (-1, 1))]
    scale = alt.Scale(type="symlog", constant=0.01, zero=True, nice=False, padding=8, **scaling)
    axis = alt.Axis(values=sorted(ticks), tickCount=len(ticks), format=".3~g", minExtent=32)
    return alt.Y(f"{field}:Q", title=None, scale=scale, axis=axis)


def shortened_label(most: int) -> str:
    """Return a Vega expression that cuts a label in its middle: long names tend to differ at their ends."""
    return f"truncate(datum.label, {most}, 'center')"


def with_variables(chart: Chart, *variables: alt.Parameter) -> Chart:
    """Add parameters that are not selections, as `add_params` does but without its many deep copies."""
    copy = chart.copy(deep=False)
    copy.params = [*([] if chart.params is alt.Undefined else chart.params), *(v.param for v in variables)]
    return copy


def with_usermeta(chart: Chart, **notes: object) -> Chart:
    """Add entries to the chart's `usermeta`, where the page's scripts read them."""
    return chart.properties(usermeta=({} if chart.usermeta is alt.Undefined else chart.usermeta) | notes)


def with_theme(chart: Chart, title: str, lines: Sequence[str] = (), legend: Iterable[str] = ()) -> Chart:
    """Give a chart the theme and its title, with `lines`, which are Vega expressions, set small above it.

    `legend` holds the legend's names. Names are never cut, so longer ones get fewer columns. The title is
    also the chart's name for a screen reader. A dark colour needs a stand-in in `assets/dark.js`.
    """
    # A subtitle cannot be an expression, so the lines are Vega's title, and the title is its subtitle.
    heading = alt.Title(
        alt.ExprRef(f"[{', '.join(lines)}]"),
        subtitle=title,
        subtitlePadding=6,
        fontSize=11,
        fontWeight="normal",
        color="#616e7c",
    )
    entry_width = 30 + 6 * max(map(len, legend), default=0)
    columns = alt.param("legend_columns", min(5, max(1, 2 * PANEL_WIDTH // entry_width)))
    chart = with_variables(chart, columns).properties(title=heading if lines else title, description=title)
    return with_usermeta(chart, attnlake=True).configure(
        background="white",
        font="Helvetica, Arial, sans-serif",
        view={"stroke": None},
        title={"anchor": "start", "fontSize": 14, "color": INK, "offset": 10}
        | {"subtitleFontSize": 14, "subtitleFontWeight": "bold", "subtitleColor": INK},
        axis={"gridColor": "#e4e7eb", "domainColor": "#9aa5b1", "tickColor": "#9aa5b1", "labelFontSize": 11}
        | {"titleFontSize": 11, "titleFontWeight": "normal", "titleColor": INK, "tickCount": 5},
        # A label that stood out above its panel would push that one's title up.
        axisYQuantitative={"labelFlush": 8},
        header={"labelFontSize": 12, "labelFontWeight": "bold", "labelColor": INK, "labelPadding": 4}
        | {"labelExpr": shortened_label(44)},
        legend={"orient": "bottom", "direction": "horizontal", "columns": {"expr": columns.name}}
        | {"labelFontSize": 11, "labelLimit": 0, "symbolSize": 70, "symbolLimit": 0}
        | {"titleFontWeight": "normal"},
    )


def reference_rule(level: float) -> Chart:
    """Return one dashed line, however many rows the chart has. Encode its field `level` on an axis."""
    once = alt.Chart().transform_aggregate(rows="count()").transform_calculate(level=str(level))
    return once.mark_rule(strokeDash=[4, 3], color="#616e7c")
