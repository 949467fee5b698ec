"""How a table holds its series. Usually that is down its columns; `across.py` has the other way."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial, reduce

import numpy as np
import polars as pl

from attnlake.ingest.inputs.cells import is_real, shown
from attnlake.ingest.inputs.columns import find_all
from attnlake.ingest.inputs.fields import Field, decimal_mark, fields_of
from attnlake.ingest.inputs.series import order
from attnlake.ingest.inputs.series.clocks import Clock, clocks_of, named_clocks, number_clock
from attnlake.ingest.inputs.series.order import Order
from attnlake.ingest.inputs.series.suspects import likely_times
from attnlake.ingest.inputs.series.values import SeriesColumn
from attnlake.ingest.inputs.tables.table import Indices, InputTable, series_of
from attnlake.ingest.study.options import SeriesOptions
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import abridge

_SPELLINGS = 2000
"""How many of a field's different values decide its decimal mark."""

log = logging.getLogger("attnlake")


class SeriesLayout(ABC):
    """The way in which a table holds its series. It gives all their values in the file's order."""

    series: Indices
    """For each value, the number of its series, from 0."""
    rows: Indices
    """For each value, its row as the user would look it up."""

    def __init__(self, table: InputTable, columns: list[int], options: SeriesOptions) -> None:
        self.table, self.columns, self._options = table, columns, options
        self._marks: dict[int, str] = {}

    @abstractmethod
    def pieces(self, column: int) -> Iterator[pl.Series]:
        """Yield a column's cells."""

    def column(self, index: int) -> SeriesColumn:
        return SeriesColumn(self.table.names[index], partial(self.pieces, index), self.rows)

    @abstractmethod
    def name(self, series: int) -> str:
        """Return the name of a series, which is empty if the table has only one."""

    @abstractmethod
    def fields(self, series: int, columns: list[int]) -> tuple[Field, ...]:
        """Return what else the table says of a series that is read from those columns."""

    @abstractmethod
    def _clocks(self) -> list[Clock]: ...

    def _ids(self) -> Iterator[tuple[str, pl.Series]]:
        yield from ()

    @abstractmethod
    def _unused_columns(self, places: Indices) -> Iterator[tuple[str, pl.Series]]:
        """Yield each column that is no series and no id, with its cells at those places."""

    @cached_property
    def order(self) -> Order:
        asked, time = self._options.order, self._options.time
        if asked in ("file", "reverse"):
            if time:
                raise AttnlakeError(f"--time and --order {asked} both set the order. Give one of them.")
            places = order.in_file_order(self.series) if asked == "file" else order.in_reverse(self.series)
            found = Order(places, f"The rows are taken as --order {asked} says, whatever their times.")
        else:
            found = self._in_time_order(is_asked=bool(asked or time))
        is_as_in_file = asked or np.array_equal(found.places, order.in_file_order(self.series))
        log.log(logging.INFO if is_as_in_file else logging.WARNING, found.reason)
        return found

    def _in_time_order(self, is_asked: bool) -> Order:
        """Order the values by their time. Unless that is surely one, check it against the unused columns."""
        clocks = self._clocks()
        by_clocks = partial(order.in_time_order, series=self.series, rows=self.rows, ids=self._ids)
        if is_asked and not clocks:
            clocks = self._guessed_clocks(order.in_file_order(self.series), [], has_clock=True)
        found = by_clocks(clocks, is_asked=is_asked)
        if is_asked or any(clock.is_sure for clock in found.clocks):
            return found
        guessed = self._guessed_clocks(found.places, clocks, has_clock=bool(found.clocks))
        return found if found.clocks or not guessed else by_clocks(guessed, is_asked=False)

    def _guessed_clocks(self, places: Indices, known: list[Clock], has_clock: bool) -> list[Clock]:
        used = {name for clock in known for name in clock.name.split(", ")}
        unused = self._unused_columns(order.first_places(self.series, places))
        names = likely_times(((name, cells) for name, cells in unused if name not in used), has_clock)
        if has_clock and known:
            return []
        return [replace(self._unused_clock(name), is_guessed=True) for name in names[:3]]

    @abstractmethod
    def _unused_clock(self, name: str) -> Clock:
        """Read one of the unused columns as the time of each value."""

    def _record(self, values: Iterable[tuple[int, object]]) -> tuple[Field, ...]:
        found: list[Field] = []
        for index, cell in values:
            value = shown(cell) if cell is None or is_real(cell) or isinstance(cell, str) else str(cell)
            is_as_written = isinstance(cell, str) and value == cell
            mark = self._decimal_mark(index) if is_as_written else "."
            found += filter(None, fields_of(self.table.names[index], [value], self.table.delimiter, mark))
        return tuple(sorted(found, key=lambda each: each.field))

    def _decimal_mark(self, column: int) -> str:
        """Return one decimal mark for a whole column, since `1,250` alone could be read in two ways."""
        if column not in self._marks:
            spellings = self.table.column(column).unique(maintain_order=True).head(_SPELLINGS).to_list()
            self._marks[column] = decimal_mark(spellings, self.table.delimiter)
        return self._options.decimal or self._marks[column]


