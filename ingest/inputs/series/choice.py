"""Which of a table's columns are the series."""

import numpy as np
import polars as pl

from attnlake.ingest.inputs import cells
from attnlake.ingest.inputs.cells import shown
from attnlake.ingest.inputs.columns import UNNAMED, find_all, matches
from attnlake.ingest.inputs.series.across import SeriesInRows, in_rows
from attnlake.ingest.inputs.series.layout import SeriesInColumns, SeriesLayout, has_unnamed_index
from attnlake.ingest.inputs.tables.table import InputTable
from attnlake.ingest.study.option import listed
from attnlake.ingest.study.options import SeriesOptions
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import abridge, counted

_WIDE = 10


def choose_layout(table: InputTable, options: SeriesOptions) -> SeriesLayout:
    asked = find_all(table.names, listed(options.column or ()), table.named)
    lists = _list_columns(table, asked)
    if lists and all(index in lists for index in asked):
        return SeriesInRows(table, asked or _usual_lists(table, lists, options), options)
    if set(asked) & set(lists):
        raise AttnlakeError("Some of those columns hold lists, and others numbers. Read one kind at a time.")
    if not options.rows:
        return SeriesInColumns(table, asked or _usual_columns(table, options), options)
    if asked or options.channels:
        raise AttnlakeError("With --rows, each row is one series. Leave out --column and --channels.")
    return in_rows(table, options)


def _list_columns(table: InputTable, asked: list[int]) -> list[int]:
    """Return the columns that hold a series in each row."""
    if isinstance(table.cells, pl.Series):
        return []
    lists = [index for index in range(len(table.names)) if isinstance(table.column(index).dtype, pl.List)]
    found = []
    for index in lists:
        column = table.column(index).drop_nulls()
        first = [str(value) for value in column.head(50).list.head(50).explode().drop_nulls()]
        is_meant = index in (asked or matches(table.names, "target") or lists)
        if is_meant and any(value.startswith(("[", "shape")) for value in first):
            raise AttnlakeError(
                f"{table.names[index]!r} holds lists of lists. Give each channel a field of its own."
            )
        if cells.is_numeric(first) and (column.list.len() > 1).any():
            found.append(index)
    return found


def _usual_lists(table: InputTable, lists: list[int], options: SeriesOptions) -> list[int]:
    if len(lists) == 1 or options.channels:
        return lists
    if targets := [index for index in matches(table.names, "target") if index in lists]:
        return targets
    raise AttnlakeError(
        f"Several fields hold lists. Pick with --column: {abridge(table.names[i] for i in lists)}."
    )


def _usual_columns(table: InputTable, options: SeriesOptions) -> list[int]:
    others = find_all(table.names, filter(None, [options.group, options.time]), table.named)
    numeric = [index for index in table.numeric if index not in (*others, *table.index_columns)]
    if len(numeric) > 1 and numeric[0] == 0:
        is_index = has_unnamed_index(table) or any(map(cells.is_id, table.sample[0]))
        numeric = numeric[1:] if is_index else numeric
    if numeric == [0] and len(table.names) - len(table.index_columns) > 1 and _counts(table.column(0)):
        raise AttnlakeError(
            f"Its only numbers, in {table.names[0]!r}, just count the rows. Write the values of the other "
            "columns as plain numbers, or pick one with --column."
        )
    if len(numeric) == 1 or (numeric and options.channels):
        return numeric
    if not numeric:
        raise AttnlakeError(f"None of its columns ({abridge(table.names)}) holds numbers.")
    raise AttnlakeError(_several(table, numeric))


def _several(table: InputTable, numeric: list[int]) -> str:
    candidates = abridge((f"{table.names[i]} (starts {shown(table.sample[i][0])})" for i in numeric), most=20)
    columns = (
        f"{'' if table.named else UNNAMED}Several columns hold numbers. Pick with --column: {candidates}."
    )
    rows = "If each row is a series, pass --rows, and name any column of ids or labels with --group."
    if len(numeric) > min(_WIDE, len(table.rows)):
        shape = f"It has {counted(len(table.rows), 'row')} and {len(numeric):,} columns of numbers."
        return f"{shape} {rows} Otherwise: {columns}"
    if len(table.names) == 2 and table.delimiter == ",":
        return f"{columns} If the commas are decimal marks, pass --decimal , instead."
    return f"{columns} {rows}"


def _counts(column: pl.Series) -> bool:
    values = column.cast(pl.Float64, strict=False).to_numpy()
    return len(values) > 2 and bool((np.diff(values) == 1).all())
