"""The columns of a data frame, an array, a list, or any of the shapes in which JSON holds a table."""

from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
import polars as pl

from attnlake.ingest.files import LARGEST_FILE, TOO_DEEP
from attnlake.store.errors import AttnlakeError


def as_python(value: Any) -> Any:
    """An array or a tensor as Python's own lists and numbers."""
    return value.tolist() if hasattr(value, "tolist") else value


def common_length(columns: Mapping[Any, Sized]) -> int:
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
        return _mapping_columns({name: as_python(value) for name, value in data.items()})
    rows = as_python(data)
    if not np.iterable(rows):
        raise AttnlakeError("It holds a single value. Give a list of numbers or of records.")
    rows = list(map(as_python, rows))
    if rows and all(isinstance(row, dict) for row in rows):
        try:
            records = [_flatten(row) for row in rows]
        except RecursionError as error:
            raise AttnlakeError(TOO_DEEP) from error
        names = dict.fromkeys(name for record in records for name in record)
        _check_cells(len(records), len(names))
        return {name: [record.get(name) for record in records] for name in names}, True
    if not any(isinstance(row, list | tuple) for row in rows):
        return {"1": rows}, False
    if not all(isinstance(row, list | tuple) and len(row) == len(rows[0]) for row in rows):
        raise AttnlakeError("Its rows differ in length. Give one row for each time step, or pass --rows.")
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
        _check_cells(len(labels), len(data))
        return {name: [value.get(label) for label in labels] for name, value in data.items()}, True
    return {"1": list(data.values())}, False


def _check_cells(rows: int, columns: int) -> None:
    """Refuse records whose fields differ so much that their table would not fit in memory."""
    if rows * columns > LARGEST_FILE // 4:
        raise AttnlakeError(
            f"Its {rows:,} records have {columns:,} different fields between them, which makes too large a "
            "table. Give every record the same few fields."
        )


def _flatten(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in record.items():
        flat |= _flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else {f"{prefix}{name}": value}
    return flat
