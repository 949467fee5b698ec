"""The table that every file, array and data frame becomes, and what the reader is told to look for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from attnlake.ingest.files import plain
from attnlake.ingest.inputs.cells import Cell, is_numeric, is_real, spelled
from attnlake.ingest.study.options import TableOptions

Indices = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class TableRequest:
    """What the caller wants of a table, which helps to find its header."""

    options: TableOptions
    named: Sequence[str]
    """The fields that the user has named."""
    usual: Sequence[str] = ()
    """The fields that are used if the table has them."""
    of_numbers: bool = False
    """The table holds series. Its comments, totals and notes are then left out."""
    series_in_rows: bool = False
    has_ids: bool = False
    gap_words: Sequence[str] = ()

    def count_in(self, cells: Sequence[str]) -> int:
        """Return how many of the wanted names are among the cells. A column's number is no name."""
        names = {plain(part) for name in (*self.named, *self.usual) for part in (name, *name.split(","))}
        return sum(bool(name) and not name.isdecimal() for name in names & set(map(plain, cells)))


@dataclass(frozen=True)
class InputTable:
    names: list[str]
    cells: list[pl.Series | list[Any]] | pl.Series
    """The columns; or else one list for each row, which suits a table of any width."""
    rows: Indices
    """Each row's number as the user would look it up, which in a text file is its line."""
    named: bool = True
    unit: str = "record"
    delimiter: str | None = None
    index_columns: tuple[int, ...] = ()
    """The columns that hold a data frame's index."""
    _typed: dict[int, pl.Series] = field(default_factory=dict, init=False)

    def values(self, index: int) -> list[Any]:
        """Return a column's cells exactly as they were given."""
        if isinstance(self.cells, pl.Series):
            return self.cells.list.get(index, null_on_oob=True).to_list()
        return list(as_python(self.cells[index]))

    def column(self, index: int) -> pl.Series:
        """Return a column with one type: numbers, dates, trimmed text, or lists of these."""
        if isinstance(self.cells, pl.Series):
            return pl.concat(map(series_of, self.pieces(index)))
        if index not in self._typed:
            self._typed[index] = series_of(self.cells[index])
        return self._typed[index]

    def pieces(self, index: int) -> Iterator[pl.Series]:
        """Yield a column in pieces, so that it need never be in memory whole. Text may be untrimmed."""
        if isinstance(self.cells, pl.Series):
            return (piece.list.get(index, null_on_oob=True) for piece in in_pieces(self.cells))
        return in_pieces(self.column(index))

    def row(self, place: int) -> list[Any]:
        if isinstance(self.cells, pl.Series):
            return [*self.cells[place].to_list(), *[None] * len(self.names)][: len(self.names)]
        return [as_python(self.column(index)[place]) for index in range(len(self.names))]

    @cached_property
    def sample(self) -> list[list[Cell]]:
        """Return each column's cells in rows from all over the table, to judge the column by."""
        rows = map(self.row, spread(len(self.rows), min(2000, max(5, 50_000 // len(self.names)))))
        judged = ([float(cell) if is_real(cell) else spelled(cell) for cell in row] for row in rows)
        return [list(column) for column in zip(*judged, strict=True)]

    @cached_property
    def numeric(self) -> list[int]:
        return [index for index, column in enumerate(self.sample) if is_numeric(column)]


def as_python(value: Any) -> Any:
    """Return an array, a tensor or a series as Python's own lists and numbers."""
    if isinstance(value, pl.Series):
        return value.to_list()
    return value.tolist() if hasattr(value, "tolist") else value


def series_of(values: pl.Series | list[Any]) -> pl.Series:
    if isinstance(values, pl.Series):
        is_text = values.dtype in (pl.String, pl.Categorical, pl.Enum)
        values = values.cast(pl.String) if is_text else values
        return values.str.strip_chars() if is_text and values.str.contains(r"^\s|\s$").any() else values
    kinds = set(map(type, values)) - {type(None)}
    if kinds and kinds <= {list, tuple}:
        import pyarrow as pa

        items = (as_python(value) for row in values for value in row or ())
        flat = series_of(["[…]" if isinstance(item, list | tuple) else item for item in items])
        offsets = np.cumsum([0, *(len(row or ()) for row in values)])
        return pl.Series(pa.LargeListArray.from_arrays(offsets, flat.to_arrow()))
    if kinds and all(issubclass(kind, timedelta) for kind in kinds):
        return pl.Series(values, dtype=pl.Duration)
    if kinds <= {float} or (kinds == {int} and all(abs(value or 0) < 2**63 for value in values)):
        return pl.Series(values, dtype=pl.Int64 if int in kinds else pl.Float64)
    return pl.Series([spelled(value) for value in values], dtype=pl.String)


def spread(total: int, count: int) -> list[int]:
    """Return at most `count` evenly spaced places of `total`, with the first and the last."""
    return list(map(round, np.linspace(0, total - 1, min(total, count))))


def some_of(column: pl.Series, count: int) -> pl.Series:
    """Return cells from all over a column. Asked for them at once, Polars would copy the whole column."""
    return pl.Series([column[place] for place in spread(len(column), count)], dtype=column.dtype)


def in_pieces(column: pl.Series) -> Iterator[pl.Series]:
    """Yield slices of about 8 MB, so that what is computed from each takes little room."""
    size = max(1, 2**23 * len(column) // (int(column.estimated_size()) + 16 * len(column) + 1))
    return (column[start : start + size] for start in range(0, len(column) or 1, size))
