"""A user's own function of (attention, hidden), as an analysis."""

import dis
import functools
import inspect
import itertools
import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from attnlake.compute.analyses import Analysis, Row
from attnlake.store.definitions import columns
from attnlake.store.definitions.arrays import ATTENTION, HIDDEN, Array, Layer
from attnlake.store.definitions.tables import user_table
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import digest

Function = Callable[[Array, Array], Any]

_TAKEN_COLUMNS = {*columns.RUN, *columns.CAPTURE, *columns.GRAPH}


def user_analysis(name: str, function: Function, layers: Sequence[int], version: str | None) -> Analysis:
    """The table is bound to the function, or to the `version` that stands for it, so its rows are alike."""
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,49}", name):
        raise AttnlakeError(f"{name!r} cannot name a table. Use lower-case letters, digits and underscores.")
    return Analysis(
        (user_table(name),),
        (ATTENTION, HIDDEN),
        functools.partial(_measure, function),
        digest(version or _identity(function, set()), sorted(layers)),
        layers=lambda capture: tuple(layer for layer in capture.layers if not layers or layer in layers),
    )


def _measure(function: Function, layer: Layer) -> list[Row]:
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
    return [row]


def _identity(value: Any, seen: set[int], module: str | None = None) -> Any:
    """A function's code, with the settings and the helpers from its own module that it refers to."""
    if isinstance(value, str | bytes | numbers.Number | PurePath | None):
        return repr(value)
    if id(value) in seen:
        return None
    inner = functools.partial(_identity, seen=seen | {id(value)}, module=module)
    if hasattr(value, "tolist") and not isinstance(value, type):
        return digest(repr(value.tolist()))
    if isinstance(value, Mapping):
        return [[repr(key), inner(item)] for key, item in value.items()]
    if isinstance(value, list | tuple | set | frozenset):
        return sorted(map(repr, value)) if isinstance(value, set | frozenset) else list(map(inner, value))
    if isinstance(value, functools.partial):
        return inner((value.func, value.args, value.keywords))
    if inspect.ismethod(value):
        return inner((value.__func__, getattr(value.__self__, "__dict__", None)))
    if inspect.iscode(value):
        return [value.co_code.hex(), value.co_names, inner(value.co_consts)]
    if inspect.isfunction(value) and module in (None, value.__module__):
        return inner(
            (value.__code__, value.__defaults__, value.__kwdefaults__, _referred(value)),
            module=value.__module__,
        )
    if module in (None, type(value).__module__) and hasattr(value, "__dict__"):
        return inner(
            (type(value).__qualname__, vars(type(value)).get("__call__"), vars(value)),
            module=type(value).__module__,
        )
    return getattr(value, "__name__", type(value).__qualname__)


def _referred(function: Any) -> dict[str, Any]:
    """The outer variables that a function names, but for lists that it appends to as it runs."""
    names, codes = set(), [function.__code__]
    for code in codes:
        names |= set(code.co_names)
        codes += filter(inspect.iscode, code.co_consts)
    outer = {name: function.__globals__[name] for name in sorted(names & function.__globals__.keys())}
    outer |= inspect.getclosurevars(function).nonlocals
    steps = [step for code in codes for step in itertools.pairwise(dis.get_instructions(code))]
    logs = {load.argval for load, use in steps if use.argval == "append"}
    return {name: value for name, value in outer.items() if name not in logs}
