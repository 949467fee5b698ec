"""Any table of records, with its cells as they are: a file, a data frame or a list."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from attnlake.ingest import files
from attnlake.ingest.inputs import delimited, workbooks
from attnlake.ingest.inputs.delimited import TITLE_ROWS, Row
from attnlake.ingest.inputs.objects import as_python, columns_of, common_length
from attnlake.ingest.study.options import TableOptions
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import abridge, suggest

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class Records:
    names: list[str]
    columns: list[list[Any]]
    places: list[str]
    """Where each record is, as the user would look it up."""
    delimiter: str | None = None
    has_header: bool = True
    names_are_certain: bool = False
    """They cannot be a first record that was taken for a header."""


def read_records(source: Any, wanted: Collection[str], options: TableOptions) -> Records:
    """A header is known by having one of the `wanted` columns, so titles may stand above it."""
    names = {files.plain(part) for name in wanted for part in (name, *name.split(","))}
    names = {name for name in names if not name.isdecimal()}  # Any cell may hold a column's number.
    if not isinstance(source, str | Path):
        return _from_object(source, names)
    path, suffix = Path(source), files.suffix_of(Path(source))
    files.refuse_unread(suffix)
    if suffix in files.PARQUET:
        return _from_object(files.read_parquet(path), names)
    if suffix in files.JSON:
        return _from_object(files.read_json(path), names)
    if suffix in files.WORKBOOKS:
        return _from_rows(_sheet(path, names, options.sheet)[options.skip_rows :], names, options)
    text, skip = files.read_text(path), options.skip_rows
    is_header = partial(_names_one, names=names)
    if suffix == ".txt" and not options.header and not delimited.has_header(text, skip, is_header):
        lines = [Row(number, [line]) for number, line in enumerate(text.split("\n"), 1)]
        return _table(None, lines[skip:], "line", None)
    split = delimited.split(text, skip, is_header)
    return _from_rows(split.rows, names, options, split.delimiter)


def _names_one(cells: Sequence[Any], names: set[str]) -> bool:
    return any(files.plain(cell) in names for cell in cells if isinstance(cell, str))


def _sheet(path: Path, names: set[str], title: str | None) -> list[Row]:
    from openpyxl.utils.escape import unescape

    titles, sheets = workbooks.read_sheets(path, title)
    filled = [sheet for sheet in sheets if any(Row(0, cells).filled for cells in sheet.rows)]
    found = [
        sheet for sheet in filled if any(_names_one(cells, names) for cells in sheet.rows[:TITLE_ROWS])
    ] or filled
    if len(found) != 1:
        raise AttnlakeError(f"Pick a sheet that has data with --sheet. {suggest(title or '', titles)}")
    width = max(map(len, found[0].rows))
    found[0].check_not_too_sparse(width)
    padded = ([*cells, *[None] * (width - len(cells))] for cells in found[0].rows)
    return [
        Row(
            number,
            [unescape(cell).replace("\r\n", "\n") if isinstance(cell, str) else cell for cell in cells],
        )
        for number, cells in enumerate(padded, 1)
    ]


def _from_rows(
    rows: list[Row], names: set[str], options: TableOptions, delimiter: str | None = None
) -> Records:
    unit = "line" if delimiter else "row"
    filled = [index for index, row in enumerate(rows) if row.filled]
    if not filled or options.header is False:
        return _table(None, rows, unit, delimiter)
    headers = [
        index
        for index in filled[:TITLE_ROWS]
        if _names_one(rows[index].cells, names) and all(_is_title(row, rows[index]) for row in rows[:index])
    ]
    header = headers[-1] if headers else filled[0]  # A title may be the very word.
    if titles := [rows[index].number for index in filled if index < header]:
        log.warning("Left out as titles above the header: %ss %s.", unit, abridge(titles))
    return _table(rows[header], rows[header + 1 :], unit, delimiter)


def _is_title(row: Row, header: Row) -> bool:
    """Or else it is the true header, and the other a record that happens to hold a column's name."""
    return row.filled < min(2, header.filled) or len(row.cells) < len(header.cells)


def _table(header: Row | None, rows: list[Row], unit: str, delimiter: str | None) -> Records:
    body = [row for row in rows if row.filled]
    if not body:
        raise AttnlakeError("It holds no records. Check the file.")
    if blank := [row.number for row in rows if not row.filled and row.number < body[-1].number]:
        log.warning("Left out as blank, and so not counted as records: %ss %s.", unit, abridge(blank))
    first = header or body[0]
    width = len(first.cells)
    for row in body:
        if len(row.cells) < width or Row(row.number, row.cells[width:]).filled:
            raise AttnlakeError(
                f"Line {row.number} has {len(row.cells)} cells, and line {first.number} has {width}. Put a "
                f"cell that holds {delimiter!r} in quotation marks, or mend the line."
            )
    titles = header.cells if header else [None] * width
    return Records(
        [
            ("" if title is None else str(title).strip()) or str(place)
            for place, title in enumerate(titles, 1)
        ],
        [[row.cells[index] for row in body] for index in range(width)],
        [f"{unit} {row.number}" for row in body],
        delimiter,
        has_header=header is not None,
    )


def _from_object(data: Any, names: set[str]) -> Records:
    if isinstance(data, dict) and any(_is_prompt(data[name]) for name in data if _names_one([name], names)):
        data = [data]  # JSON Lines of one line.
    if isinstance(data, list | tuple) and data and all(map(_is_prompt, data)):
        columns, named = {"1": list(data)}, False
    elif hasattr(data, "isna") and hasattr(data, "columns"):  # pandas has several ways to say "missing".
        columns, named = columns_of(data.astype(object).where(data.notna(), None))
    else:
        columns, named = columns_of(data)
    count = common_length(columns)
    return Records(
        [str(name) for name in columns],
        [[as_python(value) for value in each] for each in columns.values()],
        [f"record {number}" for number in range(1, count + 1)],
        has_header=named,
        names_are_certain=True,
    )


def _is_prompt(value: Any) -> bool:
    """A text, or a list of messages."""
    is_conversation = isinstance(value, list) and value and all(isinstance(each, dict) for each in value)
    return isinstance(value, str) or bool(is_conversation)
