"""Splitting a text file of records into cells that are kept exactly, commas and line breaks included."""

import csv
import io
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from attnlake.ingest.files import LARGEST_FILE, SEPARATOR_LINE
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import abridge

TITLE_ROWS = 20
"""The most that may stand above a header."""


DELIMITERS = ("\t", ";", "|", ",")
NO_DELIMITER = "\x1f"
"""In place of one, for a single column."""

log = logging.getLogger("attnlake")


class Row(NamedTuple):
    number: int
    """As the user would look it up: the line on which it starts."""
    cells: Sequence[Any]

    @property
    def filled(self) -> int:
        return sum(cell is not None and bool(str(cell).strip()) for cell in self.cells)


@dataclass(frozen=True)
class Split:
    rows: list[Row]
    delimiter: str


def has_header(text: str, skip: int, is_header: Callable[[Sequence[str]], bool]) -> bool:
    """In its very first line. A comma that a space follows is a sentence's."""
    first = next((line for line in text.split("\n")[skip:] if line.strip()), "")
    return any(is_header(_cells(first, mark)) for mark in DELIMITERS if f"{mark} " not in first)


def split(text: str, skip: int, is_header: Callable[[Sequence[str]], bool]) -> Split:
    """At the delimiter that makes a header of one of the first lines, or else the most of the first."""
    lines = text.split("\n")
    declared = SEPARATOR_LINE.fullmatch(lines[0])
    skip = max(skip, bool(declared))
    top = [line for line in lines[skip : skip + TITLE_ROWS] if line.strip()] or [""]
    choices = [declared[1]] if declared else DELIMITERS
    tried = [(line, mark) for line in top for mark in choices]
    headers = [pair for pair in tried if is_header(_cells(*pair))]
    if not headers and '"' in text and is_header(_cells(top[0], " ")):
        headers = [(top[0], " ")]  # A sentence holds spaces, so such a table has quotes.
    line, delimiter = max(headers or tried[: len(choices)], key=lambda pair: min(2, len(_cells(*pair))))
    if len(_cells(line, delimiter)) < 2:
        delimiter = NO_DELIMITER
    body = "\n".join(lines[skip:])
    padded = delimiter == " " or line.count(f"{delimiter} ") == len(_cells(line, delimiter)) - 1 > 0
    try:
        rows = _rows(body, skip, delimiter=delimiter, skipinitialspace=padded)
    except AttnlakeError:
        if delimiter not in ("\t", NO_DELIMITER):
            raise
    else:
        if delimiter == "\t":
            _refuse_swallowed_rows(rows)
        return Split(rows, delimiter)
    log.warning("Its quotation marks do not enclose whole cells, so they were all read as part of the text.")
    return Split(_rows(body, skip, delimiter=delimiter, quoting=csv.QUOTE_NONE), delimiter)


def _cells(line: str, delimiter: str) -> list[str]:
    csv.field_size_limit(LARGEST_FILE)
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _rows(text: str, skipped: int, **dialect: Any) -> list[Row]:
    # Strict, or `"Hi," she said` would lose its quotation marks without a word.
    reader = csv.reader(io.StringIO(text, newline=""), strict=True, **dialect)
    rows, line = [], skipped + 1
    try:
        for cells in reader:
            rows.append(Row(line, cells))
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise AttnlakeError(
            f"The cell that opens with a quotation mark in line {line} does not end with one. Put the whole "
            'cell in quotation marks, and double those inside it: """Hi,"" she said."'
        ) from error
    return rows


def _refuse_swallowed_rows(rows: list[Row]) -> None:
    """Many programs write tabs with no quoting, so a quotation mark there may be a text's own."""

    def reads_as_records(row: Row) -> bool:
        lines = "\t".join(row.cells).split("\n")
        return len(lines) > 1 and all(line.count("\t") == len(row.cells) - 1 > 0 for line in lines)

    if odd := [row.number for row in rows if reads_as_records(row)]:
        raise AttnlakeError(
            f"Quotation marks join several lines, with their tabs, into one cell at lines {abridge(odd)}. "
            "Those may be records of their own, so save the table as CSV or JSON Lines."
        )
