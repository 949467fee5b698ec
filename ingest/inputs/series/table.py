"""The table that every kind of series file becomes."""

import numbers
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from attnlake.ingest.inputs.cells import Cell, is_numeric
from attnlake.ingest.inputs.columns import find

Indices = NDArray[np.integer[Any]]

_SAMPLED_CELLS = 50_000


@dataclass(frozen=True)
class Table:
    names: list[str]
    cells: pl.DataFrame | pl.Series
    """A column for each name, or else a list for each row, which suits tables of any width."""
    rows: Indices
    """Each row's number as the user would look it up: its line in a text file."""
    named: bool = True
    delimiter: str | None = None
    index_columns: tuple[int, ...] = ()
    """Those that hold a data frame's index. They are values only if they are asked for."""

    def find(self, name: str) -> int:
        return find(self.names, name, self.named)

    def column(self, index: int) -> pl.Series:
        if isinstance(self.cells, pl.DataFrame):
            return self.cells.to_series(index)
        return self.cells.list.get(index, null_on_oob=True)

    def take(self, places: Indices | slice) -> "Table":
        return replace(self, cells=self.cells[places], rows=self.rows[places])

    def as_lists(self) -> list[list[Any]]:
        if isinstance(self.cells, pl.DataFrame):
            return [list(row) for row in self.cells.rows()]
        return [row + [None] * (len(self.names) - len(row)) for row in self.cells.to_list()]

    @cached_property
    def sample(self) -> list[list[Cell]]:
        """Each column's cells in rows from all over the table, to judge it by."""
        count = min(2000, max(5, _SAMPLED_CELLS // len(self.names)))
        rows = self.take(spread(len(self.rows), count)).as_lists()
        return [[_as_cell(row[index]) for row in rows] for index in range(len(self.names))]

    @cached_property
    def numeric(self) -> list[int]:
        return [index for index, column in enumerate(self.sample) if is_numeric(column)]


def spread(total: int, count: int) -> Indices:
    """At most `count` places of `total`, with the first and the last."""
    return np.unique(np.linspace(0, total - 1, min(total, count)).round().astype(np.int64))


def is_real(value: Any) -> bool:
    return isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool)


def series_of(values: Sequence[Any]) -> pl.Series:
    """Python's values as a column: of numbers if they all are, and otherwise of text."""
    if all(value is None or isinstance(value, float) for value in values):
        return pl.Series(values, dtype=pl.Float64)
    if all(value is None or (type(value) is int and abs(value) < 2**63) for value in values):
        return pl.Series(values, dtype=pl.Int64)
    return pl.Series([spelled(value) for value in values], dtype=pl.String)


def spelled(value: Any) -> str | None:
    """A number gets no decimal mark, so that it is the same whichever mark the text beside it has.

    >>> spelled(1.25), spelled(7.0), shown(spelled(1.25))
    ('125e-2', '7', '1.25')
    """
    if not is_real(value):
        return None if value is None else str(value).strip()
    exact = Decimal(value) if isinstance(value, int | Decimal) else Decimal(repr(float(value)))
    if not exact.is_finite() or exact == exact.to_integral_value():
        return f"{exact:.0f}"
    sign, digits, power = exact.as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{power}"


def shown(cell: Any) -> Any:
    """A cell as its user wrote it."""
    if isinstance(cell, str) and re.fullmatch(r"-?\d+e-\d+", cell):
        return repr(float(cell))
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _as_cell(value: Any) -> Cell:
    if isinstance(value, list):
        return "a list"
    return float(value) if is_real(value) else None if value is None else str(value)
