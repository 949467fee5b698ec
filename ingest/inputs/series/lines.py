"""Splitting the lines of a text file into cells. A sample of them decides how, and Polars does the rest."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from attnlake.ingest import files
from attnlake.ingest.inputs.cells import is_id, is_number
from attnlake.ingest.inputs.delimited import DELIMITERS, NO_DELIMITER
from attnlake.ingest.inputs.series.table import Indices, in_pieces, some_of
from attnlake.store.errors import AttnlakeError

_MARKED = r'^\s*"?[#%]'
_ERROR_VALUE = r'^\s*"?#[A-Z/]+[!?0]*"?\s*($|[\t;|,])'
"""A spreadsheet's, as `#N/A`."""
_INSIDE_QUOTES = '(?:[^"]|"")*'
_MOST_LINES_IN_CELL = 6


@dataclass(frozen=True)
class Grid:
    """All the rows of a text file or a sheet, before the table is found among them."""

    cells: pl.Series
    """A list of text for each row."""
    lines: Indices
    comments: dict[int, list[str]]
    """The cells of each, under its line."""
    delimiter: str | None = None


def read_lines(path: Path) -> pl.Series:
    data = files.read_text(path).encode()
    return pl.read_lines(data).to_series() if data else pl.Series(dtype=pl.String)


def split(lines: pl.Series, skip: int, decimal: str | None) -> Grid:
    declared = files.SEPARATOR_LINE.fullmatch(lines[0]) if len(lines) else None
    skip = max(skip, bool(declared))
    numbers: Indices = np.arange(skip + 1, len(lines) + 1, dtype=np.int32)
    lines = lines[skip:]
    is_comment = _comments(lines, decimal)
    comments = lines.filter(is_comment)
    comment_numbers = numbers[is_comment.to_numpy()].tolist()
    if len(comments):
        lines, numbers = lines.filter(~is_comment), numbers[~is_comment.to_numpy()]
    delimiter = declared[1] if declared else _delimiter(_sample(lines), decimal)
    lines, numbers = _whole_records(lines, numbers, delimiter or NO_DELIMITER)
    bare = _cells(
        comments.str.replace(r"^\s*(#+|%+\s)\s*" if delimiter == " " else r"^\s*#+\s*", ""), delimiter
    )
    return Grid(
        _cells(lines, delimiter), numbers, dict(zip(comment_numbers, bare.to_list(), strict=True)), delimiter
    )


def _sample(lines: pl.Series) -> pl.Series:
    """Lines that have digits. Long ones are cut."""
    sample = some_of(lines, 500).str.slice(0, 2000)
    return sample.filter(sample.str.contains(r"\d"))


def _comments(lines: pl.Series, decimal: str | None) -> pl.Series:
    """The lines that open with `#` or `%`, unless that is part of an id, as in `#1001`."""
    marked = lines.str.contains(_MARKED) & ~lines.str.contains(_ERROR_VALUE)
    tight = marked & lines.str.contains(r'^"?#\w')
    if not tight.any():
        return marked
    sample = _sample(lines.filter(tight | ~marked))
    rows = [
        row for row in _cells(sample, _delimiter(sample, decimal)).to_list() if any(map(is_number, row[1:]))
    ]
    others = [row[0] for row in rows[1:] if not row[0].startswith("#")]
    if rows and not others and len(rows) > len(sample) / 2:
        return marked & ~tight
    # Among dates or numbers, it is a row that someone has commented out.
    if any(is_id(cell) or cell[:1].isalpha() for cell in others):
        return marked & ~lines.str.contains(r'^"?#\d+"?[\t;|, ]')
    return marked


def _delimiter(sample: pl.Series, decimal: str | None) -> str | None:
    """The first that splits most of the lines, and leaves a number."""

    def splits(delimiter: str) -> bool:
        rows = _cells(sample, delimiter).to_list()
        is_most = 2 * sum(len(row) > 1 for row in rows) > len(rows)
        return is_most and any(is_number(cell) for row in rows for cell in row)

    candidates = [mark for mark in (*DELIMITERS, " ") if splits(mark)]
    # As in `1,5 2,5`, where splitting at commas would make a cell of `5 2`.
    is_in_numbers = " " in candidates and 2 * sample.str.contains(r"\d +-?\d+,\d+( |$)").sum() > len(sample)
    if "," in candidates and (decimal == "," or is_in_numbers):
        candidates.remove(",")
    delimiter = next(iter(candidates), None)
    is_padded = any(re.search(r"(?<!\S)0\d\d(?![\d/-])", line) for line in sample)
    if delimiter == " " and is_padded and all(is_number(line.strip(' "')) for line in sample[1:-1]):
        return None  # One number a line, its thousands set off by spaces, as `1 050`.
    return delimiter


def _cell_pattern(delimiter: str) -> str:
    """A cell and its delimiter. A quotation mark counts only at a cell's start, as in 12" pipe."""
    mark = rf"\x{ord(delimiter):02x}" if delimiter.isascii() else delimiter
    return rf'(?: *"{_INSIDE_QUOTES}"(?:[^"{mark}][^{mark}]*)?| *(?:[^" {mark}][^{mark}]*)?){mark}'


def _whole_records(lines: pl.Series, numbers: Indices, delimiter: str) -> tuple[pl.Series, Indices]:
    """With the lines joined that a quoted cell runs over."""
    ends_inside = rf'^(?:{_cell_pattern(delimiter)})* *"{_INSIDE_QUOTES}$'
    starts = lines.str.contains(ends_inside).arg_true()
    if starts.is_empty():
        return lines, numbers
    joined, is_kept = {}, np.ones(len(lines), bool)
    for start in starts:
        if is_kept[start]:
            text, *rest = lines[start : start + _MOST_LINES_IN_CELL].to_list()
            for count, line in enumerate(rest, 1):
                text, is_kept[start + count] = f"{text} {line}", False
                if text.count('"') % 2 == 0:
                    joined[start] = text
                    break
            else:
                raise AttnlakeError(
                    f"Line {numbers[start]} cannot be split into cells: a quotation mark is never closed. "
                    "Mend that line."
                )
    return lines.scatter(list(joined), list(joined.values())).filter(is_kept), numbers[is_kept]


def _cells(lines: pl.Series, delimiter: str | None) -> pl.Series:
    return pl.concat(_split(piece, delimiter or NO_DELIMITER) for piece in in_pieces(lines))


def _split(lines: pl.Series, delimiter: str) -> pl.Series:
    if delimiter == " ":
        lines = lines.str.strip_chars().str.replace_all(r"[ \t]{2,}|\t", " ")
    cell = pl.element()
    if not lines.str.contains('"', literal=True).any():
        return lines.str.split(delimiter).list.eval(cell.str.strip_chars())
    text = cell.str.strip_suffix(delimiter).str.strip_chars()
    inside = text.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"', literal=True)
    # An empty cell in quotes is how CSV writers put a missing value in a lone column.
    lines = lines.set(lines == '""', "NA")
    unquoted = pl.when(text.str.starts_with('"')).then(inside.str.strip_chars()).otherwise(text)
    return (lines + delimiter).str.extract_all(_cell_pattern(delimiter)).list.eval(unquoted)
