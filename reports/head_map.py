"""A cell for each layer and head."""

from dataclasses import dataclass

import altair as alt
import polars as pl

from attnlake.reports.data import number_tips, packed
from attnlake.reports.menus import choose
from attnlake.reports.style import PANEL, Chart, Palette

_CELL = ["layer", "head", "mean"]


@dataclass(frozen=True)
class HeadMap:
    """Draws the columns `layer, head, mean`. A chooser `minus` picks a family whose means are taken away."""

    choosers: tuple[str, ...]
    is_signed: bool = False

    def __call__(self, frame: pl.DataFrame, _: Palette, title: str) -> Chart:
        groups = [column for column in self.choosers if column != "minus"]
        is_difference = "minus" in self.choosers
        chart = alt.layer(
            *_layers(self.is_signed or is_difference),
            data=packed(frame.select(*groups, *_CELL), groups, exact=["mean"] if is_difference else []),
            width=2 * PANEL,
            height=min(20 * frame["head"].n_unique(), 2 * PANEL),
        ).transform_flatten([*_CELL])
        choices = frame.select(groups).unique(maintain_order=True)
        if not is_difference:
            return choose(chart, choices, self.choosers, title)
        others, shared = choices.rename({"family": "minus"}), [c for c in groups if c != "family"]
        pairs = choices.join(others, on=shared, maintain_order="left_right")
        chart = (
            chart.transform_filter("datum.family === pick_family || datum.family === pick_minus")
            .transform_calculate(signed="datum.family === pick_family ? datum.mean : -datum.mean")
            .transform_aggregate(mean="sum(signed)", families="count()", groupby=["layer", "head"])
            .transform_filter("datum.families === 2")
        )
        pairs = pairs.filter(pl.col("family") != pl.col("minus"))
        return choose(chart, pairs, self.choosers, title, left_to_chart=("family", "minus"))


def _layers(is_signed: bool) -> list[Chart]:
    scale = alt.Scale(scheme="redblue", reverse=True) if is_signed else alt.Scale(scheme="viridis")
    legend = alt.Legend(title=None, format=".3~g", gradientLength=220)
    cells = (
        alt.Chart()
        .mark_rect()
        .encode(
            x=alt.X("layer:O", axis=alt.Axis(labelAngle=0, labelOverlap=True)),
            y=alt.Y("head:O", axis=alt.Axis(labelOverlap=True)),
            color=alt.Color("mean:Q", scale=scale, legend=legend),
            tooltip=["layer:O", "head:O", *number_tips("mean")],
        )
    )
    if not is_signed:
        return [cells]
    # Unseen, the mirror image puts zero in the middle of the colours.
    mirror = (
        cells.transform_calculate(mean="-datum.mean").mark_rect(fillOpacity=0).encode(tooltip=alt.value(None))
    )
    return [mirror, cells]
