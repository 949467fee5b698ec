"""Which of the rows at the top of a table gives its columns' names."""

import itertools
import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from attnlake.ingest.inputs.cells import is_gap, is_number, number
from attnlake.ingest.inputs.columns import matches
from attnlake.ingest.inputs.series.lines import Grid
from attnlake.ingest.inputs.series.table import shown
from attnlake.ingest.study.option import listed
from attnlake.ingest.study.options import SeriesOptions
from attnlake.store.errors import AttnlakeError

YEARS = range(1700, 2200)

_DATUM = re.compile(r"\s*([-+]?\.?\d\S*( [\d:]+)?|#[A-Z/]+[!?0]*)\s*")


class CellRow(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, index: int) -> str:
        return self.cells[index] if index < len(self.cells) else ""

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


@dataclass(frozen=True)
class Top:
    above: list[CellRow]
    first: CellRow
    """The first row that looks like data."""
    grid: Grid
    numeric: list[int]
    width: int

    def could_name(self, row: CellRow) -> bool:
        fits = len(row.cells) >= self.width and not any(row.cells[self.width :])
        is_title = self.width > 1 and not any(row.cells[1:])
        return fits and not is_title and any(row.cell(index) for index in self.numeric)


class Header(NamedTuple):
    names: list[str]
    lines: list[int]
    """Where the names are from. Empty if it has none."""
    first_line: int
    """Of the data."""


def is_word(cell: str) -> bool:
    return not (is_gap(cell) or is_number(cell) or _DATUM.fullmatch(cell))


def wrong_width(line: int, cells: int, width: int) -> AttnlakeError:
    return AttnlakeError(
        f"Line {line} has {cells} cells where most have {width}. Mend that line, pass over it with "
        "--skip-rows, or pass --decimal , if the commas are decimal marks. If each line is a series, pass "
        "--rows."
    )


def read(top: Top, rest: list[CellRow], options: SeriesOptions) -> Header:
    """`rest` has some of the rows below the first."""
    unnamed = Header(_names([], top.width), [], top.first.line)
    if options.header is False:
        return unnamed
    rows, is_sure = _header_rows(top), holds_years(top.first, top.numeric, rest)
    if rows and not (is_sure and len(top.numeric) > 3):
        return _from_rows(rows, top, options)
    if row := _header_of_r(top, rest):
        return Header(_names(["", *row.cells], top.width), [row.line], top.first.line)
    is_doubtful = not is_sure and _may_be_header(top, rest)
    comment = _commented_header(top, options)
    if is_sure or (options.header and (is_doubtful or not comment)):
        return Header(_names(top.first.cells, top.width), [top.first.line], top.first.line + 1)
    if comment:
        return Header(_names(comment.cells, top.width), [comment.line], top.first.line)
    if is_doubtful:
        raise AttnlakeError(
            f"Line {top.first.line} is unlike the rest, so it may be column names or data. "
            "Pass --header or --no-header."
        )
    last = top.above[-1] if top.above else None
    if last and last.line == top.first.line - 1 and last.filled > 1 and top.grid.delimiter != " ":
        if options.rows:
            return Header(_names(last.cells, top.width), [last.line], top.first.line)
        raise wrong_width(last.line, len(last.cells), top.width)
    return unnamed


def _header_rows(top: Top) -> list[CellRow]:
    """The last that could name the columns, and those that stand directly above it."""
    rows = [row for row in top.above if top.could_name(row)]
    last = len(rows) - 1
    return [row for place, row in enumerate(rows) if rows[last].line - row.line == last - place]


def _from_rows(rows: list[CellRow], top: Top, options: SeriesOptions) -> Header:
    """Of names, units, tickers and the like, the row that has what the user asks for, or else the first."""
    first_line = top.first.line
    if numbered := [row for row in rows[1:] if _is_like_data(row, top) and not _is_like_data(rows[0], top)]:
        if options.header is None:
            raise AttnlakeError(
                f"Line {numbered[0].line} may be data or a further row of the header. Pass --header if it is "
                f"data, or else --skip-rows {numbered[-1].line}, and give its columns by number."
            )
        rows, first_line = [row for row in rows if row.line < numbered[0].line], numbered[0].line

    def merit(row: CellRow) -> tuple[int, bool, int]:
        names = _names(row.cells, top.width)
        return _asked_for(names, options), len({*names}) == len(names), row.filled

    together = [" ".join(filter(None, (row.cell(index) for row in rows))) for index in range(top.width)]
    # In a lone column, the row above the name is a title.
    best = max([*rows, CellRow(rows[0].line, together)] if top.width > 1 else rows[::-1], key=merit)
    names = _names(best.cells, top.width)
    for row in top.above:
        if row.line > rows[-1].line and len(row.cells) == top.width > row.filled == 1 and row.cells[0]:
            names[0] = row.cells[0]  # Where pandas writes the name of the index.
    return Header(names, [best.line], first_line)


