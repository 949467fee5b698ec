"""Reading the sheets of an xlsx workbook.

A workbook stores only the cells that are in use, and each text only once. So a tiny file can stand for a
table that no memory holds, and one stray cell far from the others is enough to make it so.
"""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from attnlake.ingest.files import LARGEST_FILE, plain, read_archive
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import format_bytes

_ROW_BYTES, _CELL_BYTES = 64, 8
_SMALL_TABLE = 10**6
"""A table of up to this many cells is read however empty it is."""
_CELLS_FOR_EACH_VALUE = 100
"""A larger table may have this many cells for each cell that holds a value."""


class Sheet(NamedTuple):
    title: str
    rows: list[tuple[Any, ...]]
    """They end at the last row that holds a value, and each ends at its last value."""

    def check_not_too_sparse(self, width: int) -> None:
        """Refuse the sheet if its rows, padded to `width` cells, would make a vast and nearly empty table."""
        values = sum(len(row) - row.count(None) for row in self.rows)
        most = min(max(_SMALL_TABLE, _CELLS_FOR_EACH_VALUE * values), LARGEST_FILE // _CELL_BYTES)
        if len(self.rows) * width <= most:
            return
        lengths = [len(row) for row in self.rows]
        lowest = _cell_name(len(lengths), lengths[-1])
        rightmost = _cell_name(lengths.index(max(lengths)) + 1, max(lengths))
        outermost = " and ".join(dict.fromkeys([lowest, rightmost]))
        raise AttnlakeError(
            f"Its sheet {self.title!r} reaches as far as {outermost}, though only {values:,} cells hold "
            "anything. Delete any stray cell there, or copy the table alone into a new workbook."
        )


def read_sheets(path: Path, name: str | None) -> tuple[list[str], list[Sheet]]:
    """Return a workbook's titles, and the sheet of that name, or all sheets if there is no name."""
    import openpyxl

    sheets, size = [], 0
    try:
        book = openpyxl.load_workbook(read_archive(path), read_only=True, data_only=True)
        for sheet in book.worksheets:
            if name is not None and plain(name) != plain(sheet.title):
                continue
            sheet.reset_dimensions()  # The size that a file declares can be wrong.
            rows = []
            for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
                size += _bytes_of(row)
                if size > LARGEST_FILE:
                    raise AttnlakeError(
                        f"It unpacks to over {format_bytes(LARGEST_FILE)}, the limit, by the cell "
                        f"{_cell_name(number, len(row))} of its sheet {sheet.title!r}. Copy the part that "
                        "you need into a new workbook, without the empty rows and columns around it."
                    )
                rows.append(tuple(row[: _filled_length(row, empty=None)]))
            sheets.append(Sheet(sheet.title, rows[: _filled_length(rows, empty=())]))
    except (zipfile.BadZipFile, zlib.error, LookupError, SyntaxError, ValueError) as error:
        raise AttnlakeError("It is no whole xlsx workbook. Save it again, as xlsx or CSV.") from error
    return book.sheetnames, sheets


def _bytes_of(row: Sequence[Any]) -> int:
    return _ROW_BYTES + _CELL_BYTES * len(row) + sum(len(cell) for cell in row if isinstance(cell, str))


def _filled_length(items: Sequence[Any], empty: object) -> int:
    """Return the length without the empty items at the end, such as cells that have only a format."""
    length = len(items)
    while length and items[length - 1] == empty:
        length -= 1
    return length


def _cell_name(row: int, column: int) -> str:
    from openpyxl.utils import get_column_letter

    return f"{get_column_letter(max(column, 1))}{row}"
