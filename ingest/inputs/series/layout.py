"""Finding the table among a grid's rows. Only the rows above and below it are looked at one by one."""

import logging
import re
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

from attnlake.ingest.inputs.cells import is_gap, is_id, is_number, is_numeric
from attnlake.ingest.inputs.series import header
from attnlake.ingest.inputs.series.header import CellRow, is_word
from attnlake.ingest.inputs.series.lines import Grid
from attnlake.ingest.inputs.series.table import Indices, SeriesTable, in_pieces, places_of, spread
from attnlake.ingest.inputs.series.totals import without_totals
from attnlake.ingest.study.options import SeriesOptions
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import abridge

_JUDGED_COLUMNS = 100
_MOST_TITLES = 50
_AMOUNT = re.compile(r"(^|\s)[-+]?\d[\d.,]*($|\s)")

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class _Shape:
    """What most rows are like."""

    width: int
    numeric: list[int]
    is_dated: bool
    """Rows open with dates or numbers, so one that opens with a word is not of the table."""

    def is_data(self, row: CellRow) -> bool:
        """Gaps and typing slips must count as data, to be refused rather than dropped as titles or notes."""
        values, filled = [row.cell(index) for index in self.numeric], [cell for cell in row.cells if cell]
        if self.is_dated and is_word(row.cells[0]):
            return False
        if any(map(is_word, values)):
            return any(map(is_number, values)) or (len(filled) > 1 and not is_word(filled[0]))
        if len(values) > 2 and not any(is_number(cell) or is_gap(cell) for cell in values):
            return False  # Dates across the top.
        return any(values) or not is_word(filled[0]) or (len(filled) > 1 and len(row.cells) >= self.width)

    def is_clean(self, row: CellRow) -> bool:
        values = [row.cell(index) for index in self.numeric]
        return self.is_data(row) and any(map(is_number, values)) and not any(map(is_word, values))

    def is_spoiled(self, row: CellRow, above: CellRow) -> bool:
        """A first row that lacks its number, as `Jan,` or `about 20`, under what must be the header."""
        if self.width == 1:
            return bool(_AMOUNT.search(row.cells[0])) and row.line == above.line + 1
        is_empty = not any(row.cell(index) for index in self.numeric)
        has_date = any(re.match(r"\d{4}-\d\d", cell) for cell in row.cells)
        is_whole = len(row.cells) == self.width and above.filled > 1
        return is_whole and (has_date or is_empty) and not self.is_dated


