"""Finding the table among the rows of a text file or a sheet: its header, and its first and last row."""

import logging
import re

import numpy as np
import polars as pl

from attnlake.ingest.inputs.cells import is_numeric, is_word, shown
from attnlake.ingest.inputs.tables.number_rows import TOTAL, GridRow, NumberRows
from attnlake.ingest.inputs.tables.table import Indices, InputTable, TableRequest, in_pieces, some_of
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import abridge, counted

_LIKE_A_NAME = r"|[^\W\d][\w.-]*( [\w-]+){0,2}"

log = logging.getLogger("attnlake")


def find_table(grid: pl.Series, lines: Indices, delimiter: str | None, request: TableRequest) -> InputTable:
    """Return the table, and log which rows were left out. Only the rows at its ends are judged one by one."""
    is_filled, is_comment = _filled_rows_and_comments(grid, request)
    unit = "line" if delimiter else "row"
    is_kept = is_filled & ~is_comment

    def rows(places: pl.Series) -> list[GridRow]:
        return [GridRow(at, int(lines[at]), _judged(grid[at].to_list(), request)) for at in places]

    if not len(used := pl.Series(is_kept).arg_true()):
        raise AttnlakeError(f"It holds no {'numbers' if request.of_numbers else 'records'}. Check the file.")
    top = rows(used.head(200))
    if request.of_numbers:
        sample = rows(some_of(used, 999 if len(top[-1].cells) < 100 else 99))
        judge = NumberRows(sample, delimiter, request)
        comments = pl.Series(is_comment[: top[-1].place]).arg_true().tail(2)
        header, start = judge.find_header(top, rows(comments))
        end, width = judge.find_end(rows(used.tail(200))), judge.width
        if judge.has_only_numbers:  # A row of empty cells is then a gap, as is a blank line in a lone column.
            is_kept |= ~is_comment & (grid.list.len() == width).to_numpy()
    else:
        header = _header_of_records(top, request)
        start, end, width = header.place + 1 if header else 0, len(grid), len((header or top[0]).cells)
    del used
    is_kept[:start] = is_kept[end:] = False
    if not is_kept.any():
        raise AttnlakeError("It has a header and no records. Check the file, or pass --no-header.")
    if notes := [line for line in lines[is_filled & ~is_kept].tolist() if not header or line != header.line]:
        log.warning("Left out as titles, comments, totals or notes: %ss %s.", unit, abridge(notes))
    cells, kept, is_kept = grid[start:end], lines[start:end], is_kept[start:end]
    if not is_kept.all():  # Filtering makes a copy.
        cells, kept = cells.filter(is_kept), kept[is_kept]
    if request.series_in_rows:
        width = int(cells.list.len().to_numpy().max())
    else:
        _check_widths(cells, kept, width, request)
    if request.of_numbers and width > 1 and not judge.opens_with_word:
        totals = pl.concat(piece.list.first().str.contains(TOTAL) for piece in in_pieces(cells)).arg_true()
        if len(totals):
            raise AttnlakeError(f"Line {kept[totals[0]]} looks like a total among the data. Delete it.")
    titles = [header.cell(index) if header else "" for index in range(width)]
    if width > 1 and all(title.startswith(" ") for title in titles[1:]):
        cells = cells.list.eval(pl.element().str.strip_prefix(" "))  # A space follows each delimiter.
    names = [str(shown(title.strip()) or index + 1) for index, title in enumerate(titles)]
    return InputTable(names, cells, kept, header is not None, unit, delimiter)


def _check_widths(cells: pl.Series, lines: Indices, width: int, request: TableRequest) -> None:
    """Refuse a row that lacks a cell, or that has a filled cell too many."""
    lengths = cells.list.len().to_numpy()
    is_odd = lengths < width
    is_odd[lengths > width] = _any_filled(cells.filter(lengths > width).list.slice(width))
    if is_odd.any():
        raise AttnlakeError(
            f"Line {lines[is_odd][0]} has {counted(lengths[is_odd][0], 'cell')}, where {width} are expected. "
            "Put a cell that holds the delimiter in quotation marks, or see --delimiter and --skip-rows."
            + (" See also --decimal , and --rows." if request.of_numbers else "")
        )


def _judged(cells: list[str], request: TableRequest) -> list[str]:
    trimmed = (cell.strip() for cell in cells)
    return ["NA" if cell in request.gap_words else cell for cell in trimmed] if request.of_numbers else cells


def _header_of_records(top: list[GridRow], request: TableRequest) -> GridRow | None:
    """Return the last row that has a wanted name and only titles above it, or else the first row."""
    first, asked = top[0], request.options.header
    if asked is False:
        return None
    named = [row for row in top[:20] if request.count_in(row.cells)]
    if headers := [row for row in named if all(each.is_title_over(row) for each in top[: top.index(row)])]:
        return headers[-1]
    columns = ([row.cell(index)[:60] for row in top[1:]] for index in range(len(first.cells)))
    are_names = all(re.fullmatch(_LIKE_A_NAME, cell.strip()[:60]) for cell in first.cells)
    is_over_numbers = any(
        is_word(cell) and is_numeric(below) for cell, below in zip(first.cells, columns, strict=True)
    )
    if asked or (are_names and is_over_numbers and not named):
        return first
    raise AttnlakeError(
        f"Line {first.line} may be names, a title or a record. Pass --header, --skip-rows or --no-header, "
        f"and name the text's field with --column: {abridge((cell[:40] for cell in first.cells), 20)}. "
        "Check the --delimiter too. If each whole line is a text, pass --delimiter none --no-header."
    )


def _filled_rows_and_comments(grid: pl.Series, request: TableRequest) -> tuple[np.ndarray, np.ndarray]:
    """Mark the rows that hold anything, and the comments. Error values and ids such as `#1001` are data."""
    is_plain = pl.concat(each.list.first().str.contains(r"^\s*[^\s#%]") for each in in_pieces(grid))
    is_filled, is_comment = is_plain.fill_null(False).to_numpy(), np.zeros(len(grid), bool)
    others = np.flatnonzero(~is_filled)
    is_filled[others] = _any_filled(grid[others])
    if request.of_numbers:
        firsts = some_of(grid, 500).list.first().drop_nulls().str.strip_chars()
        words = sum(is_word(cell) for cell in firsts if not re.match(r"[#%]\D", cell + " "))
        data = r"#N/A|#[A-Z/]+0?[!?]" + (r"|#\d+" if 2 * words > len(firsts) else "")
        openings = grid[others].list.first().fill_null("")
        is_comment[others] = ~openings.str.contains(rf"^\s*({data}|)\s*$").to_numpy()
    return is_filled, is_comment


def _any_filled(grid: pl.Series) -> np.ndarray:
    is_filled = pl.element().str.contains(r"\S")
    return pl.concat(piece.list.eval(is_filled).list.any() for piece in in_pieces(grid)).to_numpy()
