"""The arguments that several public calls share, and the decorators that make a function a public call.

Every argument of a public call is annotated with an `Option`. The call's docstring and the command's flags
are both made from those annotations.
"""

import functools
import inspect
import os
import textwrap
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import IO, Annotated, Any, ParamSpec, Protocol, TypeVar, cast, get_args

from attnlake.compute.runners import Progress
from attnlake.ingest.study.option import Option, Options
from attnlake.queries.formats import FORMATS
from attnlake.store.lake import Lake, Location

File = str | os.PathLike[str]

AnyLake = Annotated[
    Lake | Location, Option("The lake: a `Lake`, a folder or s3://bucket/path.", has_flag=False)
]
AnyStudy = Annotated[str | Path | None, Option("quick, paper, causal or a TOML file.", has_flag=False)]
Query = Annotated[str, Option("A query in DuckDB's SQL.", has_flag=False)]
OnProgress = Annotated[
    Progress | None,
    Option("A function to call with a stage's name, the steps done and the steps in all.", has_flag=False),
]
Scheduler = Annotated[
    str | Executor | None,
    Option("Run the tasks on this Dask cluster or, from Python, any executor.", metavar="ADDRESS"),
]
OneShard = Annotated[str | None, Option("Do only share I (from 0) of K, as in a job array.", metavar="I/K")]
Workers = Annotated[int | None, Option("Threads for the eigensolves and layouts.", otherwise="all cores")]
Partial = Annotated[bool, Option("Use the existing rows, even if `compute` has more to add.")]
Format = Annotated[
    str | None,
    Option("The format of a table.", otherwise="by the suffix of --output, or table", choices=FORMATS),
]
Raw = Annotated[bool, Option("In CSV, do not escape text that looks like a formula.")]
Between = Annotated[
    Sequence[object] | str | None,
    Option("Only these values of the label.", metavar="A,B", repeats="as a list"),
]
UnitField = Annotated[
    str | None,
    Option(
        "Keys that share this field count as one unit. With none, each record is a unit.", metavar="FIELD"
    ),
]
Seed = Annotated[int, Option("The seed of the resamples, permutations and folds.")]
ResultFiles = Annotated[
    File | IO[bytes] | Sequence[File],
    Option(
        "A table, an .html page, or an .svg, .png or .pdf figure; or several.",
        metavar="FILE",
        repeats="as a list",
    ),
]

P = ParamSpec("P")
Call = TypeVar("Call", bound=Callable[..., Any])
Group = TypeVar("Group")
Given = TypeVar("Given", contravariant=True)
Returned = TypeVar("Returned", covariant=True)


class StudyCall(Protocol[P, Returned]):
    """A public call that takes a lake, perhaps a study, and then a group's fields as keywords."""

    def __call__(
        self, lake: AnyLake, study: AnyStudy = ..., *args: P.args, **kwargs: P.kwargs
    ) -> Returned: ...


class _TakesStudy(Protocol[Given, Returned]):
    def __call__(self, lake: AnyLake, study: AnyStudy = ..., *, options: Given) -> Returned: ...


def option_of(parameter: inspect.Parameter) -> Option:
    return next(each for each in get_args(parameter.annotation) if isinstance(each, Option))


def public(call: Call) -> Call:
    """Add the meaning of each argument to a call's docstring."""
    lines = [inspect.cleandoc(call.__doc__ or ""), "", "Args:"]
    for name, parameter in inspect.signature(call).parameters.items():
        option = option_of(parameter)
        text = f"{name}: {option.help}" + (f" Default: {option.otherwise}." if option.otherwise else "")
        lines.append(textwrap.fill(text, 100, initial_indent="    ", subsequent_indent="        "))
    call.__doc__ = "\n".join(lines)
    return call


def taking(group: Callable[P, Group]) -> Callable[[Callable[[Group], Returned]], Callable[P, Returned]]:
    """Turn a function of `options` into a public call that takes the group's fields as keywords."""
    return functools.partial(_with_keywords, cast(type[Options], group))


def taking_study_and(
    group: Callable[P, Group],
) -> Callable[[_TakesStudy[Group, Returned]], StudyCall[P, Returned]]:
    """Make a public call that takes a lake, perhaps a study, and then the group's fields as keywords."""
    return functools.partial(_with_keywords, cast(type[Options], group))


def _with_keywords(group: type[Options], function: Callable[..., Any]) -> Any:
    own = inspect.signature(function)
    leading = [parameter for parameter in own.parameters.values() if parameter.name != "options"]

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        named = {each.name: kwargs.pop(each.name) for each in leading if each.name in kwargs}
        return function(*args, **named, options=group.read(kwargs))

    keywords = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=field.default,
            annotation=Annotated[field.annotation, group.option(name)],
        )
        for name, field in group.model_fields.items()
    ]
    vars(call)["__signature__"] = own.replace(parameters=leading + keywords)
    return public(call)
