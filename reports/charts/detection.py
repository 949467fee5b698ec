"""The chart of `detect`: each readout with its interval, and the best one's ROC curve and calibration."""

import altair as alt
import polars as pl

from attnlake.compute.detection.readouts import BASELINE
from attnlake.compute.detection.result import Detected, Detection, Evaluation
from attnlake.reports.charts.data import inline_data, number_tooltips
from attnlake.reports.charts.style import PANEL_WIDTH, Chart, reference_rule, with_theme

_READOUT, _PLAIN = "#0072b2", "#7b8794"
_UNIT_SCALE = alt.Scale(domain=[0, 1])
_CURVES = (
    "In the calibration, each point is a bin of keys, with a 95% interval. On the diagonal, the "
    "probabilities mean what they say."
)


def detection_charts(result: Detection | Detected) -> list[tuple[Chart, str]]:
    """Return the result's chart with its caption, or nothing if the result judges no detector."""
    if isinstance(result, Detected):
        if not result.evaluation:
            return []
        return [(_grid(_curves(result.evaluation, result.detector), result.title), _CURVES)]
    rows = result.rows
    names, baseline = rows["readout"].to_list(), rows.filter(readout=BASELINE.name)["auroc"].item()
    is_plain = pl.col("gain").is_null()
    alone = rows.select("readout", value="auroc", low="low", high="high", is_marked=~is_plain)
    gains = rows.filter(~is_plain).select(
        "readout", value="gain", low="gain_low", high="gain_high", is_marked=pl.col("gain_low") > 0
    )
    panels = [
        _intervals(alone, names, "AUROC alone", baseline, alt.Scale(domain=[min(0.4, *rows["low"]), 1])),
        _intervals(gains, names, "AUROC that it adds to the baseline", 0, alt.Scale(zero=True)),
        *_curves(result.evaluation, result.best),
    ]
    caption = (
        "All numbers are from held-out units. Lines are 95% intervals; those of the gains hold for all the "
        "readouts at once. The dashed lines mark the baseline, and a gain is blue if its interval is above "
        f"zero. {_CURVES}"
    )
    return [(_grid(panels, result.title), caption)]


def _grid(panels: list[Chart], title: str) -> Chart:
    """Set the panels in two columns, which a narrow page makes one."""
    return with_theme(alt.concat(*panels, columns=2, spacing=28), title)


def _intervals(rows: pl.DataFrame, names: list[str], title: str, level: float, scale: alt.Scale) -> Chart:
    def x(field: str) -> alt.X:
        return alt.X(f"{field}:Q", title=title, scale=scale)

    base = alt.Chart().encode(
        y=alt.Y("readout:N", title=None).scale(domain=names).axis(grid=True, minExtent=72),
        color=alt.when("datum.is_marked").then(alt.value(_READOUT)).otherwise(alt.value(_PLAIN)),
        tooltip=["readout:N", *number_tooltips("value", "low", "high")],
    )
    return alt.layer(
        reference_rule(level).encode(x("level")),
        base.mark_rule(strokeWidth=1.5).encode(x("low"), x2="high:Q"),
        base.mark_point(size=40, filled=True, opacity=1).encode(x("value")),
        data=inline_data(rows.to_dicts()),
    ).properties(width=PANEL_WIDTH, height=22 * len(names))


def _curves(evaluation: Evaluation, name: str) -> list[Chart]:
    def panel(layers: list[Chart], title: str) -> Chart:
        ends = alt.Chart(inline_data([{"end": 0}, {"end": 1}]))
        diagonal = ends.mark_line(strokeDash=[4, 3], strokeWidth=1, color=_PLAIN).encode(x="end:Q", y="end:Q")
        heading = alt.Title(title, fontSize=12, frame="group")
        return alt.layer(*layers, diagonal).properties(width=PANEL_WIDTH, height=PANEL_WIDTH, title=heading)

    *_, last = evaluation.groups
    roc = (
        alt.Chart(inline_data(evaluation.roc.with_row_index().to_dicts()))
        .mark_line(color=_READOUT)
        .encode(
            x=alt.X("false_positive_rate:Q", title="false positive rate", scale=_UNIT_SCALE),
            y=alt.Y("true_positive_rate:Q", title="true positive rate", scale=_UNIT_SCALE).axis(minExtent=60),
            order="index:Q",
            tooltip=number_tooltips(*evaluation.roc.columns),
        )
    )
    share = f"share with {evaluation.by} = {last}"
    bins = alt.Chart(inline_data(evaluation.calibration.to_dicts())).encode(
        x=alt.X("probability:Q", title="predicted probability", scale=_UNIT_SCALE),
        tooltip=number_tooltips(*evaluation.calibration.columns),
    )
    calibration = [
        bins.mark_point(size=40, filled=True, opacity=1, color=_READOUT).encode(
            y=alt.Y("share:Q", title=share, scale=_UNIT_SCALE).axis(minExtent=60)
        ),
        bins.mark_rule(color=_READOUT).encode(y="low:Q", y2="high:Q"),
    ]
    return [panel([roc], f"ROC curve of {name}"), panel(calibration, f"Calibration of {name}")]
