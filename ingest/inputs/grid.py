"""Finding the table in a text file or a sheet: its delimiter, its header and where it ends."""

import csv
import io
import logging
import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from attnlake.ingest.inputs.cells import Cell, is_gap, is_number, is_numeric
from attnlake.ingest.inputs.files import SEPARATOR_LINE
from attnlake.store.errors import AttnlakeError, abridge

log = logging.getLogger("attnlake")

_DELIMITERS = ("\t", ";", "|", ",", " ")
_SUMMARY = re.compile(r"\s*(grand |sub ?)?(totals?|sum|summe|gesamt|mean|average|avg)\b", re.IGNORECASE)
_ERROR_VALUE = r"#[A-Z/]+[!?0]*"
_DATUM = re.compile(rf"\s*([-+]?\.?\d\S*( [\d:]+)?|{_ERROR_VALUE})\s*")
_AMOUNT = re.compile(r"(^|\s)[-+]?\d[\d.,]*($|\s)")


class GridRow(NamedTuple):
    line: int
    cells: list[Cell]


@dataclass(frozen=True)
class Grid:
    names: list[str]
    columns: list[list[Cell]]
    rows: list[int]
    """Each row's number as the user would look it up: its line in a text file."""
    named: bool = True
    delimiter: str | None = None


def split(text: str, skip: int, decimal: str | None) -> tuple[list[GridRow], str | None]:
    """A text's rows, and the delimiter that splits most of them alike."""
    lines = text.rstrip("\n").split("\n")
    declared = SEPARATOR_LINE.fullmatch(lines[0])
    skip = max(skip, bool(declared))
    sample = [
        line for line in lines[skip : skip + 500] if re.search(r"\d", line) and not line.startswith("#")
    ]

    def splits(delimiter: str) -> bool:
        rows = _rows(sample, delimiter, 0, strict=False)
        cells = [cell for row in rows for cell in row.cells]
        return 2 * sum(len(row.cells) > 1 for row in rows) > len(rows) and any(map(is_number, cells))

    candidates = [mark for mark in _DELIMITERS if splits(mark)]
    if "," in candidates and (decimal == "," or _commas_are_in_numbers(sample, candidates)):
        candidates.remove(",")
    delimiter = declared[1] if declared else next(iter(candidates), None)
    padded = any(re.search(r"(?<!\S)0\d\d(?![\d/-])", line) for line in sample)
    if delimiter == " " and padded and all(is_number(line.strip(' "')) for line in sample[1:-1]):
        delimiter = None  # One number a line, its thousands set off by spaces, as `1 050`.
    return _rows(lines[skip:], delimiter, skip, strict=True), delimiter


def _commas_are_in_numbers(sample: list[str], candidates: list[str]) -> bool:
    """As in `1,5 2,5`, where splitting at commas would make a cell of `5 2`."""
    return " " in candidates and 2 * sum(
        bool(re.search(r"\d +-?\d+,\d+( |$)", line)) for line in sample
    ) > len(sample)


def _rows(lines: list[str], delimiter: str | None, skipped: int, strict: bool) -> list[GridRow]:
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    text = io.StringIO("\n".join(line if line.strip() else "" for line in lines), newline="")
    reader = csv.reader(text, delimiter=delimiter or "\x1f", skipinitialspace=True)
    rows = []
    try:
        for cells in reader:
            if strict and any(cell.count("\n") > 5 for cell in cells):
                raise csv.Error("a quotation mark is never closed")
            cells = (
                ["NA"] if cells == [""] else cells
            )  # How CSV writers put a missing value in a lone column.
            rows.append(GridRow(reader.line_num + skipped, [cell.strip() for cell in cells]))
    except csv.Error as error:
        line = (rows[-1].line if rows else skipped) + 1
        raise AttnlakeError(f"Line {line} cannot be split into cells: {error}. Mend that line.") from error
    return rows


def find_table(rows: list[GridRow], header: bool | None, delimiter: str | None = None) -> Grid:
    """The header and the data among a grid's rows. Whatever is left out is logged."""
    comments = [row for row in rows if _is_comment(row)]
    rows = [row for row in rows if not _is_comment(row)]
    with_numbers = [row for row in rows if any(map(is_number, row.cells))]
    if not with_numbers:
        raise AttnlakeError("It holds no numbers. Give a table with a column of them.")
    width = Counter(len(row.cells) for row in with_numbers[-2000:]).most_common(1)[0][0]
    padded = [GridRow(row.line, row.cells + [None] * (width - len(row.cells))) for row in rows]
    numeric = [
        i for i in range(width) if is_numeric([row.cells[i] for row in with_numbers if i < len(row.cells)])
    ]
    if not numeric:
        raise AttnlakeError("None of its columns is mostly numbers. Check its delimiter and its cells.")
    title, start, end = _bounds(padded, numeric, header)
    blank = [row for row in padded[start:end] if _is_blank(row)]
    body = [row for row in padded[start:end] if not _is_blank(row)]
    names = _names(padded[title].cells if title is not None else [], width)
    _check_widths(body, rows, width, padded[title] if title is not None else None)
    left_out = comments + [row for row in padded[:start] + padded[end:] if not _is_blank(row)]
    if lines := sorted(row.line for row in left_out if title is None or row is not padded[title]):
        log.warning("Left out as titles, comments, totals or notes: lines %s.", abridge(lines))
    if blank:
        log.warning(
            "Left out as blank: lines %s. Write NA for a missing value.", abridge(row.line for row in blank)
        )
    columns = [[row.cells[index] for row in body] for index in range(width)]
    return Grid(names, columns, [row.line for row in body], title is not None, delimiter)


