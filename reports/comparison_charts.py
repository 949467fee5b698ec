"""A comparison's statistic by layer and by head, before and after the controls."""

from dataclasses import dataclass

import altair as alt
import polars as pl

from attnlake.compute.comparison.result import LEVEL, Comparison, describe
from attnlake.reports.data import number_tips, records
from attnlake.reports.menus import choose
from attnlake.reports.style import INK, PANEL, WHOLE, Chart, finish, reference_rule

_STAGES = {"as measured": "#0072b2", "after the controls": "#d55e00"}
_NUMBERS = ("statistic", "low", "high", "p")
_TOOLTIP = number_tips(*_NUMBERS)
_IS_FOUND = f"datum.p < {LEVEL}"


@dataclass(frozen=True)
class Captioned:
    chart: Chart
    caption: str


def charts(result: Comparison, top: int) -> list[Captioned]:
    """Those that its rows allow. The first is the one that a picture shows."""
    rows = result.rows.sort("feature", "layer", "head")
    layers = rows.filter(pl.col("layer").is_not_null(), pl.col("head").is_null())
    heads = result.rows.filter(pl.col("head").is_not_null())
    found = f"p < {LEVEL}, corrected for the search"
    drawn = []
    if layers.height:
        caption = f"Bands are 95% intervals, each for its own layer alone. Filled points have {found}."
        drawn.append(Captioned(_by_layer(result, layers), caption))
    if heads.height:
        caption = f"Dots mark {found}. Point at a head for its 95% interval."
        drawn.append(Captioned(_by_head(result, heads), caption))
    caption = (
        "Lines are 95% intervals. These rows were picked for being the strongest, so new data will likely "
        "give weaker ones. A feature with no layer is the mean over layers, or a property of the whole input."
    )
    return [*drawn, Captioned(_strongest(result, result.rows.head(top)), caption)]


def _stages(result: Comparison, rows: pl.DataFrame) -> alt.InlineData:
    before, after = _STAGES
    names = rows.select(pl.selectors.string(), "layer", "head")
    adjusted = rows.select(statistic="adjusted", low="adjusted_low", high="adjusted_high", p="adjusted_p")
    stages = [names.hstack(rows.select(_NUMBERS)).with_columns(stage=pl.lit(before))]
    if result.controls:
        stages.append(names.hstack(adjusted).with_columns(stage=pl.lit(after)))
    return records(pl.concat(stages).to_dicts())


def _title(result: Comparison) -> str:
    if not result.groups:
        return f"{result.measure} with {result.by}"
    first, last = result.groups
    return f"AUROC: {last} against {first}"


def _scale(result: Comparison) -> alt.Scale:
    return alt.Scale(domain=[2 * result.no_effect - 1, 1])


def _coloured(result: Comparison) -> Chart:
    stages = list(_STAGES)[: 2 if result.controls else 1]
    scale = alt.Scale(domain=stages, range=[_STAGES[stage] for stage in stages])
    legend = alt.Legend(title=None, symbolOpacity=1, symbolType="stroke", symbolStrokeWidth=3)
    return alt.Chart().encode(color=alt.Color("stage:N", scale=scale, legend=legend))


def _points(base: Chart, *tooltip: str) -> list[Chart]:
    """Hollow, and filled where the test finds an effect."""
    points = base.encode(tooltip=[*tooltip, "stage:N", *_TOOLTIP])
    return [
        points.mark_point(size=22, fill="white", opacity=1, strokeWidth=1),
        points.transform_filter(_IS_FOUND).mark_point(size=26, filled=True, opacity=1),
    ]


def _by_layer(result: Comparison, rows: pl.DataFrame) -> Chart:
    def y(field: str) -> alt.Y:
        return alt.Y(f"{field}:Q", title=result.measure, scale=_scale(result))

    # Left to the data, the axis has no extent for the filled points when the test finds nothing.
    across = alt.Scale(domain=[min(rows["layer"]), max(rows["layer"])], nice=False, zero=False, padding=6)
    base = _coloured(result).encode(alt.X("layer:Q", scale=across, axis=alt.Axis(**WHOLE)))
    chart = alt.layer(
        base.mark_area(opacity=0.18).encode(y("low"), y2="high:Q"),
        reference_rule(result.no_effect).encode(y("level")),
        base.mark_line(strokeWidth=1.3).encode(y("statistic")),
        *_points(base.encode(y("statistic")), "layer:Q"),
    ).properties(width=PANEL, height=170)
    facet = alt.Facet("feature:N", title=None)
    panels = chart.facet(facet, data=_stages(result, rows), columns=min(3, rows["feature"].n_unique()))
    return finish(panels.resolve_axis(x="independent"), _title(result))


def _by_head(result: Comparison, rows: pl.DataFrame) -> Chart:
    base = alt.Chart().encode(
        x=alt.X("layer:O", axis=alt.Axis(labelAngle=0, labelOverlap=True)),
        y=alt.Y("head:O", axis=alt.Axis(labelOverlap=True)),
        tooltip=["layer:O", "head:O", *_TOOLTIP],
    )
    scale = alt.Scale(domain=_scale(result).domain, scheme="redblue", reverse=True)
    legend = alt.Legend(title=result.measure, gradientLength=220)
    chart = alt.layer(
        base.mark_rect().encode(color=alt.Color("statistic:Q", scale=scale, legend=legend)),
        base.transform_filter(_IS_FOUND).mark_circle(size=14, color=INK, opacity=1),
    ).properties(width=1.6 * PANEL, height=min(18 * rows["head"].n_unique(), 2 * PANEL))
    panels = chart.facet(
        alt.Facet("stage:N", title=None, sort=list(_STAGES)), data=_stages(result, rows), columns=2
    )
    return choose(panels.resolve_axis(x="independent"), rows, ["feature"], _title(result))


def _strongest(result: Comparison, rows: pl.DataFrame) -> Chart:
    def x(field: str) -> alt.X:
        return alt.X(f"{field}:Q", title=result.measure, scale=_scale(result))

    names = [describe(row) for row in rows.to_dicts()]
    base = _coloured(result).encode(
        y=alt.Y(
            "name:N", title=None, scale=alt.Scale(domain=names), axis=alt.Axis(labelLimit=PANEL, grid=True)
        ),
        yOffset=alt.YOffset("stage:N", sort=list(_STAGES)),
    )
    chart = alt.layer(
        reference_rule(result.no_effect).encode(x("level")),
        base.mark_rule(strokeWidth=1.5).encode(x("low"), x2="high:Q"),
        *_points(base.encode(x("statistic")), "name:N"),
        data=_stages(result, rows.with_columns(name=pl.Series(names))),
    )
    return finish(chart.properties(width=1.6 * PANEL, height=26 * rows.height), "The strongest rows")
