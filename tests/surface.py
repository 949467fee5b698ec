"""Everything that the user docs promise a program, as lines. Run this file to print them."""

import dataclasses
import inspect
import tempfile
import typing
from pathlib import Path

import click

from attnlake import api, queries, store
from attnlake.api.running import Run
from attnlake.cli import main
from attnlake.compute.job import Computed
from attnlake.ingest.edits.run import Intervened
from attnlake.ingest.job.estimate import Estimate

VIEWS = """
select view_name from duckdb_views() where schema_name = 'main' and not internal
union
select function_name || '(' || array_to_string(parameters, ', ') || ')'
from duckdb_functions() where schema_name = 'main' and not internal and function_type = 'table_macro'
"""

UNDOCUMENTED = ("self", "must_exist")
RESULTS = {
    "run": Run,
    "ingest": Estimate,
    "intervene": Intervened,
    "compute": Computed,
    "status": inspect.signature(api.status).return_annotation,
    "verify": inspect.signature(api.verify).return_annotation,
    "merge": inspect.signature(api.merge).return_annotation,
    "prune": typing.get_args(inspect.signature(api.prune).return_annotation)[0],
}


def calls():
    found = {f"api.{name}": getattr(api, name) for name in api.__all__} | {"queries.connect": queries.connect}
    found |= {f"store.Lake.{name}": getattr(store.Lake, name) for name in ("create", "attention", "hidden")}
    return found | {"store.Lake": store.Lake, "store.Key": store.Key}


def parameters(name, call):
    """Yield each argument, with its place if it can be given by place, and any default other than None."""
    shown = [each for each in inspect.signature(call).parameters.values() if each.name not in UNDOCUMENTED]
    for place, parameter in enumerate(shown):
        yield f"{name}: takes {parameter.name}"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{name}: takes {parameter.name} in place {place}"
        if parameter.default not in (parameter.empty, None):
            yield f"{name}: {parameter.name} defaults to {parameter.default!r}"
    required = [each.name for each in shown if each.default is each.empty]
    yield f"{name}: requires {', '.join(required) or 'nothing'}"


def python():
    for name, call in calls().items():
        yield from parameters(name, call)
    yield from (f"store: has {name}" for name in store.__all__ if hasattr(store, name))
    yield from (f"store.Lake: has {name}" for name in ["location"] if hasattr(store.Lake, name))
    page = (Path(__file__).parents[1] / "docs/python.md").read_text("utf-8")
    for call, result in RESULTS.items():
        [row] = [line for line in page.splitlines() if line.startswith(f"| `{call}(")]
        for field in dataclasses.fields(result):
            if f"`{field.name}`" in row.split("|")[3] or field.name.endswith("_bytes"):
                yield f"api.{call}: returns {field.name}"


def command_line():
    for name, command in main.commands.items():
        for parameter in command.get_params(click.Context(command)):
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
            yield from (f"{name}: has {column}" for column in connection.sql(f"from {call}").columns)


def lines():
    return sorted({*python(), *command_line(), *sql()})


if __name__ == "__main__":
    print(*lines(), sep="\n")
