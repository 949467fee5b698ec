"""A curve for each family, in one or more panels: the form of most of the paper's figures."""

from dataclasses import dataclass

import altair as alt
import polars as pl

from attnlake.reports.data import FORMAT, number_tips, packed
from attnlake.reports.menus import by_choice, choose, picking, picks
from attnlake.reports.style import (
    PANEL,
    WHOLE,
    Chart,
    Palette,
    effect_axis,
    reference_rule,
    shortened,
    with_variables,
)


@dataclass(frozen=True)
class Curves:
    """Draws the columns `panel, family, mean` against `x`.

    If they are there, `low` and `high` give a band, `dashed` dashes, and `axis` groups panels on one range.
    """

    x: str
    x_title: str
    choosers: tuple[str, ...] = ("model",)
    by: str = "family"
    """What a curve stands for."""
    is_regrouped: bool = False
    """Each choice has curves of its own, which are coloured afresh."""
    log_x: bool = False
    log_y: bool = False
    is_effect: bool = False
    reference: float | None = None
    columns: int | None = 3
    """None gives each `axis` a row."""

    def __call__(self, frame: pl.DataFrame, palette: Palette, title: str) -> Chart:
        frame = frame.with_columns(pl.col(self.by).fill_null("all"))
        groups = [
            column
            for column in (*self.choosers, "panel", "axis", self.by, "dashed")
            if column in frame.columns
        ]
        values = [column for column in (self.x, "mean", "low", "high") if column in frame.columns]
        # Each edit has controls of its own, whose panels must still stand beside the edit's.
        in_order = frame.sort("axis", maintain_order=True) if self.is_effect else frame
        panels = in_order["panel"].unique(maintain_order=True).to_list()
        frame = frame.with_columns(place=pl.col("panel").replace_strict(panels, range(len(panels))))
        chart = (
            alt.layer(*self._layers(frame, palette))
            .properties(width=PANEL if len(panels) > 1 else 2 * PANEL, height=220 if len(panels) > 1 else 280)
            .facet(
                alt.Facet("panel:N", title=None, sort=alt.EncodingSortField("place", "min")),
                data=packed(frame.select(*groups, "place", *values), [*groups, "place"], exact=[self.x]),
                columns=min(self.columns or len(panels) // frame["axis"].n_unique(), len(panels)),
            )
            .transform_flatten([*values])
            .transform_calculate(bottom=_or_mean("low"), top=_or_mean("high"))
            .resolve_scale(y="independent")
            .resolve_axis(x="independent")
        )
        if "axis" in frame.columns:
            chart = chart.transform_joinaggregate(floor="min(bottom)", ceiling="max(top)", groupby=["axis"])
        if not self.is_regrouped:
            chart = with_variables(chart, self._legends(frame, palette))
        chart = choose(chart, frame, self.choosers, title, legend=frame[self.by])
        return picks(chart, self.by, by_legend=True)

    def _names(self, frame: pl.DataFrame, palette: Palette) -> list[str]:
        names = frame[self.by].unique(maintain_order=True).to_list()
        return palette.order(names) if self.by == "family" else names

    def _legends(self, frame: pl.DataFrame, palette: Palette) -> alt.Parameter:
        """The curves that there are under the menus' choice."""
        parts = frame.partition_by(self.choosers, as_dict=True) if self.choosers else {}
        names = {choice: self._names(rows, palette) for choice, rows in parts.items()}
        return by_choice("curves", self.choosers, names, self._names(frame, palette))

    def _layers(self, frame: pl.DataFrame, palette: Palette) -> list[Chart]:
        legend = alt.Legend(title=None, symbolOpacity=1)
        if self.is_regrouped:
            colours = shapes = alt.Scale()
        else:
            legend.values = alt.ExprRef("curves")
            own = alt.Scale(domain=self._names(frame, palette))
            colours, shapes = palette.scales(frame[self.by]) if self.by == "family" else (own, own)
        picked = picking(self.by, by_legend=True)

        def opacity(shown: float, dimmed: float) -> alt.OpacityValue:
            return alt.when(picked).then(alt.value(shown)).otherwise(alt.value(dimmed))  # type: ignore[return-value]

        def y(field: str) -> alt.Y:
            if self.is_effect:
                return effect_axis(field)
            scale = alt.Scale(nice=False, padding=8, **({"type": "log"} if self.log_y else {"zero": False}))
            return alt.Y(f"{field}:Q", title=None, scale=scale, axis=alt.Axis(format=FORMAT, minExtent=32))

        across = alt.Scale(nice=False, padding=6, **({"type": "log"} if self.log_x else {"zero": False}))
        is_whole = frame[self.x].dtype.is_integer()
        axis = alt.Axis(**WHOLE) if is_whole else alt.Axis(format=".12~g")
        base = alt.Chart().encode(
            x=alt.X(f"{self.x}:Q", title=self.x_title, scale=across, axis=axis),
            color=alt.Color(f"{self.by}:N", scale=colours, legend=legend),
        )
        # Vega-Lite would give shapes a second legend, unless their scale has a fixed domain.
        shape = (
            alt.value("circle")
            if self.is_regrouped
            else alt.Shape(f"{self.by}:N", scale=shapes, legend=legend)
        )
        bounds = [field for field in ("low", "high") if field in frame.columns]
        tooltip = [f"{self.by}:N", f"{self.x}:Q", *number_tips("mean", *bounds)]
        dash = alt.when("datum.dashed").then(alt.value([5, 3])).otherwise(alt.value([1, 0]))
        layers = [
            base.mark_line(strokeWidth=1.6).encode(y("mean"), opacity=opacity(1, 0.1), strokeDash=dash),
            base.mark_point(filled=True, size=26 if frame[self.x].n_unique() <= 30 else 12)
            .encode(
                y("mean"),
                shape=shape,
                opacity=opacity(1, 0.1),
                tooltip=tooltip,
            )
            .add_params(picked),
        ]
        if bounds:
            layers.insert(0, base.mark_area().encode(y("bottom"), y2="top:Q", opacity=opacity(0.16, 0.02)))
        if self.reference is not None:
            layers.append(reference_rule(self.reference).encode(y("level")))
        if self.is_effect:  # Unseen, it keeps a tick on the axis, so that a tiny effect looks tiny.
            least = alt.Chart().transform_aggregate(rows="count()").transform_calculate(least="0.01")
            layers.append(least.mark_rule(opacity=0).encode(y("least")))
        if "axis" in frame.columns:  # Unseen, it gives the panels that share an `axis` one range.
            layers.append(alt.Chart().mark_rule(opacity=0).encode(y("min(floor)"), y2="max(ceiling):Q"))
        return layers


def _or_mean(field: str) -> str:
    """One realization has no spread, so its band has no width."""
    return f"isValid(datum.{field}) ? datum.{field} : datum.mean"


def traces(frame: pl.DataFrame, palette: Palette, title: str) -> Chart:
    """The start of each family's first realization."""
    chart = (
        alt.Chart(packed(frame, ["family", "channel"], exact=["value"]), width=150, height=70)
        .mark_line(strokeWidth=1, point=alt.OverlayMarkDef(size=8))
        .encode(
            x=alt.X("t:Q", scale=alt.Scale(nice=False)),
            y=alt.Y(
                "state:Q", title=None, scale=alt.Scale(domain=[0, 1000]), axis=alt.Axis(values=[0, 500, 1000])
            ),
            color=alt.Color("family:N", scale=palette.scales(frame["family"])[0], legend=None),
            detail="channel:N",
            tooltip=["family:N", "t:Q", "state:Q", "value:Q"],
            facet=alt.Facet("family:N", title=None, columns=5, sort=palette.order(frame["family"])).header(
                labelExpr=shortened(24)
            ),
        )
        .transform_flatten(["t", "state", "value"])
        .resolve_axis(x="independent")
    )
    return choose(chart, frame, (), title)
