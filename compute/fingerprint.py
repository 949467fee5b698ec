"""Hashing a user's function, so that `map_layers` can tell whether the function has changed."""

import contextlib
import dis
import hashlib
import inspect
import io
import site
import sys
import sysconfig
import types
from pathlib import Path
from typing import Any

import cloudpickle

from attnlake.store.errors import AttnlakeError

_LIBRARIES = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
_CLASS_INTERNALS = ("__dict__", "__weakref__", "_abc_impl", "__dataclass_fields__", "__firstlineno__")


def fingerprint(function: Any) -> str:
    """Return a hash of the function's code and of all that it refers to, except installed libraries.

    The hash may also change needlessly, as with the version of Python. That costs only a refusal.
    """
    pickled = io.BytesIO()
    try:
        _Pickler(pickled).dump(function)
    except Exception as error:  # An object may do anything when asked to pickle itself.
        raise AttnlakeError(
            f"The function cannot be pickled ({error}), so attnlake could not tell if it changed later. "
            'Pass version="1", and change that text whenever you change the function or its settings.'
        ) from error
    return hashlib.sha256(pickled.getvalue()).hexdigest()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that writes out the user's own functions, classes and modules in full, only for hashing."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):  # Without its file and lines, which a notebook changes.
            return _pickled_as(value.co_code, value.co_consts, value.co_names)
        if isinstance(value, types.FunctionType) and _is_own(value.__globals__):
            named = {
                name: value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__
            }
            named |= _own_imports(value.__code__, value.__globals__)
            return _pickled_as(
                value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), _closure(value), named
            )
        if isinstance(value, type) and _is_own(getattr(sys.modules.get(value.__module__), "__dict__", {})):
            members = {name: member for name, member in vars(value).items() if name not in _CLASS_INTERNALS}
            return _pickled_as(value.__bases__, members)
        if isinstance(value, types.ModuleType) and _is_own(vars(value)):
            return _pickled_as(
                {name: member for name, member in vars(value).items() if not name.startswith("__")}
            )
        if _wraps_own_function(value) and not isinstance(value, types.MethodType):
            return _pickled_as(value.__wrapped__, getattr(value, "__dict__", None), _closure(value))
        return super().reducer_override(value)

    def persistent_id(self, value: Any) -> Any:
        """Pickle equal strings, and equal sets of strings, alike, whatever their identity or order."""
        if type(value) is str:
            return value.encode(errors="surrogatepass") + b"."
        if type(value) in (set, frozenset) and all(type(item) is str for item in value):
            return sorted(value)
        return None


def _pickled_as(*contents: object) -> tuple[Any, ...]:
    """Return a pickle recipe that holds the contents as an object's state, which allows cycles."""
    return object, (), contents


def _closure(function: object) -> list[object]:
    return [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]


def _wraps_own_function(value: object) -> bool:
    """Return whether a decorator wraps a user's function, which pickle might reduce to a name."""
    inner = inspect.unwrap(value) if callable(value) else value
    return inner is not value and isinstance(inner, types.FunctionType) and _is_own(inner.__globals__)


def _nested_code(code: types.CodeType) -> list[types.CodeType]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return [code, *(found for each in inner for found in _nested_code(each))]


def _names(code: types.CodeType) -> list[str]:
    return [name for each in _nested_code(code) for name in each.co_names]


def _own_imports(code: types.CodeType, namespace: dict[str, Any]) -> dict[str, types.ModuleType]:
    """Return the user's modules that `import` statements inside the code would load."""
    found = {}
    for each in _nested_code(code):
        steps = [step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"]
        # An import is three instructions: load its level, load the names after `import`, and IMPORT_NAME.
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                with contextlib.suppress(ImportError):  # The function may catch this error itself.
                    module = __import__(step.argval, namespace, None, members.argval, level.argval)
                    if _is_own(vars(module)):
                        found[f"import {module.__name__}"] = module
    return found


def _is_own(namespace: dict[str, Any]) -> bool:
    """Return whether these are the globals of a script, a notebook or a module that is not installed."""
    name = namespace.get("__name__", "")
    # A package without an `__init__.py` has a path and no file.
    file = namespace.get("__file__") or next(iter(namespace.get("__path__") or ()), None)
    if name == "__main__" or name not in sys.modules:
        return True
    if file is None or name.partition(".")[0] == "attnlake":
        return False
    return not any(Path(file).is_relative_to(folder) for folder in _LIBRARIES)
