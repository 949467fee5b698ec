"""The views in `views/*.sql`, and the comments that document them."""

import functools
import re
import tomllib
from dataclasses import dataclass
from importlib import resources
from string import Template

import duckdb

from attnlake.queries.stored import quote
from attnlake.store.tables import USER_PREFIX

_DEFINITION = re.compile(r"((?:^--.*\n)+)create (?:view|macro) (\w+)(?:\((.*?)\))? as", re.MULTILINE)
_VARIANTS = (
    {"prefix": "", "graph": ""},
    {"prefix": "numeric_", "graph": " For the graph of the numbers alone."},
)


@dataclass(frozen=True)
class View:
    name: str
    comment: str
    parameters: str | None = None
    """Set for a table macro."""

    @property
    def signature(self) -> str:
        return f"{self.name}({self.parameters})" if self.parameters else self.name


@functools.cache
def script() -> str:
    """Every file in the order of its number. One that holds `$prefix` serves each variant of the graph."""
    files = sorted((resources.files(__package__) / "views").iterdir(), key=lambda file: file.name)
    texts = [file.read_text("utf-8") for file in files]
    return "\n".join(
        Template(text).substitute(variant)
        for text in texts
        for variant in _VARIANTS[: 1 + ("${prefix}" in text)]
    )


def view_file(name: str) -> str:
    return (resources.files(__package__) / "views" / name).read_text("utf-8")


@functools.cache
def views() -> tuple[View, ...]:
    """The public ones. The rest are in the schema `internal`."""
    return tuple(
        View(
            name,
            " ".join(line.removeprefix("--").strip() for line in comment.splitlines()),
            parameters or None,
        )
        for comment, name, parameters in _DEFINITION.findall(script())
    )


@functools.cache
def glossary() -> str:
    return (resources.files(__package__) / "columns.toml").read_text("utf-8")


@functools.cache
def _meanings() -> dict[str, str]:
    return tomllib.loads(glossary())


def meaning(view: str, column: str) -> str:
    meanings = _meanings()
    if found := meanings.get(f"{view.removeprefix('numeric_')}.{column}") or meanings.get(column):
        return found
    stem, _, summary = column.rpartition("_")
    return meanings[f"*_{summary}"].format(stem)


def create_views(connection: duckdb.DuckDBPyConnection, user_tables: list[str]) -> None:
    connection.execute(script())
    comments = {view.name: view.comment for view in views() if not view.parameters}
    statements = [f"comment on macro table {v.name} is {quote(v.comment)}" for v in views() if v.parameters]
    connection.execute("create schema user_tables")
    for name in user_tables:
        # Always under `user_tables` too, in case a later release takes the name for a view of its own.
        rows = f"stored.keys join stored.{USER_PREFIX}{name} using (capture_id, n)"
        body = f"select * exclude (capture_id) from {rows}"
        connection.execute(f'create view user_tables."{name}" as {body}')
        if all(name != view.name for view in views()):
            connection.execute(f'create view "{name}" as {body}')
            comments[name] = "What did your own function return? One row for each (key, layer)."
    statements += [f'comment on view "{name}" is {quote(comment)}' for name, comment in comments.items()]
    for view, column, _ in columns(connection):
        own = view in user_tables and column not in ("model", "family", "realization", "n", "layer")
        text = "As your function returned it." if own else meaning(view, column)
        statements.append(
            f'comment on column "{view}"."{column.replace(chr(34), chr(34) * 2)}" is {quote(text)}'
        )
    connection.execute(";".join(statements))


def columns(connection: duckdb.DuckDBPyConnection) -> list[tuple[str, str, str | None]]:
    """Each public view's columns, with their comments."""
    return connection.execute(
        "select table_name, column_name, comment from duckdb_columns() "
        "where schema_name = 'main' and database_name = current_database() and not internal "
        "order by table_oid, column_index"
    ).fetchall()


def reference(connection: duckdb.DuckDBPyConnection) -> str:
    """Every view and macro with its columns, in Markdown."""
    listed = connection.execute(
        "select view_name, comment from duckdb_views() where schema_name = 'main' and not internal"
    )
    comments, stored = dict(listed.fetchall()), columns(connection)
    own = [View(name, comment) for name, comment in comments.items() if all(name != v.name for v in views())]
    lines = []
    for view in (*views(), *own):
        if view.parameters:
            call = f"from {view.name}({', '.join('1' for _ in view.parameters.split(','))})"
            described = [(column, meaning(view.name, column)) for column in connection.sql(call).columns]
        else:
            described = [(column, comment or "") for name, column, comment in stored if name == view.name]
        lines += [f"## `{view.signature}`", "", comments.get(view.name, view.comment), ""]
        lines += [*(f"- `{column}`: {text}" for column, text in described), ""]
    return "\n".join(lines)
