"""An array, a tensor, a data frame or what JSON held, as a table."""

from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl

from attnlake.ingest.inputs.objects import as_python, columns_of, common_length
from attnlake.ingest.inputs.series.table import SeriesTable, series_of
from attnlake.store.errors import AttnlakeError


def table_of(data: Any, has_rows: bool) -> SeriesTable:
    """With `has_rows`, each of its rows is a series, so they may differ in length."""
    if isinstance(data, pl.Series):
        data = data.to_frame("1")
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        frame = data.lazy().with_columns(pl.selectors.array().arr.to_list()).collect()
        while structs := frame.select(pl.selectors.struct()).columns:
            frame = frame.unnest(structs, separator=".")
        return _table({name: frame[name] for name in frame.columns}, {}, named=True)
    index = _index_of(data)
    if not hasattr(data, "columns") and (array := _array_of(data)) is not None:
        if array.ndim == 2 or has_rows:
            return _matrix(np.atleast_2d(array))
        return _table({"1": pl.Series(array)}, index, named=False)
    if has_rows and isinstance(data, list | tuple) and data and all(_is_list(as_python(row)) for row in data):
        rows = _lists([as_python(row) for row in data])
        return SeriesTable(
            _numbers(int(rows.list.len().to_numpy().max())), rows, np.arange(len(rows)) + 1, named=False
        )
    columns, named = columns_of(data)
    common_length(columns)
    return _table({str(name): _column(values) for name, values in columns.items()}, index, named)


def _table(columns: dict[str, pl.Series], index: dict[str, pl.Series], named: bool) -> SeriesTable:
    count = common_length(columns)
    index = {name: level for name, level in index.items() if len(level) == count and name not in columns}
    frame = pl.DataFrame({str(place): column for place, column in enumerate((columns | index).values())})
    frame = frame.with_columns(pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String).str.strip_chars())
    places = tuple(range(len(columns), frame.width))
    return SeriesTable([*columns, *index], frame, np.arange(count) + 1, named, index_columns=places)


def _matrix(array: np.ndarray) -> SeriesTable:
    rows = pl.Series(np.ascontiguousarray(array)).arr.to_list()
    return SeriesTable(_numbers(array.shape[1]), rows, np.arange(len(array)) + 1, named=False)


def _numbers(count: int) -> list[str]:
    return [str(number) for number in range(1, count + 1)]


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple)


def _array_of(data: Any) -> np.ndarray | None:
    """Without its axes of length 1. None unless it is a regular block of numbers."""
    if not isinstance(data, np.ndarray):
        data = [as_python(each) for each in data] if _is_list(data) else as_python(data)
        try:
            data = np.array(data) if _is_list(data) else None
        except ValueError:  # Its rows differ in length.
            return None
    if data is None or data.dtype.kind not in "iufc" or not data.size:
        return None
    if data.dtype.kind == "c":
        raise AttnlakeError("It holds complex numbers. Give their real part, or their size.")
    array = np.asarray(np.ma.filled(data.astype(np.float64, copy=False), np.nan)).squeeze()
    if array.ndim > 2:
        raise AttnlakeError(
            f"Its shape is {data.shape}. Give it two axes: time and column or, with --rows, series and time."
        )
    return array if array.ndim else None


def _column(values: list[Any]) -> pl.Series:
    values = [as_python(value) for value in values]
    if any(map(_is_list, values)) and all(value is None or _is_list(value) for value in values):
        return _lists([value or [] for value in values])
    return series_of(values)


def _lists(rows: list[Any]) -> pl.Series:
    import pyarrow as pa

    flat = series_of([as_python(value) for row in rows for value in row])
    offsets = np.cumsum([0, *map(len, rows)])
    return pl.Series(pa.LargeListArray.from_arrays(offsets, flat.to_arrow()))


def _index_of(data: Any) -> dict[str, pl.Series]:
    """What pandas has beside the columns, or the keys under which JSON has its values: often the dates."""
    if hasattr(getattr(data, "index", None), "get_level_values"):
        levels = {
            str(name or f"index {at + 1}"): list(data.index.get_level_values(at))
            for at, name in enumerate(data.index.names)
        }
        return {
            name: pl.Series(values) if isinstance(next(iter(values), None), timedelta) else series_of(values)
            for name, values in levels.items()
        }
    if not isinstance(data, dict):
        return {}
    first = next(iter(data.values()), None)
    keys = max(data, first, key=len) if isinstance(first, dict) else data
    return {"index": series_of(data["index"] if _is_list(data.get("index")) else list(keys))}
