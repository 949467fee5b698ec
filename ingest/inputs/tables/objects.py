"""Making a table of an array, a data frame, a list, or any of the shapes in which JSON holds one."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
import polars as pl

from attnlake.ingest.files import check_cells, plain
from attnlake.ingest.inputs.tables.table import InputTable, TableRequest, as_python, series_of
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import abridge

TEMPLATE_OPTIONS = "chat_template_kwargs"
"""The one field whose inner fields do not become columns of their own."""


def table_of(data: Any, request: TableRequest) -> InputTable:
    """Return the table that an object holds. For a series, any index is added as the last columns."""
    columns, index = _columns_of(data, request), _index_of(data) if request.of_numbers else {}
    if len(lengths := set(map(len, columns.values()))) != 1 or not (count := lengths.pop()):
        raise AttnlakeError("It is empty, or its columns differ in length. Give one value a row in each.")
    if request.of_numbers and [*columns] == [""] and (rows := series_of(columns[""])).dtype == pl.List:
        if count == 1 and not request.series_in_rows:
            return table_of(rows[0], request)
        if rows.list.len().n_unique() > 1 and not request.series_in_rows:
            raise AttnlakeError("Its rows differ in length. Give one row for each time step, or pass --rows.")
        names = [str(number + 1) for number in range(rows.list.len().to_numpy().max() or 1)]
        return InputTable(names, rows, np.arange(count) + 1, named=False)
    fitting = {name: level for name, level in index.items() if len(level) == count and name not in columns}
    every = columns | fitting
    names, added = [name or "1" for name in every], tuple(range(len(columns), len(every)))
    return InputTable(names, [*every.values()], np.arange(count) + 1, any(columns), index_columns=added)


def _columns_of(data: Any, request: TableRequest) -> dict[str, Any]:
    """Return the columns under their names. The only column of a plain list has an empty name."""
    data = _rows_or_columns(data, request)
    if isinstance(data, dict):
        data = {name: each if isinstance(each, pl.Series) else as_python(each) for name, each in data.items()}
        is_flat = not any(isinstance(cell, dict) for column in data.values() for cell in column[:9])
        if (request.of_numbers and is_flat) or len(set(map(len, data.values()))) != 1:
            return dict(data)
        data = [dict(zip(data, row, strict=True)) for row in zip(*map(as_python, data.values()), strict=True)]
    rows = list(map(as_python, as_python(data)))
    are_rows_of_cells = all(isinstance(row, list | tuple) and not _are_records(row) for row in rows)
    if are_rows_of_cells and not request.of_numbers:
        rows = [dict(enumerate(row, 1)) for row in rows]
    return _columns_of_records(list(map(_flattened, rows)), request) if _are_records(rows) else {"": rows}


def _rows_or_columns(data: Any, request: TableRequest) -> Any:
    """Return any library's object as a dictionary of columns, or else as something that yields rows."""
    if hasattr(data, "with_format") and not isinstance(data, dict):  # This is a Hugging Face data set.
        return data.with_format(None)
    if hasattr(data, "detach"):  # This is a torch tensor.
        data = data.detach().cpu().double().numpy()
    if isinstance(data, np.ndarray) and data.dtype.kind in "iuf":
        array = np.atleast_1d(np.ma.filled(data.astype(np.float64), np.nan).squeeze())
        if array.ndim > 2 or not array.size:
            raise AttnlakeError(f"Its shape is {data.shape}. Give it one or two axes that hold values.")
        data = pl.Series(np.ascontiguousarray(np.atleast_2d(array) if request.series_in_rows else array))
    if isinstance(data, pl.Series | pl.DataFrame | pl.LazyFrame):
        frame = data.to_frame("") if isinstance(data, pl.Series) else data
        return frame.lazy().with_columns(pl.selectors.array().arr.to_list()).collect().to_dict()
    if hasattr(data, "columns") and hasattr(data, "notna"):  # pandas has several ways to say "missing".
        if not data.columns.is_unique:
            raise AttnlakeError("Several of its columns have one name. Rename them, or keep only one.")
        return {str(name): each for name, each in data.astype(object).where(data.notna(), None).items()}
    if isinstance(data, np.ndarray) and data.dtype.names:
        return {name: data[name] for name in data.dtype.names}
    if isinstance(data, dict):
        return _unwrapped({str(name): as_python(value) for name, value in data.items()}, request)
    if not np.iterable(data):
        raise AttnlakeError("It holds a single value. Give a list of numbers or of records.")
    return data


