"""A point for each layer: an effect against a diagnostic."""

import altair as alt
import polars as pl

from attnlake.reports.data import number_tips, packed
from attnlake.reports.menus import choose
from attnlake.reports.style import PANEL, WHOLE, Chart, Palette, effect_axis

_CHOOSERS = ["model", "setting", "measure"]
_POINT = ["layer", "value", "effect"]


def layer_points(frame: pl.DataFrame, _: Palette, title: str) -> Chart:
    """A row of panels for each group of `inputs`, and a column for each `diagnostic`."""
    groups = [*_CHOOSERS, "panel", "place"]
    rows, columns = (frame[name].unique(maintain_order=True).to_list() for name in ("inputs", "diagnostic"))
    frame = frame.with_columns(
        panel=pl.col("inputs") + ": " + pl.col("diagnostic"),
        place=len(columns) * pl.col("inputs").replace_strict(rows, range(len(rows)))
        + pl.col("diagnostic").replace_strict(columns, range(len(columns))),
    )
    chart = (
        alt.Chart(width=PANEL, height=180)
        .mark_circle(size=50, opacity=0.9)
        .encode(
            x=alt.X("value:Q", title=None, scale=alt.Scale(zero=False), axis=alt.Axis(format=".4~g")),
            y=effect_axis("effect", domain={"unionWith": [0, 0.01]}),
            color=alt.Color("layer:Q", scale=alt.Scale(scheme="viridis"), legend=alt.Legend(**WHOLE)),
            tooltip=["layer:Q", *number_tips("value", "effect")],
        )
        .facet(
            alt.Facet("panel:N", title=None, sort=alt.EncodingSortField("place", "min")),
            data=packed(frame.select(*groups, *_POINT), groups),
            columns=len(columns),
        )
        .transform_flatten([*_POINT])
        .resolve_scale(x="independent")
    )
    return choose(chart, frame, _CHOOSERS, title)
