"""A scatter plot of an edit's effect against a diagnostic, with a point for each layer."""

import altair as alt
import polars as pl

from attnlake.reports.charts.data import grouped_data, number_tooltips
from attnlake.reports.charts.measures import SIGN_OF_MEASURE
from attnlake.reports.charts.menus import with_menus
from attnlake.reports.charts.palette import Palette
from attnlake.reports.charts.style import INK, INTEGERS, PANEL_WIDTH, Chart, effect_axis

_MENUS = ["model", "setting", "measure"]
_POINT = ["layer", "value", "effect"]


def layer_points(frame: pl.DataFrame, _: Palette, title: str) -> Chart:
    """Draw `effect` against `value`, in a grid of panels with `inputs` down and `diagnostic` across."""
    groups = [*_MENUS, "panel", "place"]
    rows, columns = (frame[name].unique(maintain_order=True).to_list() for name in ("inputs", "diagnostic"))
    frame = frame.with_columns(
        panel=pl.col("inputs") + ": " + pl.col("diagnostic"),
        place=len(columns) * pl.col("inputs").replace_strict(rows, range(len(rows)))
        + pl.col("diagnostic").replace_strict(columns, range(len(columns))),
    )
    chart = (
        alt.Chart(width=PANEL_WIDTH, height=180)
        .mark_circle(size=50, opacity=0.9, stroke=INK, strokeWidth=0.5)
        .encode(
            x=alt.X("value:Q", title=None, scale=alt.Scale(zero=False), axis=alt.Axis(format=".4~g")),
            y=effect_axis("effect", domain={"unionWith": [0, 0.01]}),
            color=alt.Color("layer:Q", scale=alt.Scale(scheme="viridis"), legend=alt.Legend(**INTEGERS)),
            tooltip=["layer:Q", *number_tooltips("value", "effect")],
        )
        .facet(
            alt.Facet("panel:N", title=None, sort=alt.EncodingSortField("place", "min")),
            data=grouped_data(frame, groups, _POINT),
            columns=len(columns),
        )
        .transform_flatten([*_POINT])
        .resolve_scale(x="independent")
    )
    return with_menus(chart, frame, _MENUS, title, remarks=[SIGN_OF_MEASURE])
