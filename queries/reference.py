"""Documenting the views and their columns, as comments in a database and as a Markdown page."""

from collections.abc import Sequence

import duckdb

from attnlake.queries.label_columns import VIEW, LabelColumn
from attnlake.queries.schema import View, meanings_of, statements, views
from attnlake.queries.stored import identifier, quote
from attnlake.store.definitions.columns import GRAPH, HEAD, RUN

USER_TABLE_COMMENT = (
    "What did your own function return? One row for each (key, layer), or for each of its heads."
)


def comment_on_built_in_views(
    connection: duckdb.DuckDBPyConnection, chosen: Sequence[View], labels: Sequence[LabelColumn] = ()
) -> None:
    """Put a comment on some views and table macros, which must have been created, and on their columns."""
    built_in = {view.name: view for view in chosen}
    of_labels = {(VIEW, column.name): column.meaning for column in labels}
    comments = [
        _comment("macro table" if view.parameters else "view", [view.name], view.comment) for view in chosen
    ]
    for name, column, _ in columns(connection):
        if name in built_in:
            meaning = of_labels.get((name, column)) or built_in[name].meaning(column)
            comments.append(_comment("column", [name, column], meaning))
    connection.execute(";".join(comments))


def comment_on_user_views(connection: duckdb.DuckDBPyConnection, user_tables: list[str]) -> None:
    """Put a comment on the view of each table that `map_layers` made, and on its columns."""
    meanings = meanings_of({**RUN, **GRAPH, **HEAD})
    for name in user_tables:
        if name in statements():  # A built-in view has taken the name.
            continue
        connection.execute(_comment("view", [name], USER_TABLE_COMMENT))
        for column in connection.sql(f"from {identifier(name)}").columns:
            meaning = meanings.get(column, "As your function returned it.")
            connection.execute(_comment("column", [name, column], meaning))


def _comment(kind: str, path: list[str], text: str) -> str:
    return f"comment on {kind} {'.'.join(map(identifier, path))} is {quote(text)}"


def columns(connection: duckdb.DuckDBPyConnection) -> list[tuple[str, str, str | None]]:
    """Return the view, name and comment of every column of the public views."""
    return connection.execute(
        "select table_name, column_name, comment from duckdb_columns() "
        "where schema_name = 'main' and database_name = current_database() and not internal "
        "order by table_oid, column_index"
    ).fetchall()


def markdown(connection: duckdb.DuckDBPyConnection, only: str | None = None) -> str:
    """Return a Markdown page of every view and macro, or of `only` one, with its columns."""
    listed = connection.execute(
        "select view_name, comment from duckdb_views() where schema_name = 'main' and not internal"
    )
    comments, stored = dict(listed.fetchall()), columns(connection)
    built_in = {view.name for view in views()}
    own = [View(name, comment, {}) for name, comment in comments.items() if name not in built_in]
    lines = []
    for view in (each for each in (*views(), *own) if only in (None, each.name)):
        if view.parameters:
            call = f"from {view.name}({', '.join('1' for _ in view.parameters.split(','))})"
            described = [(column, view.meaning(column)) for column in connection.sql(call).columns]
        else:
            described = [(column, comment or "") for name, column, comment in stored if name == view.name]
        lines += [f"## `{view.signature}`", "", comments.get(view.name, view.comment), ""]
        lines += [*(f"- `{column}`: {text}" for column, text in described), ""]
    return "\n".join(lines)