def _is_like_data(row: CellRow, top: Top) -> bool:
    """As `north,5` above `101,7`."""
    return top.numeric[0] == 0 < top.numeric[-1] and all(
        is_number(row.cell(index)) for index in top.numeric[1:]
    )


def _asked_for(names: list[str], options: SeriesOptions) -> int:
    """How many of the columns that the user names are among these."""
    asked = [str(name) for name in (*listed(options.column or ()), options.group or "")]
    wanted = {part for name in asked for part in (name, *name.split(",")) if part}
    return sum(len(matches(names, name)) == 1 for name in wanted)


def _header_of_r(top: Top, rest: list[CellRow]) -> CellRow | None:
    """R's `write.table` numbers the rows, and gives that column no name."""
    if not (top.above and rest) or top.grid.delimiter == "," or top.first.cells[0] != "1":
        return None
    row, last = top.above[-1], rest[-1]
    is_counted = last.cells[0] == str(last.line - row.line)
    return row if is_counted and len(row.cells) == top.width - 1 else None


def _commented_header(top: Top, options: SeriesOptions) -> CellRow | None:
    """As `numpy.savetxt` writes one. A row of units may follow it."""
    lines = [line for line, cells in top.grid.comments.items() if line < top.first.line and any(cells)]
    last = (CellRow(line, [cell.rstrip(",") for cell in top.grid.comments[line]]) for line in lines[:-3:-1])
    rows = itertools.takewhile(lambda row: top.could_name(row) and not any(map(is_number, row.cells)), last)
    return max(rows, key=lambda row: _asked_for(row.cells, options), default=None)


def _whole_numbers(row: CellRow, numeric: list[int]) -> list[int]:
    """If that is all that it has where the others have numbers."""
    cells = [cell for cell in map(row.cell, numeric) if cell]
    return [int(cell) for cell in cells] if all(re.fullmatch(r"[0-9]{1,18}", cell) for cell in cells) else []


def holds_years(row: CellRow, numeric: list[int], rest: list[CellRow]) -> bool:
    """One after another, over columns that hold none."""
    numeric = [index for index in numeric if not is_word(row.cell(index))]  # As `id`, `lat` or `total`.
    years = _whole_numbers(row, numeric)
    steps = {later - earlier for earlier, later in itertools.pairwise(years)}
    if not (all(year in YEARS for year in years) and steps in ({1}, {-1})):
        return False
    below = [each.cell(index) for each in rest if each.line > row.line for index in numeric]
    has_years = 2 * sum(cell.isdecimal() and int(cell) in YEARS for cell in below) > len(below)
    return not has_years and (len(years) > 3 or is_word(row.cells[0]))


def _may_be_header(top: Top, rest: list[CellRow]) -> bool:
    """Whole numbers that count the columns, as a data frame's do, or that lie far from theirs, as ids do."""
    first = _whole_numbers(top.first, top.numeric)
    if not first or len({*first}) < len(first) or not rest:
        return False
    has_fractions = all(re.search(r"[.,]|e-", row.cell(top.numeric[-1])) for row in rest[:20])
    if first == list(range(len(first))) and top.first.filled == len(first):
        return len(first) > 2 or not top.first.cells[0] or has_fractions
    is_counting = len(first) > 2 and first == list(range(first[0], first[0] + len(first)))
    has_corner = len(first) > 3 and first[0] < 2 and is_word(top.first.cells[0])
    if is_counting and (has_fractions or has_corner):
        return True
    if len(first) == 1 and first[0] not in YEARS:
        return False
    return all(_is_far(top.first.cell(index), [row.cell(index) for row in rest]) for index in top.numeric)


def _is_far(cell: str, others: list[str]) -> bool:
    values = np.array([number(each, ".") or number(each, ",") or 0 for each in others if is_number(each)])
    values = values[np.isfinite(values)]
    return not cell or (
        len(values) > 2 and int(cell) - values.max() > max(np.ptp(values), abs(values.max()) / 2)
    )


def _names(cells: list[str], width: int) -> list[str]:
    return [shown(CellRow(0, cells).cell(index)) or str(index + 1) for index in range(width)]