class _Rows:
    """A grid's rows that are not blank, made one at a time."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self.is_filled = _any_filled(grid.cells)
        self.places: range | Indices = range(len(grid.lines))
        self.lines = grid.lines
        if not self.is_filled.all():
            self.places, self.lines = places_of(self.is_filled), grid.lines[self.is_filled]

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int) -> CellRow:
        return CellRow(int(self.lines[index]), self._grid.cells[int(self.places[index])].to_list())


def find_table(grid: Grid, options: SeriesOptions) -> SeriesTable:
    """Whatever is left out is logged."""
    rows = _Rows(grid)
    sample = _sample(rows)
    shape = _shape(sample, options)
    start = _start(rows, shape, sample)
    end = next(end for end in range(len(rows), 0, -1) if shape.is_data(rows[end - 1]))
    width = shape.width
    if options.rows:
        width = int(grid.cells.list.len().to_numpy()[rows.places[start:end]].max())
    top = header.Top([rows[index] for index in range(start)], rows[start], grid, shape.numeric, width)
    found = header.read(top, [row for row in sample if row.line > top.first.line], options)
    start = bisect_left(rows.lines, found.first_line)  # NumPy would first copy the lines to int64.
    if start >= end:
        raise AttnlakeError("It has a header and no rows of data. Check the file, or pass --no-header.")
    span = slice(int(rows.places[start]), int(rows.places[end - 1]) + 1)
    blank = grid.lines[span][~rows.is_filled[span]].tolist()
    body = grid.cells[span].filter(rows.is_filled[span]) if blank else grid.cells[span]
    table = SeriesTable(found.names, body, rows.lines[start:end], bool(found.lines), grid.delimiter)
    table, totals = without_totals(table, shape.is_dated, options)
    if not options.rows:
        _check_widths(table)
    left_out = {*grid.comments, *rows.lines[:start].tolist(), *rows.lines[end:].tolist(), *totals}
    if lines := sorted(left_out - {*found.lines}):
        log.warning("Left out as titles, comments, totals or notes: lines %s.", abridge(lines))
    if blank:
        log.warning("Left out as blank: lines %s. Write NA for a missing value.", abridge(blank))
    return table


def _start(rows: _Rows, shape: _Shape, sample: list[CellRow]) -> int:
    """A row with words among its numbers is data, unless a header comes between it and the clean rows."""
    first = next(
        (index for index in range(_preamble(rows, shape), len(rows)) if shape.is_data(rows[index])), None
    )
    if first is None:
        raise AttnlakeError("It has no rows of data. Give a table with a column of numbers.")
    start = first
    for index in range(first, min(first + _MOST_TITLES, len(rows))):
        if header.holds_years(rows[index], shape.numeric, sample):
            return index
        if shape.is_clean(rows[index]):
            start = index
            break
    while start > first and shape.is_data(rows[start - 1]):
        start -= 1
    while start > 1 and shape.is_spoiled(rows[start - 1], rows[start - 2]):
        start -= 1
    return start


def _preamble(rows: _Rows, shape: _Shape) -> int:
    """How many rows like `Updated:,2024` a blank line sets off from the table."""
    count = 1 + int(np.argmax(np.diff(rows.lines[:_MOST_TITLES], append=0) != 1))
    block = [rows[index] for index in range(count)]
    if 2 * count >= len(rows) or not all(is_word(row.cells[0]) for row in block):
        return 0
    has_header = not shape.is_data(block[0]) and block[0].filled > 1
    is_above_header = not shape.is_data(rows[count]) and rows[count].filled > 1
    return count if not has_header and (is_above_header or all(":" in row.cells[0] for row in block)) else 0


def _any_filled(cells: pl.Series) -> np.ndarray:
    return pl.concat(piece.list.eval(pl.element() != "").list.any() for piece in in_pieces(cells)).to_numpy()


def _sample(rows: _Rows) -> list[CellRow]:
    """Rows with numbers, from all over the grid."""
    sample = [rows[index] for index in spread(len(rows), 500)]
    if with_numbers := [row for row in sample if any(map(is_number, row.cells))]:
        return with_numbers
    raise AttnlakeError("It holds no numbers. Give a table with a column of them.")


def _shape(sample: list[CellRow], options: SeriesOptions) -> _Shape:
    width = Counter(len(row.cells) for row in reversed(sample)).most_common(1)[0][0]
    numeric: list[int] = []
    for index in range(width):
        if len(numeric) < _JUDGED_COLUMNS and is_numeric([row.cell(index) for row in sample]):
            numeric.append(index)
    if not numeric:
        raise AttnlakeError("None of its columns is mostly numbers. Check its delimiter and its cells.")
    firsts = [
        row.cells[0]
        for row in sample
        if row.cells[0] and any(is_number(row.cell(index)) for index in numeric)
    ]
    has_words = any(map(is_word, firsts))
    has_ids = any(map(is_id, firsts)) or (has_words and bool(options.group or options.rows))
    if has_ids and numeric[0] == 0 and len(numeric) > 1:
        return _Shape(width, numeric[1:], is_dated=False)
    return _Shape(width, numeric, is_dated=2 * sum(map(is_word, firsts)) <= len(firsts))


def _check_widths(table: SeriesTable) -> None:
    assert isinstance(table.cells, pl.Series)
    width, lengths = len(table.names), table.cells.list.len()
    is_long = lengths > width
    long = is_long.arg_true().filter(_any_filled(table.cells.filter(is_long).list.slice(width)))
    odd = [*(lengths < width).arg_true()[:1], *long[:1]]
    if odd:
        raise header.wrong_width(int(table.rows[min(odd)]), int(lengths[min(odd)]), width)