def _columns_of_records(records: list[dict[str, Any]], request: TableRequest) -> dict[str, Any]:
    paths = [part for several in request.named for part in several.split(",")]
    longest = max((len(_with_field(records, path)) for path in paths), default=len(records))
    records = reduce(_with_field, paths, records)
    if len(records) > longest:
        raise AttnlakeError(
            "The named fields lie in different lists, whose items cannot be paired. Save one record for each "
            "pair, or name single items, as in answers.0.text."
        )
    names = dict.fromkeys(name for record in records for name in record)
    check_cells(len(records), len(names))
    return {name: [record.get(name) for record in records] for name in names}


def _unwrapped(data: dict[str, Any], request: TableRequest) -> list[Any] | dict[str, Any]:
    """Return the rows or the columns that a mapping holds. It may also be a single record itself."""
    flat = _flattened(data)
    if request.count_in([name for name in flat.keys() - data.keys() if isinstance(flat[name], list)]):
        data = flat  # The columns lie in an inner object.
    wanted = [value for name, value in data.items() if request.count_in([name])]
    lists = {name: value for name, value in data.items() if isinstance(value, list) and value}
    if request.options.sheet in lists:
        return lists[request.options.sheet]
    if any(isinstance(value, str) or _are_records(value) for value in wanted):
        return [data]
    names, rows = dict.fromkeys(map(str, lists.get("columns", []))), lists.get("data", [])
    if names and rows and all(isinstance(row, list | tuple) and len(row) <= len(names) for row in rows):
        return [dict(zip(names, row, strict=False)) for row in rows]  # pandas calls this form `split`.
    if lists:
        longest = max(map(len, lists.values()))
        nested = {name: value for name, value in lists.items() if isinstance(value[0], dict | list)}
        tables = [name for name, value in nested.items() if request.count_in([*map(str, value[0])])]
        if len(tables) > 1 and not wanted:
            raise AttnlakeError(f"Several of its lists would do. Pick one with --sheet: {abridge(tables)}.")
        for name in [] if wanted else nested:  # The other entries are then facts about the file.
            if name in tables or (len(nested) == 1 and len(nested[name]) == longest):
                return nested[name]
        return {name: value for name, value in lists.items() if name not in nested or len(value) == longest}
    if any(hasattr(value, "column_names") for value in data.values()):
        raise AttnlakeError(f"It holds several splits. Give one of them, as data[{next(iter(data))!r}].")
    rows = list(data.values())
    if not _are_records(rows) or (request.count_in([*map(str, rows[0])]) and not wanted):
        return rows
    if wanted or len(rows[0]) >= len(rows):  # Each entry is a column, with its cells under the rows' labels.
        labels = dict.fromkeys(label for column in rows for label in column)
        check_cells(len(labels), len(data))
        return {name: [column.get(label) for label in labels] for name, column in data.items()}
    return rows


def _with_field(records: list[dict[str, Any]], name: str) -> list[dict[str, Any]]:
    """Return records that have the field, by reaching into their lists if they do not."""
    if plain(name) in map(plain, {key for record in records for key in record}):
        return records
    return [each for record in records for each in [*_reaching(record, name, name)] or [record]]


def _reaching(record: dict[str, Any], path: str, name: str) -> Iterator[dict[str, Any]]:
    """Yield the record with the field at `path` as `name`, once for each inner record that has the field."""
    for key, value in record.items():
        inner_path = path.removeprefix(f"{key}.")
        if plain(key) == plain(path):
            yield record if path == name else record | {name: value}
        elif isinstance(value, list) and inner_path != path and inner_path.partition(".")[0].isdecimal():
            for items in _reaching(_flattened(dict(enumerate(value))), inner_path, name):
                yield record | {name: items[name]}
        elif _are_records(value):
            for inner in (each for item in value for each in _reaching(_flattened(item), inner_path, name)):
                outer = (other for other in record if other != key)
                yield {f"outer.{each}" if each in inner else each: record[each] for each in outer} | inner


def _flattened(record: dict[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in record.items():
        is_inner = isinstance(value, dict) and name != TEMPLATE_OPTIONS
        flat |= _flattened(value, f"{prefix}{name}.") if is_inner else {f"{prefix}{name}": as_python(value)}
    return flat


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, dict) for each in value)


def _index_of(data: Any) -> dict[str, Any]:
    """Return pandas' index, or the keys under which JSON has its values. They are often the dates."""
    if hasattr(getattr(data, "index", None), "to_frame"):
        levels = data.index.to_frame().to_dict("list")
        return {name if isinstance(name, str) else f"index {name + 1}": levels[name] for name in levels}
    if not isinstance(data, dict):
        return {}
    first = next(iter(data.values()), None)
    keys = first if isinstance(first, dict) and len(first) >= len(data) else data
    return {"index": data["index"] if isinstance(data.get("index"), list) else list(keys)}
