"""Tables that hold one series in each row: as a list, or across their columns."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from attnlake.ingest.inputs import cells
from attnlake.ingest.inputs.cells import YEARS, shown
from attnlake.ingest.inputs.columns import find, find_all
from attnlake.ingest.inputs.fields import Field
from attnlake.ingest.inputs.series.clocks import MONTHS, Clock, named_clocks, number_clock, read_dates
from attnlake.ingest.inputs.series.layout import SeriesLayout, has_unnamed_index
from attnlake.ingest.inputs.tables.table import Indices, InputTable, in_pieces, series_of
from attnlake.ingest.study.options import SeriesOptions
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import abridge

_LABEL = re.compile(r"(?<![a-z])(id|year|label|class|index|total)$", re.IGNORECASE)
_HEADER = "the header"

log = logging.getLogger("attnlake")


class SeriesInRows(SeriesLayout):
    """A row is a series, which the table has as a list. Gaps at its ends are only padding."""

    def __init__(
        self, table: InputTable, columns: list[int], options: SeriesOptions, times: list[str] | None = None
    ) -> None:
        super().__init__(table, columns, options)
        self._times = times
        self._group = _groups(table, options)
        lengths = [
            table.column(index).list.len().fill_null(0).to_numpy().astype(np.int64) for index in columns
        ]
        if odd := np.flatnonzero(np.ptp(lengths, axis=0)).tolist():
            raise AttnlakeError(
                f"The lists of row {table.rows[odd[0]]} differ in length. Read one at a time."
            )
        ends = np.array([_filled_span(table.column(index)) for index in columns])
        self._starts, stops = ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)
        self._counts = np.maximum(stops - self._starts, 0)
        self.series = np.repeat(np.arange(len(table.rows), dtype=np.int32), self._counts)
        self.rows = np.repeat(table.rows.astype(np.int32), self._counts)
        if empty := table.rows[self._counts == 0].tolist():
            log.warning("Left out, as they hold no values: rows %s.", abridge(empty))
        if padding := (lengths[0] - self._counts).sum():
            log.info("Left out %s gaps at the ends of rows.", f"{padding:,}")

    def pieces(self, column: int) -> Iterator[pl.Series]:
        first = 0
        for piece in in_pieces(self.table.column(column)):
            rows, first = slice(first, first + len(piece)), first + len(piece)
            starts, counts = (pl.lit(pl.Series(each[rows])) for each in (self._starts, self._counts))
            yield _flat(piece.list.slice(starts, counts))

    def name(self, series: int) -> str:
        ids = (
            self._group
            or [index for index in range(len(self.table.names)) if not self._holds_lists(index)][:1]
        )
        return ", ".join(
            f"{self.table.names[index]} {shown(self.table.column(index)[series])}" for index in ids
        )

    def fields(self, series: int, columns: list[int]) -> tuple[Field, ...]:
        labels = [index for index in range(len(self.table.names)) if not self._holds_lists(index)]
        return self._record((index, self.table.column(index)[series]) for index in labels)

    def _holds_lists(self, column: int) -> bool:
        return self.table.column(column).dtype.is_nested()

    def _clocks(self) -> list[Clock]:
        """Return the times of the header, or of a list beside the values, which `--time` may name."""
        if time := self._options.time:
            index = find(self.table.names, time, self.table.named)
            if not self._holds_lists(index):
                raise AttnlakeError(
                    "Each row is a series here, so --time must name a field that holds a list of times."
                )
            flat = pl.concat(self.pieces(index))
            return named_clocks(InputTable([time], [flat], self.rows), [0])
        if self._times is None:
            lengths = self.table.column(self.columns[0]).list.len()
            others = [index for index in range(len(self.table.names)) if index not in self.columns]
            lists = [
                i for i in others if self._holds_lists(i) and self.table.column(i).list.len().equals(lengths)
            ]
            return [
                clock
                for index in lists
                for clock in read_dates(pl.concat(self.pieces(index)), self.table.names[index])
            ]
        times = pl.Series(self._times)
        years = times.cast(pl.Int16, strict=False)
        is_year = years.is_between(YEARS[0], YEARS[-1]).fill_null(False)
        are_years = 2 * is_year.sum() > len(times)
        clocks = [Clock("", years.set(~is_year, None), is_sure=True)] if are_years else read_dates(times, "")
        return list(map(self._in_each_row, clocks))

    def _unused_columns(self, places: Indices) -> Iterator[tuple[str, pl.Series]]:
        row = int(self.series[places[0]])
        length = len(self.table.column(self.columns[0])[row])
        if self._times is not None:
            yield _HEADER, pl.Series(self._times[:: -1 if places[0] > places[-1] else 1][:1000])
        for index, name in enumerate(self.table.names):
            cells = self.table.column(index)[row] if index not in self.columns else None
            if isinstance(cells, pl.Series) and len(cells) == length and not cells.dtype.is_nested():
                yield name, cells.reverse() if places[0] > places[-1] else cells

    def _unused_clock(self, name: str) -> Clock:
        if self._times is not None:
            return self._in_each_row(number_clock(pl.Series(self._times), name))
        return number_clock(pl.concat(self.pieces(self.table.names.index(name))), name)

    def _in_each_row(self, header: Clock) -> Clock:
        """Repeat the header's times for each row, so that every value has its time."""
        spans = zip(self._starts, self._counts, strict=True)
        times = pl.concat(header.times.slice(start, count) for start, count in spans if count)
        return replace(header, name=_HEADER, times=times, is_header=True)


