"""Everything that a program may rely on, as lines. Run it to print those of the installed attnlake."""

import dataclasses
import inspect
import tempfile
import typing

import click

from attnlake import api, queries, store
from attnlake.cli import main
from attnlake.compute.job import Computed
from attnlake.ingest.job.estimate import Estimate

VIEWS = """
select view_name from duckdb_views() where schema_name = 'main' and not internal
union
select function_name || '(' || array_to_string(parameters, ', ') || ')'
from duckdb_functions() where schema_name = 'main' and not internal and function_type = 'table_macro'
"""


def calls():
    found = {f"api.{name}": getattr(api, name) for name in api.__all__} | {"queries.connect": queries.connect}
    found |= {f"store.Lake.{name}": getattr(store.Lake, name) for name in ("create", "attention", "hidden")}
    return found | {"store.Lake": store.Lake, "store.Key": store.Key}


def parameters(name, call):
    """With the place of each that may be given by place, and whether it may be left out."""
    for place, parameter in enumerate(inspect.signature(call).parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            [options] = typing.get_args(parameter.annotation) or [None]
            yield from (f"{name}: takes {option}" for option in getattr(options, "__annotations__", ()))
            continue
        yield f"{name}: takes {parameter.name}"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{name}: takes {parameter.name} in place {place}"
        if parameter.default is not parameter.empty:
            yield f"{name}: {parameter.name} defaults to {parameter.default!r}"
    required = [p.name for p in inspect.signature(call).parameters.values() if is_required(p)]
    yield f"{name}: requires {', '.join(required) or 'nothing'}"


def is_required(parameter):
    return parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD


def python():
    for name, call in calls().items():
        yield from parameters(name, call)
    yield from (f"store: has {name}" for name in store.__all__ if hasattr(store, name))
    yield from (f"store.Lake: has {name}" for name in ["location"] if hasattr(store.Lake, name))
    returned = [inspect.signature(call).return_annotation for call in (api.status, api.verify, api.merge)]
    pruning, _ = typing.get_args(inspect.signature(api.prune).return_annotation)
    for result in (api.Run, Estimate, Computed, pruning, *returned):
        yield from (f"{result.__name__}: has {field.name}" for field in dataclasses.fields(result))


def command_line():
    for name, command in main.commands.items():
        for parameter in command.params:
            if isinstance(parameter, click.Argument):
                yield f"attnlake {name} {parameter.name.upper()}"
                continue
            for flag in (*parameter.opts, *parameter.secondary_opts):
                values = [""] if parameter.is_flag else getattr(parameter.type, "choices", ["VALUE"])
                yield from (f"attnlake {name} {flag} {value}".strip() for value in values)
                if parameter.multiple:
                    yield f"attnlake {name} {flag} may be repeated"


def sql():
    with tempfile.TemporaryDirectory() as folder, queries.connect(store.Lake.create(folder)) as connection:
        for (name,) in connection.sql(VIEWS).fetchall():
            view, _, arguments = name.partition("(")
            call = f"{view}({', '.join('1' for _ in arguments.split(','))})" if arguments else view
            relation = connection.sql(f"from {call}")
            for place, (column, type_) in enumerate(zip(relation.columns, relation.types, strict=True), 1):
                yield f"{name}: column {place} is {column} {type_}"


def lines():
    return sorted({*python(), *command_line(), *sql()})


if __name__ == "__main__":
    print(*lines(), sep="\n")
