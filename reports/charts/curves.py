"""A chart with a curve for each family, in one or more panels: the form of most figures."""

from dataclasses import dataclass
from typing import Any

import altair as alt
import polars as pl

from attnlake.reports.charts import style
from attnlake.reports.charts.data import NUMBER_FORMAT, grouped_data, number_tooltips
from attnlake.reports.charts.measures import SIGN_OF_MEASURE
from attnlake.reports.charts.menus import menu_variable, pick_selection, with_menus, with_picking
from attnlake.reports.charts.palette import Palette
from attnlake.reports.charts.style import INTEGERS, PANEL_WIDTH, Chart


@dataclass(frozen=True)
class Curves:
    """A chart of the column `mean` against the column `x`, with a panel for each value of `panel`.

    Optional columns: `low` and `high` give a band, `dashed` dashes a curve, and panels that have the same
    `axis` share their range. A curve that is `together` is one value at several x, and joins only neighbours.
    """

    x: str
    x_title: str
    """The title of the x axis. If it is one of the `menus`, the title is that menu's present choice."""
    menus: tuple[str, ...] = ("model",)
    by: str = "family"
    """The column whose values each get a curve."""
    colours_follow_menus: bool = False
    """True if each choice in the menus has different curves, so that colours are given out anew."""
    log_x: bool = False
    log_y: bool = False
    is_effect: bool = False
    """True if the values are effects of edits, which get an axis that is logarithmic on both sides of 0."""
    reference: float | None = None
    """The height of a dashed line across every panel."""
    columns: int | None = 3
    """The number of panels in a row. None gives each `axis` a row."""

    def __call__(self, frame: pl.DataFrame, palette: Palette, title: str) -> Chart:
        frame = frame.with_columns(pl.col(self.by).fill_null("all"))
        groups = [name for name in (*self.menus, "panel", "axis", self.by, "dashed") if name in frame.columns]
        if "together" in frame.columns:
            stretch = pl.col(self.x) - pl.col(self.x).rank("dense").over(groups)
            frame = frame.with_columns(stretch=pl.when("together").then(stretch).otherwise(0))
            groups += ["together", "stretch"]
        values = [column for column in (self.x, "mean", "low", "high") if column in frame.columns]
        # Each edit has controls of its own, whose panels must still stand beside the edit's.
        in_order = frame.sort("axis", maintain_order=True) if self.is_effect else frame
        panels = in_order["panel"].unique(maintain_order=True).to_list()
        frame = frame.with_columns(place=pl.col("panel").replace_strict(panels, range(len(panels))))
        width, height = (PANEL_WIDTH, 220) if len(panels) > 1 else (2 * PANEL_WIDTH, 280)
        chart = (
            alt.layer(*self._layers(frame, palette), width=width, height=height)
            .facet(
                alt.Facet("panel:N", title=None, sort=alt.EncodingSortField("place", "min")),
                data=grouped_data(frame, [*groups, "place"], values, exact=[self.x]),
                columns=min(self.columns or len(panels) // frame["axis"].n_unique(), len(panels)),
            )
            .transform_flatten([*values])
            .transform_calculate(bottom=_or_mean("low"), top=_or_mean("high"))
            .resolve_scale(y="independent")
            .resolve_axis(x="independent")
        )
        if "axis" in frame.columns:
            chart = chart.transform_joinaggregate(floor="min(bottom)", ceiling="max(top)", groupby=["axis"])
        if not self.colours_follow_menus:
            chart = style.with_variables(chart, self._legend_entries(frame, palette))
        remarks = [SIGN_OF_MEASURE] if self.is_effect else []
        chart = with_menus(chart, frame, self.menus, title, remarks=remarks, legend=frame[self.by])
        return with_picking(chart, self.by, by_legend=True)

    def _names(self, frame: pl.DataFrame, palette: Palette) -> list[str]:
        names = frame[self.by].unique(maintain_order=True).to_list()
        return palette.order(names) if self.by == "family" else names

    def _legend_entries(self, frame: pl.DataFrame, palette: Palette) -> alt.Parameter:
        """Return a parameter that names the curves of the present choice in the menus."""
        parts = frame.partition_by(self.menus, as_dict=True) if self.menus else {}
        names = {choice: self._names(rows, palette) for choice, rows in parts.items()}
        return menu_variable("curves", self.menus, names, self._names(frame, palette))

    def _layers(self, frame: pl.DataFrame, palette: Palette) -> list[Chart]:
        legend = alt.Legend(title=None, symbolOpacity=1, symbolStrokeWidth=0)
        shape: Any
        if self.colours_follow_menus:
            # Vega-Lite would give shapes a second legend, unless their scale has a fixed domain.
            colours, shape = alt.Scale(), alt.value("circle")
        else:
            legend.values = alt.ExprRef("curves")
            own = alt.Scale(domain=self._names(frame, palette))
            colours, shapes = palette.scales(frame[self.by]) if self.by == "family" else (own, own)
            shape = alt.Shape(f"{self.by}:N", scale=shapes, legend=legend)
        picked = pick_selection(self.by, by_legend=True)

        def opacity(shown: float, dimmed: float) -> alt.OpacityValue:
            return alt.when(picked).then(alt.value(shown)).otherwise(alt.value(dimmed))  # type: ignore[return-value]

        ticks = _log_ticks(frame) if self.log_y else {}

        def y(field: str) -> alt.Y:
            if self.is_effect:
                return style.effect_axis(field)
            scale = alt.Scale(nice=False, padding=8, **({"type": "log"} if self.log_y else {"zero": False}))
            return alt.Y(f"{field}:Q", title=None, scale=scale).axis(
                format=NUMBER_FORMAT, minExtent=32, **ticks
            )

        across = alt.Scale(nice=False, padding=6, **({"type": "log"} if self.log_x else {"zero": False}))
        is_whole = frame[self.x].dtype.is_integer()
        axis = alt.Axis(**INTEGERS) if is_whole else alt.Axis(format=".12~g")
        is_title_chosen = self.x_title in self.menus
        base = alt.Chart().encode(
            x=alt.X(f"{self.x}:Q", title=None if is_title_chosen else self.x_title, scale=across, axis=axis),
            color=alt.Color(f"{self.by}:N", scale=colours, legend=legend),
        )
        if "together" in frame.columns:
            base = base.encode(detail="stretch:N")
        bounds = [field for field in ("low", "high") if field in frame.columns]
        tooltip = [f"{self.by}:N", f"{self.x}:Q", *number_tooltips("mean", *bounds)]
        dash = alt.when("datum.dashed").then(alt.value([5, 3])).otherwise(alt.value([1, 0]))
        layers = [
            base.mark_line(strokeWidth=1.6).encode(y("mean"), opacity=opacity(1, 0.1), strokeDash=dash),
            base.mark_point(filled=True, size=26 if frame[self.x].n_unique() <= 30 else 12)
            .encode(y("mean"), shape=shape, opacity=opacity(1, 0.1), tooltip=tooltip)
            .add_params(picked),
        ]
        if bounds:
            layers.insert(0, base.mark_area().encode(y("bottom"), y2="top:Q", opacity=opacity(0.16, 0.02)))
        if bounds and "together" in frame.columns:  # A point with no neighbour has no room for a band.
            bars = base.mark_rule(strokeWidth=alt.ExprRef("datum.together ? 3 : 0"), aria=False)
            layers.insert(0, bars.encode(y("bottom"), y2="top:Q", opacity=opacity(0.25, 0.02)))
        if is_title_chosen:  # An axis's own title cannot follow a menu.
            once = alt.Chart().transform_aggregate(rows="count()")
            title = once.mark_text(y="height", dy=24, baseline="top", color=style.INK)
            layers.append(title.encode(text=alt.value(alt.ExprRef(f"pick_{self.x_title}"))))
        if self.reference is not None:
            layers.append(style.reference_rule(self.reference).encode(y("level")))
        if self.is_effect:  # An invisible rule keeps a tick on the axis, so that a tiny effect looks tiny.
            least = alt.Chart().transform_aggregate(rows="count()").transform_calculate(least="0.01")
            layers.append(least.mark_rule(opacity=0).encode(y("least")))
        if "axis" in frame.columns:  # An invisible rule gives one range to the panels that share an `axis`.
            layers.append(alt.Chart().mark_rule(opacity=0).encode(y("min(floor)"), y2="max(ceiling):Q"))
        return layers


def _log_ticks(frame: pl.DataFrame) -> dict[str, Any]:
    """Return finer ticks than Vega's own, if every panel's logarithmic axis is short."""
    ends = frame.group_by("panel").agg(low=pl.min("mean"), high=pl.max("mean")).drop_nulls()
    if ends.is_empty() or not (ends["high"] < 30 * ends["low"]).all():
        return {}
    return style.fine_log_ticks(min(ends["low"]), max(ends["high"]))


def _or_mean(field: str) -> str:
    """Return a Vega expression for a band's edge, or for the mean where one realization gives no band."""
    return f"isValid(datum.{field}) ? datum.{field} : datum.mean"