def _bounds(rows: list[GridRow], numeric: list[int], header: bool | None) -> tuple[int | None, int, int]:
    """The index of the header, of the first row of data, and of the row after the last."""
    filled = [index for index, row in enumerate(rows) if not _is_blank(row)]
    numbered = [rows[i] for i in filled if any(is_number(rows[i].cells[column]) for column in numeric)]
    # Where rows open with dates or numbers, one that opens with a word is not of the table.
    dated = 2 * sum(not _is_word(row.cells[0]) for row in numbered) >= len(numbered)
    data = [index for index in filled if _is_data(rows[index], numeric, dated)]
    if not data:
        raise AttnlakeError("It has no rows of data. Give a table with a column of numbers.")
    start, end = data[0], data[-1] + 1
    inside = [rows[index] for index in filled if start < index < end]
    totals = [row for row in inside if _is_total(row)]
    if 0 < len(totals) < 3 or (totals and dated):
        raise AttnlakeError(f"Line {totals[0].line} looks like a total inside the table. Remove it.")
    if header is not None:
        return (filled[0], filled[0] + 1, end) if header else (None, start, end)
    named = [i for i in filled if i < start and any(rows[i].cells[c] not in ("", None) for c in numeric)]
    if len(named) > 1 and len(rows[start].cells) == 1 and _AMOUNT.search(str(rows[named[-1]].cells[0])):
        named.pop()  # As "about 20": more likely a spoiled first value than a name under a title.
    if named:
        return named[-1], named[-1] + 1, end
    if _may_be_numbered_header(rows[start], inside):
        raise AttnlakeError(
            f"Line {rows[start].line} counts from 0, so it may be column names or data. "
            "Pass --header or --no-header."
        )
    return None, start, end


def _is_data(row: GridRow, numeric: list[int], dated: bool) -> bool:
    """Gaps and typing slips must count as data, to be refused rather than dropped as titles or notes."""
    values, filled = [row.cells[index] for index in numeric], [c for c in row.cells if c not in ("", None)]
    if _is_total(row) or (dated and _is_word(row.cells[0])):
        return False
    if any(map(_is_word, values)):
        return any(map(is_number, values)) or (len(filled) > 1 and not _is_word(filled[0]))
    return any(cell not in ("", None) for cell in values) or len(filled) > 1 or not _is_word(filled[0])


def _is_word(cell: Cell) -> bool:
    return isinstance(cell, str) and not (is_gap(cell) or is_number(cell) or _DATUM.fullmatch(cell))


def _is_total(row: GridRow) -> bool:
    return bool(_SUMMARY.match(str(next(cell for cell in row.cells if cell not in ("", None)))))


def _may_be_numbered_header(first: GridRow, rest: list[GridRow]) -> bool:
    """As the `0,1,2` that a data frame writes for columns without names."""
    cells = [cell for cell in first.cells if cell not in ("", None)]
    if cells not in ([str(index) for index in range(len(cells))], list(range(len(cells)))):
        return False
    fractional = isinstance(cells[0], str) and all("." in str(row.cells[-1]) for row in rest[:20])
    return len(cells) > 2 or len(cells) < len(first.cells) or fractional


def _check_widths(body: list[GridRow], unpadded: list[GridRow], width: int, title: GridRow | None) -> None:
    lengths = {row.line: len(row.cells) for row in unpadded}
    for row in [*body, *([title] if title else [])]:
        short = lengths[row.line] < width and not _is_blank(row)
        if short or any(cell not in ("", None) for cell in row.cells[width:]):
            raise AttnlakeError(
                f"Line {row.line} has {lengths[row.line]} cells where most have {width}. Mend that line, "
                "pass over it with --skip-rows, or pass --decimal , if the commas are decimal marks."
            )


def _names(cells: list[Cell], width: int) -> list[str]:
    labels = [f"{cell:g}" if isinstance(cell, float) else cell for cell in cells] + [None] * width
    return [labels[index] or str(index + 1) for index in range(width)]


def _is_blank(row: GridRow) -> bool:
    return all(cell in ("", None) for cell in row.cells)


def _is_comment(row: GridRow) -> bool:
    """A line that opens with `#`, unless that is a spreadsheet's error value, as `#N/A`."""
    first = row.cells[0] if row.cells else None
    return isinstance(first, str) and bool(re.match(rf"(?!{_ERROR_VALUE}$)#", first))
