"""A heat map with a cell for each layer and head."""

from dataclasses import dataclass

import altair as alt
import polars as pl

from attnlake.reports.charts.data import grouped_data, number_tooltips
from attnlake.reports.charts.menus import with_menus
from attnlake.reports.charts.palette import Palette
from attnlake.reports.charts.style import PANEL_WIDTH, Chart

_CELL = ["layer", "head", "mean"]
LAYER_AXIS = alt.X(
    "layer:O",
    axis=alt.Axis(labelAngle=0, labelOverlap=True, labelExpr="[datum.label, 'L' + (datum.value - 1)]"),
)
"""An axis that has each layer's number, and below it the layer as papers write it, counted from 0."""


@dataclass(frozen=True)
class HeadMap:
    """A heat map of the column `mean` by `layer` and `head`. A menu `minus` subtracts a second family."""

    menus: tuple[str, ...]
    is_signed: bool = False

    def __call__(self, frame: pl.DataFrame, _: Palette, title: str) -> Chart:
        groups = [column for column in self.menus if column != "minus"]
        is_difference = "minus" in self.menus
        head_label = "datum.label + ' (H' + (datum.value - 1) + ')'"
        cells = (
            alt.Chart()
            .transform_calculate(name="'L' + (datum.layer - 1) + 'H' + (datum.head - 1)")
            .encode(
                x=LAYER_AXIS,
                y=alt.Y("head:O", axis=alt.Axis(labelOverlap=True, labelExpr=head_label)),
                tooltip=["layer:O", "head:O", "name:N", *number_tooltips("mean")],
            )
        )
        chart = alt.layer(
            *heat_map(cells, self.is_signed or is_difference),
            data=grouped_data(frame, groups, _CELL, exact=["mean"] if is_difference else []),
            width=2 * PANEL_WIDTH,
            height=min(20 * frame["head"].n_unique(), 2 * PANEL_WIDTH),
        ).transform_flatten([*_CELL])
        choices = frame.select(groups).unique(maintain_order=True)
        if not is_difference:
            return with_menus(chart, choices, self.menus, title)
        others, shared = choices.rename({"family": "minus"}), [c for c in groups if c != "family"]
        pairs = choices.join(others, on=shared, maintain_order="left_right")
        chart = (
            chart.transform_filter("datum.family === pick_family || datum.family === pick_minus")
            .transform_calculate(signed="datum.family === pick_family ? datum.mean : -datum.mean")
            .transform_aggregate(mean="sum(signed)", families="count()", groupby=["layer", "head"])
            .transform_filter("datum.families === 2")
        )
        pairs = pairs.filter(pl.col("family") != pl.col("minus"))
        return with_menus(chart, pairs, self.menus, title, unfiltered=("family", "minus"))


def heat_map(cells: Chart, is_signed: bool) -> list[Chart]:
    """Return the layers of a chart that colours some cells by their `mean`."""
    scale = alt.Scale(scheme="redblue", reverse=True) if is_signed else alt.Scale(scheme="viridis")
    legend = alt.Legend(title=None, format=".3~g", gradientLength=220)
    cells = cells.mark_rect().encode(color=alt.Color("mean:Q", scale=scale, legend=legend))
    if not is_signed:
        return [cells]
    # An invisible mirror image puts zero in the middle of the colours.
    mirror = cells.transform_calculate(mean="-datum.mean").mark_rect(fillOpacity=0)
    return [mirror.encode(tooltip=alt.value(None)), cells]
