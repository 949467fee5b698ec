"""Turning the arguments of a public call into the flags of its command."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click

from attnlake.api.arguments import option_of
from attnlake.ingest.study.option import Option, flag, listed


class _SomeOf(click.Choice[str]):
    """A flag's type that takes one choice, or several with commas between them."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        for part in value.split(","):
            super().convert(part.strip(), param, ctx)
        return str(value)


def flag_of(argument: str) -> str:
    return "--from" if argument == "donor" else flag(argument)  # Python reserves the word.


def flags_of(call: Callable[..., Any]) -> Iterator[tuple[str, click.Option]]:
    """Yield a flag for each argument that has one, after the heading under which `--help` lists it.

    A flag that is not given has the value None, so that a study's value or the call's own default stands.
    """
    for parameter in inspect.signature(call).parameters.values():
        option = option_of(parameter)
        if not option.has_flag:
            continue
        names, types = [flag_of(parameter.name)], list(_types_in(parameter.annotation))
        names += ["--colour"] if parameter.name == "color" else []
        default = None if parameter.default in (parameter.empty, ()) else parameter.default
        shown = option.otherwise or ("on" if default is True else None if default is False else default)
        text = option.help if shown is None else f"{option.help}  [default: {shown}]"
        choices = option.choices or [
            value for each in types if get_origin(each) is Literal for value in get_args(each)
        ]
        settings: dict[str, Any] = {"help": text, "metavar": option.metavar, "default": None}
        if bool in types:
            names[0] += "" if default is False else f"/--no-{names[0].removeprefix('--')}"
            settings["is_flag"] = True
        elif choices:
            settings["type"] = _SomeOf(choices) if option.repeats else click.Choice(choices)
        elif option.is_path:  # A list of texts would be taken for the data themselves.
            settings["type"] = click.Path(path_type=Path, readable=False)
        elif str not in types:
            settings["type"] = next((each for each in types if each in (int, float)), str)
        settings |= {"multiple": bool(option.repeats), "callback": partial(_value_of, option)}
        yield option.heading, click.Option(names, **settings)


def _value_of(option: Option, _: click.Context, __: click.Parameter, given: Any) -> Any:
    """Return the call's argument for what was typed."""
    for text in listed(given) if option.is_exact_text else ():
        if text and "\\n" in text and "\n" not in text:
            raise click.BadParameter(
                r"It holds a backslash and an n. For a line break, write $'...\n' in the shell. "
                "To keep the two characters, put the option in a study file."
            )
    if not option.repeats:
        return given
    return (",".join if option.repeats == "with commas" else tuple)(given or ()) or None


def _types_in(annotation: Any) -> Iterator[Any]:
    """Yield a type, and then all the types of which it is made."""
    yield annotation
    for part in get_args(annotation):
        yield from _types_in(part)
