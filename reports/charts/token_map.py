"""A heat map with a cell for each layer and token."""

from dataclasses import dataclass

import altair as alt
import polars as pl

from attnlake.reports.charts.data import grouped_data, number_tooltips
from attnlake.reports.charts.head_map import LAYER_AXIS, heat_map
from attnlake.reports.charts.menus import with_menus
from attnlake.reports.charts.palette import Palette
from attnlake.reports.charts.style import PANEL_WIDTH, Chart

_CELL = ["layer", "node", "token", "realizations", "mean"]


@dataclass(frozen=True)
class TokenMap:
    """A heat map of the column `mean` by `layer` and `node`, in which `token` labels each node."""

    menus: tuple[str, ...]

    def __call__(self, frame: pl.DataFrame, _: Palette, title: str) -> Chart:
        cells = alt.Chart().encode(
            x=LAYER_AXIS,
            y=alt.Y(
                "token:N",
                title="node",
                sort=alt.EncodingSortField("node", "min"),
                axis=alt.Axis(labelOverlap=True),
            ),
            tooltip=["layer:O", "token:N", "realizations:Q", *number_tooltips("mean")],
        )
        chart = alt.layer(
            *heat_map(cells, is_signed=True),
            data=grouped_data(frame, self.menus, _CELL),
            width=2 * PANEL_WIDTH,
            height=min(20 * frame["node"].n_unique(), 3 * PANEL_WIDTH),
        ).transform_flatten([*_CELL])
        return with_menus(chart, frame, self.menus, title)