def in_rows(table: InputTable, options: SeriesOptions) -> SeriesInRows:
    """Gather each row's numbers into one list, beside the row's other cells."""
    labels = sorted({*_groups(table, options), *table.index_columns, *_label_columns(table)})
    values = [index for index in range(len(table.names)) if index not in labels]
    if not values:
        raise AttnlakeError("Its rows hold no numbers. Check the file, or leave --rows out.")
    if not (options.group or _usual_shape(table)):
        _refuse_unnamed_labels(table, values)
    if isinstance(table.cells, list):
        lists = _side_by_side([table.column(index) for index in values])
    elif labels == list(range(len(labels))):
        lists = table.cells.list.slice(len(labels)) if labels else table.cells
    else:
        lists = table.cells.list.gather(values, null_on_oob=True)
    columns = [*(table.column(index) for index in labels), lists]
    prefix = "" if table.named else "column "
    names = [*(prefix + table.names[index] for index in labels), "values"]
    gathered = InputTable(names, [*columns], table.rows, delimiter=table.delimiter)
    group = ",".join(str(labels.index(i) + 1) for i in _groups(table, options))
    named = options.model_copy(update={"group": group})
    times = [table.names[index] for index in values] if table.named else None
    return SeriesInRows(gathered, [len(labels)], named, times)


def _groups(table: InputTable, options: SeriesOptions) -> list[int]:
    group = options.group
    return find_all(table.names, [group], table.named) if group and group != "none" else []


def _side_by_side(columns: list[pl.Series]) -> pl.Series:
    if not all(column.dtype.is_numeric() or column.dtype == pl.Null for column in columns):
        columns = [series_of(column.to_list()).cast(pl.String) for column in columns]
    return pl.select(pl.concat_list(pl.lit(column) for column in columns)).to_series()


def _label_columns(table: InputTable) -> list[int]:
    """Return the columns of text, those named like labels or unlike the rest, and a data frame's index."""
    numeric, usual = set(table.numeric), _usual_shape(table)
    first, last = min(numeric, default=0), max(numeric, default=0)

    def is_label(index: int) -> bool:
        name, column = table.names[index], table.sample[index]
        is_index = index == 0 and has_unnamed_index(table)
        if is_index or (usual and _shape(name) != usual) or _LABEL.search(name):
            return True
        # A time step whose cells are mostly spoiled, as `3.5 p`, must be refused and not passed over.
        is_text = index not in numeric and not all(map(cells.is_gap, column))
        return is_text and not (first < index < last or (usual and index))

    return list(filter(is_label, range(len(table.names))))


def _shape(name: str) -> str:
    return re.sub(rf"(?i)\d+|^({'|'.join(MONTHS)})[a-z]*$", "0", name)


def _usual_shape(table: InputTable) -> str | None:
    """Return the shape that most names have, if they go like `2001, 2002` or `V2, V3`."""
    usual, count = Counter(map(_shape, table.names)).most_common(1)[0]
    return usual if table.named and "0" in usual and count > 2 else None


def _refuse_unnamed_labels(table: InputTable, values: list[int]) -> None:
    def numbers(index: int) -> list[float]:
        return [value for cell in table.sample[index] if (value := cells.number(cell, ".")) is not None]

    for end, inner in ((values[0], values[1:4]), (values[-1], values[-4:-1])):
        own, beside = numbers(end), [value for index in inner for value in numbers(index) if value]
        is_whole = len(own) > 1 and any(own) and all(value.is_integer() for value in own)
        if is_whole and 2 * sum(value % 1 > 0 for value in beside) > len(beside):
            raise AttnlakeError(
                f"Column {end + 1} has only whole numbers, unlike its neighbour. If it is an id or a label, "
                f"pass --group {end + 1}. If it is part of each series, pass --group none."
            )


def _flat(lists: pl.Series) -> pl.Series:
    return lists.explode(empty_as_null=False, keep_nulls=False)


def _filled_span(lists: pl.Series) -> np.ndarray:
    """Return (2, row): the place of each list's first value, and the place after its last value."""
    spans = []
    for piece in in_pieces(lists):
        lengths = piece.list.len().fill_null(0).to_numpy().astype(np.int64)
        filled = np.flatnonzero(~_are_gaps(_flat(piece)))
        rows = np.repeat(np.arange(len(piece)), lengths)[filled]
        steps = filled - (np.cumsum(lengths) - lengths)[rows]
        starts, stops = lengths.copy(), np.zeros_like(lengths)
        np.minimum.at(starts, rows, steps)
        np.maximum.at(stops, rows, steps + 1)
        spans.append([starts, stops])
    return np.concatenate(spans, axis=1)


def _are_gaps(flat: pl.Series) -> np.ndarray:
    if flat.dtype != pl.String:
        return flat.cast(pl.Float64).fill_nan(None).is_null().to_numpy()
    digitless = flat.filter(~flat.str.contains(r"\d")).unique()
    return flat.is_in([cell for cell in digitless if cells.is_gap(cell)]).fill_null(True).to_numpy()
