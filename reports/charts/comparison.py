"""The charts of `compare`: its statistic by layer and by head, before and after the controls."""

import json
from typing import Any

import altair as alt
import polars as pl

from attnlake.compute.comparison.result import LEVEL, Comparison, describe
from attnlake.reports.charts.data import inline_data, number_tooltips
from attnlake.reports.charts.menus import with_menus
from attnlake.reports.charts.style import INTEGERS, PANEL_WIDTH, Chart, reference_rule, with_theme
from attnlake.store.wording import abridge

_STAGES = {"as measured": "#0072b2", "after the controls": "#d55e00"}
_NUMBERS = ("statistic", "low", "high", "p")
_TOOLTIP = number_tooltips(*_NUMBERS)
_DOT: dict[str, Any] = {"color": "#000000", "stroke": "#ffffff", "strokeWidth": 0.7}
"""The look of a dot on a map, which shows on a cell of any colour and is the same in the dark."""
_IS_FOUND = f"datum.p < {LEVEL}"


def comparison_charts(result: Comparison, top: int) -> list[tuple[Chart, str]]:
    """Return the charts for which the comparison has rows, each with its caption. The main one is first."""
    rows = result.rows.sort("feature", "layer", "head")
    layers = rows.filter(pl.col("layer").is_not_null(), pl.col("head").is_null())
    heads = result.rows.filter(pl.col("head").is_not_null())
    found = f"p < {LEVEL}, corrected for the search"
    drawn = []
    if layers.height:
        caption = f"Bands are 95% intervals, each for its own layer alone. Filled points have {found}."
        drawn.append((_by_layer(result, layers), caption))
    if heads.height:
        caption = f"Dots mark {found}. Point at a head for its 95% interval."
        drawn.append((_by_head(result, heads), caption))
    caption = (
        "Lines are 95% intervals. These rows were picked for being the strongest, so new data will likely "
        "give weaker ones. A feature with no layer is the mean over layers, or a property of the whole input."
    )
    return [*drawn, (_strongest(result, result.rows.head(top)), caption)]


def _stage_rows(result: Comparison, rows: pl.DataFrame) -> alt.InlineData:
    before, after = _STAGES
    names = rows.select(pl.selectors.string(), "layer", "head")
    adjusted = rows.select(statistic="adjusted", low="adjusted_low", high="adjusted_high", p="adjusted_p")
    stages = [names.hstack(rows.select(_NUMBERS)).with_columns(stage=pl.lit(before))]
    if result.controls:
        stages.append(names.hstack(adjusted).with_columns(stage=pl.lit(after)))
    return inline_data(pl.concat(stages).to_dicts())


def _title(result: Comparison, place: str) -> str:
    if not result.groups:
        return f"{result.measure} with {result.by}, by {place}"
    first, last = result.groups
    return f"AUROC by {place}: {last} against {first}"


def _model_line(result: Comparison) -> list[str]:
    """Return the line of the heading that names the models, as a Vega expression."""
    return [json.dumps(abridge(result.keys["model"].unique(maintain_order=True), 4))]


def _scale(result: Comparison) -> alt.Scale:
    return alt.Scale(domain=[2 * result.no_effect - 1, 1])


def _coloured_by_stage(result: Comparison) -> Chart:
    stages = list(_STAGES)[: 2 if result.controls else 1]
    scale = alt.Scale(domain=stages, range=[_STAGES[stage] for stage in stages])
    legend = alt.Legend(title=None, symbolOpacity=1, symbolType="stroke", symbolStrokeWidth=3)
    return alt.Chart().encode(color=alt.Color("stage:N", scale=scale, legend=legend))


def _points(base: Chart, *tooltip: str) -> list[Chart]:
    """Return layers of points, which are filled where the test finds an effect and otherwise hollow."""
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
    base = _coloured_by_stage(result).encode(alt.X("layer:Q", scale=across, axis=alt.Axis(**INTEGERS)))
    chart = alt.layer(
        base.mark_area(opacity=0.18).encode(y("low"), y2="high:Q"),
        reference_rule(result.no_effect).encode(y("level")),
        base.mark_line(strokeWidth=1.3).encode(y("statistic")),
        *_points(base.encode(y("statistic")), "layer:Q"),
    ).properties(width=PANEL_WIDTH, height=170)
    facet = alt.Facet("feature:N", title=None)
    panels = chart.facet(facet, data=_stage_rows(result, rows), columns=min(3, rows["feature"].n_unique()))
    return with_theme(panels.resolve_axis(x="independent"), _title(result, "layer"), _model_line(result))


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
        base.transform_filter(_IS_FOUND).mark_circle(size=18, opacity=1, **_DOT),
    ).properties(width=1.6 * PANEL_WIDTH, height=min(18 * rows["head"].n_unique(), 2 * PANEL_WIDTH))
    facet = alt.Facet("stage:N", title=None, sort=list(_STAGES))
    panels = chart.facet(facet, data=_stage_rows(result, rows), columns=2)
    panels = panels.resolve_axis(x="independent")
    return with_menus(panels, rows, ["feature"], _title(result, "head"), remarks=_model_line(result))


def _strongest(result: Comparison, rows: pl.DataFrame) -> Chart:
    def x(field: str) -> alt.X:
        return alt.X(f"{field}:Q", title=result.measure, scale=_scale(result))

    names = [describe(row) for row in rows.to_dicts()]
    base = _coloured_by_stage(result).encode(
        y=alt.Y("name:N", title=None).scale(domain=names).axis(labelLimit=PANEL_WIDTH, grid=True),
        yOffset=alt.YOffset("stage:N", sort=list(_STAGES)),
    )
    chart = alt.layer(
        reference_rule(result.no_effect).encode(x("level")),
        base.mark_rule(strokeWidth=1.5).encode(x("low"), x2="high:Q"),
        *_points(base.encode(x("statistic")), "name:N"),
        data=_stage_rows(result, rows.with_columns(name=pl.Series(names))),
    )
    chart = chart.properties(width=1.6 * PANEL_WIDTH, height=26 * rows.height)
    return with_theme(chart, "The strongest rows", _model_line(result))
