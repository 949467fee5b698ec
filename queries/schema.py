"""The views in `views/*.sql`, and the comments that document them.

A view opens with its question and its row. Below those, a line `--   column: meaning` explains a column that
the view makes itself. Every other column means what it does in the first table or view that has it, of those
that the view reads.
"""

import functools
import re
from dataclasses import dataclass
from importlib import resources
from string import Template

import duckdb

from attnlake.queries.catalog_tables import CATALOG_TABLES
from attnlake.queries.stored import quote
from attnlake.store.definitions import tables
from attnlake.store.definitions.columns import GRAPH, HEAD, RUN, Columns
from attnlake.store.definitions.variants import WITH_OWN_VIEWS

_DEFINITION = re.compile(
    r"(?P<header>(?:^--.*\n)+)create (?:view|macro) (?P<name>\w+)(?:\((?P<parameters>.*?)\))? as"
    r"(?P<body>[\s\S]*?);$",
    re.MULTILINE,
)
_STATEMENT = re.compile(r"^(create (?:view|macro) ([\w.]+)[\s\S]*?);$", re.MULTILINE)
_MEANING = re.compile(r"--   (\w+): (.*)")
_RELATION = re.compile(r"\b(?:from|join) ([\w.]+)")
_SUMMARIES = {
    "mean": "The mean of `{}` over realizations.",
    "std": "The sample standard deviation of `{}` over realizations; null for one.",
}


@dataclass(frozen=True)
class View:
    name: str
    comment: str
    meanings: dict[str, str]
    parameters: str | None = None
    """Set for a table macro."""

    @property
    def signature(self) -> str:
        return f"{self.name}({self.parameters})" if self.parameters else self.name

    def meaning(self, column: str) -> str:
        stem, _, summary = column.rpartition("_")
        if column not in self.meanings and summary in _SUMMARIES:
            return _SUMMARIES[summary].format(stem)
        return self.meanings[column]


@functools.cache
def script() -> str:
    """Every file in the order of its number. One that holds `$prefix` makes a variant's own views too."""
    pieces = []
    for name in sorted(file.name for file in (resources.files(__package__) / "views").iterdir()):
        template = Template(_view_file(name))
        pieces.append(template.substitute(prefix="", graph=""))
        if "prefix" in template.get_identifiers():
            pieces += [
                template.substitute(prefix=each.prefix, graph=f" For {each.meaning}.")
                for each in WITH_OWN_VIEWS
            ]
    return "\n".join(pieces)


def _view_file(name: str) -> str:
    return (resources.files(__package__) / "views" / name).read_text("utf-8")


@functools.cache
def views() -> tuple[View, ...]:
    """The public ones. The rest are in the schema `internal`."""
    known = {f"stored.{name}": _meanings(table.columns) for name, table in CATALOG_TABLES.items()}
    known |= {f"stored.{name}": _meanings(table.all_columns) for name, table in tables.BUILT_IN.items()}
    found = []
    for definition in _DEFINITION.finditer(script()):
        meanings = _meanings({**RUN, **GRAPH}) | {"realizations": "How many realizations count."}
        for relation in reversed(_RELATION.findall(definition["body"])):
            meanings |= known.get(relation, {})
        lines = definition["header"].splitlines()
        meanings |= _MEANING.findall(definition["header"])
        comment = " ".join(line.removeprefix("--").strip() for line in lines if not _MEANING.match(line))
        known[definition["name"]] = meanings
        found.append(View(definition["name"], comment, meanings, definition["parameters"]))
    return tuple(found)


def _meanings(columns: Columns) -> dict[str, str]:
    return {name: column.meaning for name, column in columns.items() if column.meaning}


@functools.cache
def statements() -> dict[str, str]:
    """What creates each view and macro, internal ones too, under its name."""
    return {
        found[2]: found[1]
        for found in _STATEMENT.finditer(re.sub(r"^ *--.*\n", "", script(), flags=re.MULTILINE))
    }


def user_statements(user_tables: list[str]) -> dict[str, str]:
    found = {}
    for name in user_tables:
        rows = f"stored.keys join stored.{tables.user_table(name).name} using (capture_id, n)"
        body = f"select * exclude (capture_id) from {rows}"
        # Always under `user_tables` too, in case a later release takes the name for a view of its own.
        found[f"user_tables.{name}"] = f"create view user_tables.{_identifier(name)} as {body}"
        if name not in statements():
            found[name] = f"create view {_identifier(name)} as {body}"
    return found


def comment(connection: duckdb.DuckDBPyConnection, user_tables: list[str]) -> None:
    """On every view and column, once all are there."""
    built_in = {view.name: view for view in views()}
    comments = []
    for view in views():
        kind = "macro table" if view.parameters else "view"
        comments.append(f"comment on {kind} {_identifier(view.name)} is {quote(view.comment)}")
    for name in user_tables:
        if name not in built_in:
            text = (
                "What did your own function return? One row for each (key, layer), or for each of its heads."
            )
            comments.append(f"comment on view {_identifier(name)} is {quote(text)}")
    of_key = _meanings({**RUN, **GRAPH, **HEAD})
    for name, column, _ in columns(connection):
        if name in built_in:
            text = built_in[name].meaning(column)
        elif name in user_tables:
            text = of_key.get(column, "As your function returned it.")
        else:
            continue  # A query made it.
        comments.append(f"comment on column {_identifier(name)}.{_identifier(column)} is {quote(text)}")
    connection.execute(";".join(comments))


def _identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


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
    built_in = {view.name for view in views()}
    own = [View(name, comment, {}) for name, comment in comments.items() if name not in built_in]
    lines = []
    for view in (*views(), *own):
        if view.parameters:
            call = f"from {view.name}({', '.join('1' for _ in view.parameters.split(','))})"
            described = [(column, view.meaning(column)) for column in connection.sql(call).columns]
        else:
            described = [(column, comment or "") for name, column, comment in stored if name == view.name]
        lines += [f"## `{view.signature}`", "", comments.get(view.name, view.comment), ""]
        lines += [*(f"- `{column}`: {text}" for column, text in described), ""]
    return "\n".join(lines)
