"""A comparison as files: tables, a page and figures."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from attnlake.compute.comparison.result import Comparison
from attnlake.queries import formats
from attnlake.reports import export
from attnlake.reports.choices import CHART_SUFFIXES
from attnlake.reports.comparison_charts import charts
from attnlake.reports.rewriting import chart_without_paths, without_paths
from attnlake.store.catalog.state import Catalog
from attnlake.store.errors import AttnlakeError

_STRONGEST = 15


@dataclass(frozen=True)
class Outputs:
    """It is checked as it is made, so that a mistyped name costs no comparison."""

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

    def write(self, result: Comparison, catalog: Catalog) -> None:
        top = self.top or _STRONGEST
        for destination in self.destinations:
            if not isinstance(destination, str | os.PathLike) or _suffix(destination) not in CHART_SUFFIXES:
                self._write_table(result.rows, destination)
            elif _suffix(destination) == ".html":
                table = _for_people(result.rows.head(top))
                title = f"Comparison by {result.by}"
                page = export.render(
                    "comparison.html", title=title, result=result, charts=charts(result, top), table=table
                )
                export.write_page(without_paths(page, catalog), destination)
            else:
                export.save(chart_without_paths(charts(result, top)[0].chart, catalog), destination)

    def _write_table(self, rows: pl.DataFrame, destination: formats.Destination) -> None:
        form = formats.format_of(destination, self.format)
        is_on_screen = form == "table" and not isinstance(destination, str | os.PathLike)
        rows = rows.head(self.top or (_STRONGEST if is_on_screen else rows.height))
        if form in formats.FOR_PEOPLE:
            rows = _for_people(rows)
        if form == "latex":  # With these it would be wider than a page.
            rows = rows.drop("adjusted_low", "adjusted_high", "keys")
        formats.save(rows.to_arrow().to_reader(), destination, form, self.raw)


def _suffix(destination: formats.Destination) -> str:
    return Path(destination).suffix.lower() if isinstance(destination, str | os.PathLike) else ""


def _for_people(rows: pl.DataFrame) -> pl.DataFrame:
    """With no more digits than resampling gives, and no column that is empty."""
    p = pl.selectors.by_name("p", "adjusted_p")
    rounded = rows.with_columns(
        p.round(4).cast(pl.Decimal(scale=4)), (pl.selectors.float() - p).round(3).cast(pl.Decimal(scale=3))
    )
    return rounded.drop(name for name in ("layer", "head") if not rows[name].count())
