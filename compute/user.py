"""A user's own function of (attention, hidden), as an analysis."""

import functools
import inspect
import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from attnlake.compute.analyses import Analysis, Row
from attnlake.store.errors import AttnlakeError, NameTakenError
from attnlake.store.lake import Lake
from attnlake.store.records import Change, Key, digest
from attnlake.store.tables import GRAPH, USER_PREFIX
from attnlake.store.tensors import Array, Layer

Function = Callable[[Array, Array], Any]

_TAKEN_COLUMNS = {*GRAPH, *Key._fields}


def user_analysis(
    lake: Lake, name: str, function: Function, layers: Sequence[int], replace: bool
) -> Analysis:
    """A table's name is bound to one function, so that its rows are all alike."""
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,49}", name):
        raise AttnlakeError(f"{name!r} cannot name a table. Use lower-case letters, digits and underscores.")
    table, version = USER_PREFIX + name, digest(_identity(function), sorted(layers))
    if replace:
        lake.prepare_to_write()
        lake.log.commit(
            lambda now: Change(drop=tuple(part for part in now.parts if part.slot.table == table))
        )
    if any(part.slot.table == table and part.version != version for part in lake.catalog().parts):
        raise NameTakenError(
            f"The table {name!r} was made by another function, or for other layers. "
            "Choose another name, or pass replace=True."
        )
    return Analysis(
        (table,),
        functools.partial(_measure, function),
        version,
        layers=lambda capture: tuple(layer for layer in capture.layers if not layers or layer in layers),
    )


def _measure(function: Function, layer: Layer) -> Row:
    # Copies: the arrays are views of ones that the other lengths share.
    result = function(layer.attention.copy(), layer.hidden.copy())
    row: dict[str, float | None] = {}
    for column, value in (result if isinstance(result, Mapping) else {"value": result}).items():
        if not isinstance(column, str) or column.lower() in _TAKEN_COLUMNS | {other.lower() for other in row}:
            raise AttnlakeError(
                f"The function returned a column named {column!r}, which is taken. Rename it."
            )
        value = value.item() if getattr(value, "shape", None) == () else value
        if not (value is None or isinstance(value, numbers.Real)):
            raise AttnlakeError(
                f"The function returned {type(value).__name__} for {column!r}. Return a number, or a dict "
                "of numbers."
            )
        row[column] = None if value is None or np.isnan(float(value)) else float(value)
    return row


def _identity(function: Any) -> list[Any]:
    """The function's code and the plain values it was given. What it calls in turn is not followed."""
    if isinstance(function, functools.partial):
        return [_identity(function.func), _plain(function.args), _named(function.keywords)]
    if not inspect.isfunction(function):
        return [
            type(function).__qualname__,
            getattr(function, "__name__", ""),
            _named(getattr(function, "__dict__", {})),
        ]
    variables = inspect.getclosurevars(function)
    named = {**variables.globals, **variables.nonlocals, **(function.__kwdefaults__ or {})}
    return [_code(function.__code__), _plain(function.__defaults__), _named(named)]


def _named(values: Mapping[str, Any]) -> list[Any]:
    return [_plain(item) for item in sorted(values.items())]


def _code(code: Any) -> list[Any]:
    constants = [_code(c) if inspect.iscode(c) else _plain(c) for c in code.co_consts]
    return [code.co_code.hex(), code.co_names, constants]


def _plain(value: Any) -> Any:
    """Values that are settings. Lists and other objects may change as the function runs."""
    if isinstance(value, str | numbers.Number | None):
        return repr(value)
    if isinstance(value, np.ndarray):
        return digest(value.tolist())
    if isinstance(value, frozenset):
        return sorted(map(repr, value))
    return [_plain(item) for item in value] if isinstance(value, tuple) else None
