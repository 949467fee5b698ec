"""Any series file or array, as a table of cells."""

import io
import numbers
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from attnlake.ingest.inputs import files, grid
from attnlake.ingest.inputs.cells import Cell
from attnlake.ingest.inputs.grid import Grid, GridRow
from attnlake.ingest.options import SeriesOptions
from attnlake.store.errors import AttnlakeError, suggest

_UNREAD = {".xls": "xlsx", ".ods": "xlsx", ".npz": ".npy", ".gz": "its contents", ".zip": "its contents"}


def read_table(options: SeriesOptions) -> Grid:
    if not isinstance(options["series"], str | Path):
        return _from_object(options["series"])
    path = Path(options["series"])
    suffix = path.suffix.lower()
    refuse_unread(suffix)
    if suffix in files.PARQUET:
        return _from_object(files.read_parquet(path))
    if suffix in files.JSON:
        return _from_object(files.read_json(path))
    if suffix in files.WORKBOOKS:
        return grid.find_table(_sheet(path, options["sheet"])[options["skip_rows"] :], options["header"])
    if suffix == ".npy":
        try:
            return _from_object(np.load(io.BytesIO(files.read_bytes(path)), allow_pickle=False))
        except (ValueError, EOFError) as error:
            raise AttnlakeError("It is no plain .npy array. Save numbers with numpy.save.") from error
    rows, delimiter = grid.split(files.read_text(path), options["skip_rows"], options["decimal"])
    return grid.find_table(rows, options["header"], delimiter)


def refuse_unread(suffix: str) -> None:
    if suffix in _UNREAD:
        raise AttnlakeError(f"{suffix} files are not read. Save it as {_UNREAD[suffix]} or as CSV.")


def _sheet(path: Path, name: str | None) -> list[GridRow]:
    titles, found = files.read_sheets(path, name)
    sheets = {title: [list(map(_cell, row)) for row in rows] for title, rows in found.items()}
    with_numbers = {
        k: rows for k, rows in sheets.items() if any(isinstance(c, float) for r in rows for c in r)
    }
    sheets = with_numbers or {title: rows for title, rows in sheets.items() if rows}
    if len(sheets) != 1:
        raise AttnlakeError(f"Pick a sheet that has data with --sheet. {suggest(name or '', titles)}")
    [rows] = sheets.values()
    used = sorted({index for row in rows for index, cell in enumerate(row) if cell not in ("", None)})
    cells = [[row[index] if index < len(row) else None for index in used] for row in rows]
    values = [place for place, row in enumerate(cells) if len(row) == 1 and isinstance(row[0], float)]
    for place in range(values[0], values[-1]) if values else ():
        cells[place] = ["NA"] if cells[place] == [None] else cells[place]  # In a lone column, a gap.
    return [GridRow(line, row) for line, row in enumerate(cells, 1)]


def _from_object(data: Any) -> Grid:
    """A table from an array, a data frame, or the shapes in which JSON holds one."""
    columns, named = columns_of(data)
    count = common_length(columns)
    cells = [[_cell(value) for value in values] for values in columns.values()]
    return Grid([str(name) for name in columns], cells, list(range(1, count + 1)), named)


def common_length(columns: dict[Any, list[Any]]) -> int:
    lengths = {len(values) for values in columns.values()}
    if len(lengths) != 1 or not min(lengths):
        raise AttnlakeError("It is empty, or its columns differ in length. Give one value a row in each.")
    return min(lengths)


def columns_of(data: Any) -> tuple[dict[Any, list[Any]], bool]:
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return data.lazy().collect().to_dict(as_series=False), True
    if hasattr(data, "columns") and hasattr(data, "to_dict"):
        return data.to_dict("list"), True
    if isinstance(data, np.ndarray) and data.dtype.names:
        return {name: data[name].tolist() for name in data.dtype.names}, True
    if isinstance(data, dict):
        return _mapping_columns(data)
    rows = data.tolist() if hasattr(data, "tolist") else data
    if not np.iterable(rows):
        raise AttnlakeError("It holds a single value. Give a list of numbers or of records.")
    rows = list(rows)
    if rows and all(isinstance(row, dict) for row in rows):
        records = [_flatten(row) for row in rows]
        names = dict.fromkeys(name for record in records for name in record)
        return {name: [record.get(name) for record in records] for name in names}, True
    if not any(isinstance(row, list | tuple) for row in rows):
        return {"1": rows}, False
    if not all(isinstance(row, list | tuple) and len(row) == len(rows[0]) for row in rows):
        raise AttnlakeError("Its rows differ in length. Give one row for each time step.")
    if len(rows) == 1:
        return {"1": list(rows[0])}, False
    return {str(index): list(values) for index, values in enumerate(zip(*rows, strict=True), 1)}, False


def _mapping_columns(data: dict[Any, Any]) -> tuple[dict[Any, list[Any]], bool]:
    if isinstance(data.get("columns"), list) and isinstance(data.get("data"), list):
        columns, _ = columns_of([dict(zip(data["columns"], row, strict=False)) for row in data["data"]])
        return columns, True
    lists = {name: value for name, value in data.items() if isinstance(value, list)}
    nested = [value for value in lists.values() if value and isinstance(value[0], dict | list)]
    if len(nested) == 1 and len(nested[0]) >= max(map(len, lists.values())):
        return columns_of(nested[0])
    if lists:
        return {name: value for name, value in lists.items() if value not in nested} or lists, True
    if data and all(isinstance(value, dict) for value in data.values()):
        labels = list(dict.fromkeys(label for value in data.values() for label in value))
        if len(labels) < len(data):  # The long axis is time.
            return columns_of(list(data.values()))
        return {name: [value.get(label) for label in labels] for name, value in data.items()}, True
    return {"1": list(data.values())}, False


def _flatten(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in record.items():
        flat |= _flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else {f"{prefix}{name}": value}
    return flat


def _cell(value: Any) -> Cell:
    if isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool):
        return float(Decimal(value) if isinstance(value, int) else value)  # Infinite if it is too large.
    return None if value is None else str(value).strip()