class SeriesInColumns(SeriesLayout):
    """A row is a time step. With `--group`, each id has a series."""

    def __init__(self, table: InputTable, columns: list[int], options: SeriesOptions) -> None:
        super().__init__(table, columns, options)
        self.rows, self.series = table.rows, np.zeros(len(table.rows), np.int32)
        self._group = find_all(table.names, filter(None, [options.group]), table.named)
        self._id_name = ", ".join(table.names[index] for index in self._group)
        if self._group:
            parts = [
                table.column(at).cast(pl.String).str.replace(r"^(-?\d+)\.0$", "$1") for at in self._group
            ]
            ids = reduce(lambda left, right: left + ", " + right, parts)
            if (empty := (ids.fill_null("") == "").arg_true()).len():
                raise AttnlakeError(
                    f"Row {self.rows[empty[0]]} has no {self._id_name!r} to group by. Fill it in."
                )
            self.series, self._names = order.numbered(ids), ids.unique(maintain_order=True)
            _note_spellings(self._names)

    def pieces(self, column: int) -> Iterator[pl.Series]:
        return self.table.pieces(column)

    def name(self, series: int) -> str:
        return f"{self._id_name} {shown(self._names[series])}" if self._group else ""

    def fields(self, series: int, columns: list[int]) -> tuple[Field, ...]:
        """Return the other columns that have one value throughout the series."""
        is_member = self.series == series
        first = self.table.row(int(is_member.argmax()))
        last = self.table.row(len(is_member) - 1 - int(is_member[::-1].argmax()))
        alike = [
            index
            for index, cell in enumerate(first)
            if index not in columns and cell == last[index] and not isinstance(cell, list)
        ]
        return self._record((index, first[index]) for index in alike if self._is_constant(index, is_member))

    def _is_constant(self, column: int, is_member: np.ndarray) -> bool:
        return column in self._group or self.table.column(column).filter(is_member).n_unique() == 1

    def _clocks(self) -> list[Clock]:
        if time := self._options.time:
            return named_clocks(self.table, find_all(self.table.names, [time], self.table.named))
        return clocks_of(self.table, self.columns)

    def _unused_columns(self, places: Indices) -> Iterator[tuple[str, pl.Series]]:
        rows = [self.table.row(place) for place in places[: 1 + 10**5 // len(self.table.names)].tolist()]
        for index, name in enumerate(self.table.names[:200]):
            if index not in (*self.columns, *self._group):
                yield name, series_of([row[index] for row in rows])

    def _unused_clock(self, name: str) -> Clock:
        return number_clock(self.table.column(self.table.names.index(name)), name)

    def _ids(self) -> Iterator[tuple[str, pl.Series]]:
        """Yield the columns that might hold ids. Without a header, numbers are as likely to be months."""
        table = self.table
        free = [
            index for index in range(min(len(table.names), 50)) if index not in (*self.columns, *self._group)
        ]
        for index in sorted(free, key=lambda index: (index in table.numeric, len(set(table.sample[index])))):
            if (table.named or index not in table.numeric) and _may_hold_ids(table.column(index)):
                yield table.names[index], table.column(index).cast(pl.String).fill_null("")


def has_unnamed_index(table: InputTable) -> bool:
    """Return whether the first column has no name, as when a data frame writes its index."""
    return table.named and table.names[0] == "1" and table.names[1:2] != ["2"]


def _may_hold_ids(column: pl.Series) -> bool:
    return column.dtype.is_numeric() or column.dtype in (pl.String, pl.Boolean)


def _note_spellings(ids: pl.Series) -> None:
    folded = ids.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(". ")
    if (alike := ids.filter(folded.is_duplicated())).len():
        log.warning(
            "These ids are spelled nearly alike, and each is a series of its own: %s.",
            abridge(map(repr, alike)),
        )
