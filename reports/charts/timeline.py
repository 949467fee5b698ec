"""Charts of series through time: one realization in detail, or the start of every family."""

import altair as alt
import polars as pl

from attnlake.reports.charts.data import grouped_data
from attnlake.reports.charts.menus import with_menus
from attnlake.reports.charts.palette import Palette
from attnlake.reports.charts.style import PANEL_WIDTH, Chart, shortened_label

_MENUS = ("model", "family", "realization", "width")
_SERIES, _FORECAST = "#33638d", "#d55e00"


def timeline(frame: pl.DataFrame, _: Palette, title: str) -> Chart:
    """Draw `value` against `t` for each `panel` and `channel`. A row with `low` and `high` is a point."""
    if "is_own" in frame.columns:  # The menus start at the user's own series.
        frame = frame.sort("is_own", descending=True, maintain_order=True)
    menus = [column for column in _MENUS if column in frame.columns]
    values = [column for column in ("t", "value", "low", "high") if column in frame.columns]
    groups = [*menus, "panel", "rank", "channel"]

    def y(field: str) -> alt.Y:
        scale = alt.Scale(zero=False, nice=False, padding=8)
        return alt.Y(f"{field}:Q", title=None, scale=scale, axis=alt.Axis(minExtent=40))

    base = alt.Chart().encode(
        x=alt.X("t:Q", title="t (state)", scale=alt.Scale(nice=False, zero=False, padding=6)),
        tooltip=[alt.Tooltip(f"{column}:Q", format=".8~g") for column in values],
    )
    line = base.transform_filter("!isValid(datum.low)").encode(y("value"), detail="channel:N")
    layers = [line.mark_line(color=_SERIES, strokeWidth=1.2), line.mark_point(opacity=0)]
    if "low" in values:
        points = base.transform_filter("isValid(datum.low)")
        layers += [
            points.mark_rule(color=_FORECAST, strokeWidth=2, opacity=0.6).encode(y("low"), y2="high:Q"),
            points.mark_point(color=_FORECAST, filled=True, opacity=1).encode(y("value")),
        ]
    chart = (
        alt.layer(*layers)
        .properties(width=2 * PANEL_WIDTH, height=260 if frame["panel"].n_unique() == 1 else 120)
        .facet(
            alt.Facet("panel:N", title=None, sort=alt.EncodingSortField("rank", "min")),
            data=grouped_data(frame, groups, values, exact=values),
            columns=1,
        )
        .transform_flatten([*values])
        .resolve_scale(y="independent")
    )
    return with_menus(chart, frame, menus, title)


def traces(frame: pl.DataFrame, palette: Palette, title: str) -> Chart:
    """Draw `state` against `t`, with a small panel for each `family`."""
    states = alt.Y("state:Q", title=None, scale=alt.Scale(domain=[0, 1000])).axis(values=[0, 500, 1000])
    facet = alt.Facet("family:N", title=None, columns=5, sort=palette.order(frame["family"]))
    data = grouped_data(frame, ["family", "channel"], ["t", "state", "value"], exact=["value"])
    chart = (
        alt.Chart(data, width=150, height=70)
        .mark_line(strokeWidth=1, point=alt.OverlayMarkDef(size=8))
        .encode(
            x=alt.X("t:Q", scale=alt.Scale(nice=False)),
            y=states,
            color=alt.Color("family:N", scale=palette.scales(frame["family"])[0], legend=None),
            detail="channel:N",
            tooltip=["family:N", "t:Q", "state:Q", "value:Q"],
            facet=facet.header(labelExpr=shortened_label(24)),
        )
        .transform_flatten(["t", "state", "value"])
        .resolve_axis(x="independent")
    )
    return with_menus(chart, frame, (), title)
