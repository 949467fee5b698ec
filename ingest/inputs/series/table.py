"""The table that every kind of series file becomes."""

import numbers
import re
from collections.abc import Iterator, Sequence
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
_BYTES_IN_PIECE = 2**23


@dataclass(frozen=True)
class SeriesTable:
    names: list[str]
    cells: pl.DataFrame | pl.Series
    """A column for each name, or else a list for each row, which suits tables of any width."""
    rows: Indices
    """Each row's number as the user would look it up: its line in a text file."""
    named: bool = True
    delimiter: str | None = None
    index_columns: tuple[int, ...] = ()
    """Those that hold a data frame's index. They are values only if they are asked for."""

    @property
    def has_unnamed_index(self) -> bool:
        """As a data frame writes first. A column without a name goes by its number."""
        return self.named and self.names[0] == "1" and self.names[1:2] != ["2"]

    def find(self, name: str) -> int:
        return find(self.names, name, self.named)

    def column(self, index: int) -> pl.Series:
        if isinstance(self.cells, pl.DataFrame):
            return self.cells.to_series(index)
        return self.cells.list.get(index, null_on_oob=True)

    def pieces(self, index: int) -> Iterator[pl.Series]:
        """The column, without ever making it whole."""
        if isinstance(self.cells, pl.DataFrame):
            return in_pieces(self.column(index))
        return (piece.list.get(index, null_on_oob=True) for piece in in_pieces(self.cells))

    def between(self, start: int, end: int) -> "SeriesTable":
        return replace(self, cells=self.cells[start:end], rows=self.rows[start:end])

    def row(self, place: int) -> list[Any]:
        if isinstance(self.cells, pl.DataFrame):
            return list(self.cells.row(place))
        cells = self.cells[place][: len(self.names)].to_list()
        return [*cells, *[None] * (len(self.names) - len(cells))]

    @cached_property
    def sample(self) -> list[list[Cell]]:
        """Each column's cells in rows from all over the table, to judge it by."""
        count = min(2000, max(5, _SAMPLED_CELLS // len(self.names)))
        rows = [self.row(place) for place in spread(len(self.rows), count)]
        return [[_as_cell(row[index]) for row in rows] for index in range(len(self.names))]

    @cached_property
    def numeric(self) -> list[int]:
        return [index for index, column in enumerate(self.sample) if is_numeric(column)]


def spread(total: int, count: int) -> list[int]:
    """At most `count` places of `total`, with the first and the last.

    >>> spread(11, 3), spread(2, 3)
    ([0, 5, 10], [0, 1])
    """
    return list(map(round, np.linspace(0, total - 1, min(total, count))))


def some_of(column: pl.Series, count: int) -> pl.Series:
    """Cells from all over it. Asked for them at once, Polars would first copy the whole column."""
    return pl.Series([column[place] for place in spread(len(column), count)], dtype=column.dtype)


def in_pieces(column: pl.Series) -> Iterator[pl.Series]:
    """So that what is made of it on the way takes little room."""
    size = max(1, _BYTES_IN_PIECE * len(column) // (int(column.estimated_size()) + 16 * len(column) + 1))
    return (column[start : start + size] for start in range(0, len(column) or 1, size))


def places_of(flags: np.ndarray) -> Indices:
    """As `np.flatnonzero`, in half the room."""
    return np.asarray(np.arange(len(flags), dtype=np.int32)[flags])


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
    return f"{'-' if sign else ''}{''.join(map(str, digits))}e{power}"


def shown(cell: Any) -> Any:
    """A cell as its user wrote it."""
    if isinstance(cell, str) and re.fullmatch(r"-?\d+e-\d+", cell):
        return repr(float(cell))
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _as_cell(value: Any) -> Cell:
    if isinstance(value, list):
        return "a list"
    return float(value) if is_real(value) else None if value is None else str(value)
