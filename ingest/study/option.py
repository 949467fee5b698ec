"""How an option is declared. One typed field is a flag, a key of study files and a Python argument."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import require_whole_characters, suggest

Count = Annotated[int, Field(strict=True, ge=1)]
Text = Annotated[str, Field(min_length=1)]


@dataclass(frozen=True)
class Option:
    """What users are told about an argument, and how it is read. It goes in the argument's `Annotated`."""

    help: str
    otherwise: str | None = None
    """What happens if the option is not given, where its default of None does not say."""
    metavar: str | None = None
    choices: tuple[str, ...] = ()
    """The names that `--help` lists, where the type is not a `Literal`."""
    parse: Callable[[Any], Any] | None = None
    """A function that checks a field's value and returns its standard form, in place of the type's check."""
    needs: tuple[str, ...] = ()
    """The option has no effect unless one of these other options is given."""
    is_path: bool = False
    """A relative path in a study file is taken from that file's folder."""
    is_exact_text: bool = False
    """The command line refuses a backslash and an n in it, which a shell does not turn into a line break."""
    has_flag: bool = True
    repeats: Literal["as a list", "with commas"] | None = None
    """How the values are joined, if the flag may be given several times."""
    heading: str = "Options"
    """The title under which `--help` lists the option. A field takes that of its group."""


class Options(BaseModel):
    """A frozen group of checked options. Each field of a subclass is annotated with an `Option`."""

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True, defer_build=True)

    heading: ClassVar[str]
    """The title under which `--help` lists the fields that the subclass adds."""

    @classmethod
    def read(cls, values: Mapping[str, Any], where: str = "") -> Self:
        """Check the values, of which None counts as not given. `where` opens the message of any error."""
        given = {name: value for name, value in values.items() if value is not None}
        try:
            if unknown := sorted(given.keys() - cls.model_fields.keys()):
                raise AttnlakeError(
                    f"There is no option {unknown[0]!r}. {suggest(unknown[0], cls.model_fields)}"
                )
            return cls(**given)
        except AttnlakeError as error:
            raise AttnlakeError(f"{where}{error}") from error

    @classmethod
    def option(cls, name: str) -> Option:
        """Return the `Option` of a field, under the heading of the group that first declared the field."""
        option = next(each for each in cls.model_fields[name].metadata if isinstance(each, Option))
        groups = [group for group in cls.__mro__ if issubclass(group, Options) and name in group.model_fields]
        return replace(option, heading=groups[-1].heading)

    def given(self, group: "type[Options]") -> dict[str, Any]:
        """Return those options of a group that were given, to be laid over the ones of a study file."""
        return {
            name: value for name, value in self if name in self.model_fields_set & group.model_fields.keys()
        }

    def refuse_ineffective(self) -> None:
        """Refuse an option that has no effect, since an option that it needs was not given."""
        for name in sorted(self.model_fields_set):
            needs = self.option(name).needs
            if needs and self.model_fields_set.isdisjoint(needs):
                raise AttnlakeError(
                    f"{flag(name)} has no effect without {' or '.join(map(flag, needs))}. Give one, or leave "
                    "it out."
                )

    @field_validator("*", mode="wrap")
    @classmethod
    def _check(cls, value: Any, check_type: Callable[[Any], Any], field: ValidationInfo) -> Any:
        name = str(field.field_name)
        option = cls.option(name)
        if isinstance(value, Iterator):  # Its first reading would use it up, and a step may be planned again.
            value = list(value)
        if not option.is_path:
            require_whole_characters(list(value.items()) if isinstance(value, Mapping) else value, flag(name))
        try:
            return (option.parse or check_type)(value)
        except ValueError as error:
            raise AttnlakeError(f"{name} cannot be {value!r}. {_reason(error, value)}") from error


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def listed(value: Any) -> tuple[Any, ...]:
    """Return a list's items, or a single value as the only item."""
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def parse_texts(value: Any) -> tuple[str, ...]:
    if not (listed(value) and all(isinstance(text, str) for text in listed(value))):
        raise ValueError("Give a text, or a list of texts")
    return listed(value)


def _reason(error: ValueError, value: Any) -> str:
    if not isinstance(error, ValidationError):
        return f"{error}."
    problem = error.errors()[0]
    if problem["type"] == "literal_error":
        return suggest(str(value), re.findall(r"'([^']*)'", problem["ctx"]["expected"]))
    return f"{problem['msg']}."
