"""Saving the result of `compare` or `detect` as tables, a page or a picture."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from attnlake.compute.comparison.result import Comparison
from attnlake.compute.detection.result import Detected, Detection
from attnlake.queries import formats
from attnlake.reports.charts.comparison import comparison_charts
from attnlake.reports.charts.detection import detection_charts
from attnlake.reports.charts.local_paths import chart_without_paths, without_paths
from attnlake.reports.charts.saving import save_chart, save_page
from attnlake.reports.charts.suffixes import CHART_SUFFIXES
from attnlake.reports.charts.templates import render
from attnlake.reports.pages.glossary import explain_features, explain_readouts
from attnlake.store.catalog.state import Catalog
from attnlake.store.errors import AttnlakeError

_STRONGEST, _MOST_ROWS = 15, 1000

Result = Comparison | Detection | Detected


@dataclass(frozen=True)
class Outputs:
    """The files to write a result to. Their names are checked first, so a typing error wastes no work."""

    destinations: Sequence[formats.Destination]
    format: str | None
    top: int | None
    raw: bool

    def __post_init__(self) -> None:
        if self.top is not None and self.top < 1:
            raise AttnlakeError(f"--top cannot be {self.top}. Give 1 or more.")
        for destination in self.destinations:
            if _suffix(destination) not in CHART_SUFFIXES:
                formats.format_of(destination, self.format)

    def write(self, result: Result, catalog: Catalog) -> None:
        """Write the result to each destination, in the format that its suffix names."""
        top = self.top or (_STRONGEST if isinstance(result, Comparison) else _MOST_ROWS)
        for destination in self.destinations:
            if not isinstance(destination, str | os.PathLike) or _suffix(destination) not in CHART_SUFFIXES:
                self._write_table(result, destination)
                continue
            charts = (
                comparison_charts(result, top) if isinstance(result, Comparison) else detection_charts(result)
            )
            if _suffix(destination) == ".html":
                table = _for_people(result.rows.head(top))
                page = render(
                    "pages/assets/result.html",
                    result=result,
                    models=_models(result),
                    features=_features(result),
                    charts=charts,
                    table=table,
                )
                save_page(without_paths(page, catalog), destination)
            elif charts:
                save_chart(chart_without_paths(charts[0][0], catalog), destination)
            else:
                raise AttnlakeError(
                    "There is nothing to draw without --by, and keys that were not in training."
                )

    def _write_table(self, result: Result, destination: formats.Destination) -> None:
        form = formats.format_of(destination, self.format)
        is_on_screen = form == "table" and not isinstance(destination, str | os.PathLike)
        is_cut = is_on_screen and isinstance(result, Comparison)
        rows = result.rows.head(self.top or (_STRONGEST if is_cut else result.rows.height))
        if form in formats.FOR_PEOPLE:
            rows = _for_people(rows)
        if form == "latex":  # These columns would make the table wider than a page.
            rows = rows.drop("adjusted_low", "adjusted_high", "keys", strict=False)
        formats.save(rows.to_arrow().to_reader(), destination, form, self.raw)


def _models(result: Result) -> list[str]:
    if isinstance(result, Detected):
        keys = result.rows
    else:
        keys = result.keys if isinstance(result, Comparison) else result.evaluation.keys
    return keys["model"].unique(maintain_order=True).to_list()


def _features(result: Result) -> dict[str, str]:
    """Return the meaning of each feature that was measured or controlled for, or of each readout."""
    if isinstance(result, Comparison):
        return explain_features([*result.rows["feature"].unique(), *result.controls])
    return explain_readouts(result.rows["readout"]) if isinstance(result, Detection) else {}


def _suffix(destination: formats.Destination) -> str:
    return Path(destination).suffix.lower() if isinstance(destination, str | os.PathLike) else ""


def _for_people(rows: pl.DataFrame) -> pl.DataFrame:
    """Round the rows to the digits that resampling supports, and drop an empty column of layers or heads."""
    p = pl.selectors.by_name("p", "adjusted_p", require_all=False)
    rounded = rows.with_columns(
        p.round(4).cast(pl.Decimal(scale=4)), (pl.selectors.float() - p).round(3).cast(pl.Decimal(scale=3))
    )
    return rounded.drop(name for name in ("layer", "head") if name in rows and not rows[name].count())
