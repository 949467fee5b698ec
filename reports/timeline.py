"""One realization through time, in panels under one another."""

import altair as alt
import polars as pl

from attnlake.reports.data import packed
from attnlake.reports.menus import choose
from attnlake.reports.style import PANEL, Chart, Palette

_CHOOSERS = ("model", "family", "realization", "width")
_SERIES, _FORECAST = "#33638d", "#d55e00"


def timeline(frame: pl.DataFrame, _: Palette, title: str) -> Chart:
    """Draws `value` against `t` for each `panel` and `channel`; as a point, where it has `low` and `high`."""
    if "is_own" in frame.columns:  # The menus start at the user's own series.
        frame = frame.sort("is_own", descending=True, maintain_order=True)
    choosers = [column for column in _CHOOSERS if column in frame.columns]
    values = [column for column in ("t", "value", "low", "high") if column in frame.columns]
    groups = [*choosers, "panel", "rank", "channel"]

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
        .properties(width=2 * PANEL, height=260 if frame["panel"].n_unique() == 1 else 120)
        .facet(
            alt.Facet("panel:N", title=None, sort=alt.EncodingSortField("rank", "min")),
            data=packed(frame.select(*groups, *values), groups, exact=values),
            columns=1,
        )
        .transform_flatten([*values])
        .resolve_scale(y="independent")
    )
    return choose(chart, frame, choosers, title)
