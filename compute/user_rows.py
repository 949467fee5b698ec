"""Turning what a user's function returns into rows, and those rows into frames with steady column types."""

import math
import numbers
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import polars as pl

from attnlake.compute.measures import ResultRow
from attnlake.store.definitions.columns import INTEGER, ITEM, REAL, TEXT, Column, frame_of
from attnlake.store.definitions.table import Table
from attnlake.store.errors import AttnlakeError

_Single = float | str | None
_UNKNOWN = pl.Null()


def rows_of(result: Any, taken: Collection[str]) -> list[ResultRow]:
    """Return the rows for one result of a user's function, which may not use the `taken` column names.

    >>> rows_of([1, 2], ())
    [{'value': [1.0, 2.0]}]
    >>> rows_of([{"token": "a"}, {"token": "b"}], ())
    [{'item': 1, 'token': 'a'}, {'item': 2, 'token': 'b'}]
    """
    if isinstance(result, list | tuple) and all(isinstance(each, Mapping) for each in result):
        return [{ITEM: item, **_row(each, {*taken, ITEM})} for item, each in enumerate(result, 1)]
    return [_row(result if isinstance(result, Mapping) else {"value": result}, taken)]


def _row(result: Mapping[Any, Any], taken: Collection[str]) -> ResultRow:
    row: dict[str, _Single | list[_Single]] = {}
    for column, value in result.items():
        if not isinstance(column, str) or column.lower() in {*taken, *map(str.lower, row)}:
            raise AttnlakeError(f"The function returned {column!r}, a column name that is taken. Rename it.")
        value = _plain(value)
        if isinstance(value, list | tuple):
            row[column] = [_single(_plain(each), column, "a list that holds ") for each in value]
        else:
            row[column] = _single(value, column)
    return row


def _plain(value: Any) -> Any:
    """Return an array, tensor or series as a list, and a NumPy scalar as a Python one."""
    for conversion in ("tolist", "to_list"):
        if hasattr(value, conversion):
            return getattr(value, conversion)()
    return value.item() if getattr(value, "shape", None) == () else value


def _single(value: Any, column: str, within: str = "") -> _Single:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, numbers.Real):
        return float(value)
    raise AttnlakeError(
        f"The function returned {within}{type(value).__name__} for {column!r}. Return a number, a text or a "
        "flat list of either; a dict of those; or a list of such dicts."
    )


class ColumnTypes:
    """The types of a user's columns. Polars and DuckDB would turn numbers into text if a column had both."""

    def __init__(self, stored: Iterable[pl.Schema]) -> None:
        """Start from the schemas of the files that the table already has."""
        self._types: dict[str, pl.DataType] = {}
        for schema in stored:
            for name, dtype in schema.items():
                self._add(name, dtype)

    def frame(self, table: Table, rows: Sequence[ResultRow]) -> pl.DataFrame:
        """Build a frame of the table's columns and of those that the function returned, with NaN as null."""
        # A function need not return the same names each time.
        names = dict.fromkeys(name for row in rows for name in row if name not in table.columns)
        for name in names:
            for dtype in {_type_of(name, row.get(name)) for row in rows}:
                self._add(name, dtype)
        columns = {**table.columns, **{name: Column(self._types[name]) for name in names}}
        return frame_of(columns, [{name: _without_nan(row.get(name)) for name in columns} for row in rows])

    def _add(self, name: str, dtype: pl.DataType) -> None:
        if name not in self._types and name.lower() in map(str.lower, self._types):
            raise AttnlakeError(f"The function spelled the column {name!r} in two ways. Keep to one.")
        self._types[name] = _common_type(name, self._types.get(name, _UNKNOWN), dtype)


def _type_of(name: str, value: object) -> pl.DataType:
    if isinstance(value, list):
        inner: pl.DataType = _UNKNOWN
        for example in {type(each): each for each in value}.values():
            inner = _common_type(name, inner, _type_of(name, example))
        return pl.List(inner)
    if value is None:
        return _UNKNOWN
    if isinstance(value, str):
        return TEXT
    return INTEGER if isinstance(value, int) else REAL


def _common_type(name: str, first: Any, second: Any) -> pl.DataType:
    """Return the one type that both describe. None fits any type, and an empty list fits any list."""
    if isinstance(first, pl.List) and isinstance(second, pl.List):
        return pl.List(_common_type(name, first.inner, second.inner))
    if first != second and _UNKNOWN not in (first, second):
        raise AttnlakeError(
            f"The function returned values of different kinds for {name!r}. A column holds numbers, or text, "
            "or lists of one of those. Return None where there is no value."
        )
    common: pl.DataType = second if first == _UNKNOWN else first
    return common


def _without_nan(value: object) -> object:
    if isinstance(value, list):
        return [_without_nan(each) for each in value]
    return None if isinstance(value, float) and math.isnan(value) else value
