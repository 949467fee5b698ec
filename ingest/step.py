"""One step of a study: a set of options, checked against their declarations and completed."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, cast

from pydantic import Field, TypeAdapter, ValidationError

from attnlake.ingest.options import DECLARED, Declared, Options
from attnlake.store.definitions.arrays import LayerArray, optional_arrays, required_arrays
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import require_whole_characters, suggest


@dataclass(frozen=True)
class Step:
    options: Options
    """Every one, at its default if it was not given. Below, in their one form, are those that have many."""
    families: tuple[str, ...]
    lengths: tuple[int, ...]
    layers: tuple[int, ...] | None
    forecast: tuple[int, ...]
    tags: Mapping[str, str]

    @property
    def demanded_arrays(self) -> frozenset[LayerArray]:
        """A stored capture that lacks one of these is made again."""
        return required_arrays() | {
            array for array in optional_arrays() if self._choice(array) in array.choices
        }

    @property
    def arrays(self) -> frozenset[LayerArray]:
        """Those that a new capture gets."""
        left_open = [array for array in optional_arrays() if self._choice(array) is None]
        return self.demanded_arrays | {array for array in left_open if array.by_default}

    def _choice(self, array: LayerArray) -> object:
        return self.options.get(array.option or "")


def read_step(values: Mapping[str, Any], where: str = "") -> Step:
    if values.get("bos") is not None and values.get("lead") is not None:
        raise AttnlakeError(f"{where}--bos and --lead both choose the lead. Give one of them.")
    read = read_options(values, DECLARED, where)
    return Step(
        cast(Options, read),
        families=read["family"] or (),
        lengths=read["lengths"],
        layers=read["layers"],
        forecast=read["forecast"],
        tags=read["tag"] or {},
    )


def read_options(values: Mapping[str, Any], declared: Mapping[str, Declared], where: str) -> dict[str, Any]:
    """Every declared option, in its one form. A value of None counts as not given."""
    given = {name: value for name, value in values.items() if value is not None}
    try:
        if unknown := sorted(given.keys() - declared.keys()):
            raise AttnlakeError(f"There is no option {unknown[0]!r}. {suggest(unknown[0], declared)}")
        return {name: _read(each, given.get(name, each.option.default)) for name, each in declared.items()}
    except AttnlakeError as error:
        raise AttnlakeError(f"{where}{error}") from error


def check_needs(given: Mapping[str, Any]) -> None:
    for name in sorted(given):
        needs = DECLARED[name].option.needs
        if needs and not any(other in given for other in needs):
            flags = " or ".join(DECLARED[other].flag for other in needs)
            raise AttnlakeError(
                f"{DECLARED[name].flag} has no effect without {flags}. Give one, or leave it out."
            )


def _read(declared: Declared, value: Any) -> Any:
    if value is None:
        return None
    if not declared.option.is_path:
        require_whole_characters(list(value.items()) if isinstance(value, Mapping) else value, declared.flag)
    parse = declared.option.parse or _adapter(declared).validate_python
    try:
        return parse(value)
    except ValueError as error:
        raise AttnlakeError(f"{declared.name} cannot be {value!r}. {_reason(error, value)}") from error


@functools.cache
def _adapter(declared: Declared) -> TypeAdapter[Any]:
    least, most = declared.option.least, declared.option.most
    if declared.type in (int, int | None):
        return TypeAdapter(Annotated[int, Field(strict=True, ge=least, le=most)])
    if declared.type in (str, str | None):
        return TypeAdapter(Annotated[str, Field(min_length=least)])
    return TypeAdapter(declared.type)


def _reason(error: ValueError, value: Any) -> str:
    if not isinstance(error, ValidationError):
        return f"{error}."
    problem = error.errors()[0]
    if problem["type"] == "literal_error":
        return suggest(str(value), re.findall(r"'([^']*)'", problem["ctx"]["expected"]))
    return f"{problem['msg']}."
