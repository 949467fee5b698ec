"""A name for a user's function that changes with anything its results could depend on."""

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
    """A hash of its pickle, which takes in its code and all that it refers to, except installed libraries.

    It may also change for no good reason, as with the version of Python. That costs a refusal, and no more.
    """
    pickled = io.BytesIO()
    try:
        _Pickler(pickled).dump(function)
    except Exception as error:  # An object may do anything when asked to pickle itself.
        raise AttnlakeError(
            f"Whether the function has changed cannot be told, since it cannot be pickled ({error}). Name it "
            'yourself with version="1", and change that whenever you change the function or its settings.'
        ) from error
    return hashlib.sha256(pickled.getvalue()).hexdigest()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Writes the user's own functions, classes and modules out in full. Nothing reads it back."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):  # Without its file and lines, which a notebook changes.
            return _contents(value.co_code, value.co_consts, value.co_names)
        if isinstance(value, types.FunctionType) and _is_own(value.__globals__):
            named = {
                name: value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__
            }
            named |= _own_imports(value.__code__, value.__globals__)
            return _contents(
                value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), _cells(value), named
            )
        if isinstance(value, type) and _is_own(getattr(sys.modules.get(value.__module__), "__dict__", {})):
            members = {name: member for name, member in vars(value).items() if name not in _CLASS_INTERNALS}
            return _contents(value.__bases__, members)
        if isinstance(value, types.ModuleType) and _is_own(vars(value)):
            return _contents(
                {name: member for name, member in vars(value).items() if not name.startswith("__")}
            )
        if _wraps_own_function(value) and not isinstance(value, types.MethodType):
            return _contents(value.__wrapped__, getattr(value, "__dict__", None), _cells(value))
        return super().reducer_override(value)

    def persistent_id(self, value: Any) -> Any:
        """Equal texts and sets of texts, however they came to be."""
        if type(value) is str:
            return value.encode(errors="surrogatepass") + b"."
        if type(value) in (set, frozenset) and all(type(item) is str for item in value):
            return sorted(value)
        return None


def _contents(*contents: object) -> tuple[Any, ...]:
    """As an object's state, which may refer back to it."""
    return object, (), contents


def _cells(function: object) -> list[object]:
    return [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]


def _wraps_own_function(value: object) -> bool:
    """As a library's decorator does, whose result may be pickled as no more than its name."""
    inner = inspect.unwrap(value) if callable(value) else value
    return inner is not value and isinstance(inner, types.FunctionType) and _is_own(inner.__globals__)


def _with_inner(code: types.CodeType) -> list[types.CodeType]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return [code, *(found for each in inner for found in _with_inner(each))]


def _names(code: types.CodeType) -> list[str]:
    return [name for each in _with_inner(code) for name in each.co_names]


def _own_imports(code: types.CodeType, namespace: dict[str, Any]) -> dict[str, types.ModuleType]:
    """The user's modules that it imports as it runs."""
    found = {}
    for each in _with_inner(code):
        steps = [step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"]
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                with contextlib.suppress(ImportError):  # It may be ready to do without.
                    module = __import__(step.argval, namespace, None, members.argval, level.argval)
                    if _is_own(vars(module)):
                        found[f"import {module.__name__}"] = module
    return found


def _is_own(namespace: dict[str, Any]) -> bool:
    """Of a script, a notebook or a module that is not installed."""
    name, file = namespace.get("__name__", ""), namespace.get("__file__")
    if name == "__main__" or name not in sys.modules:
        return True
    if file is None or name.partition(".")[0] == "attnlake":
        return False
    return not any(Path(file).is_relative_to(folder) for folder in _LIBRARIES)
