"""What the views and their columns mean: as comments in a database, and as a page."""

import duckdb

from attnlake.queries.schema import View, meanings_of, views
from attnlake.queries.stored import identifier, quote
from attnlake.store.definitions.columns import GRAPH, HEAD, RUN

USER_TABLE_COMMENT = (
    "What did your own function return? One row for each (key, layer), or for each of its heads."
)


def comment(connection: duckdb.DuckDBPyConnection, user_tables: list[str]) -> None:
    """On every view and column, once all are there."""
    built_in = {view.name: view for view in views()}
    comments = []
    for view in views():
        kind = "macro table" if view.parameters else "view"
        comments.append(f"comment on {kind} {identifier(view.name)} is {quote(view.comment)}")
    for name in user_tables:
        if name not in built_in:
            comments.append(f"comment on view {identifier(name)} is {quote(USER_TABLE_COMMENT)}")
    of_key = meanings_of({**RUN, **GRAPH, **HEAD})
    for name, column, _ in columns(connection):
        if name in built_in:
            text = built_in[name].meaning(column)
        elif name in user_tables:
            text = of_key.get(column, "As your function returned it.")
        else:
            continue  # A query made it.
        comments.append(f"comment on column {identifier(name)}.{identifier(column)} is {quote(text)}")
    connection.execute(";".join(comments))


def columns(connection: duckdb.DuckDBPyConnection) -> list[tuple[str, str, str | None]]:
    """Each public view's columns, with their comments."""
    return connection.execute(
        "select table_name, column_name, comment from duckdb_columns() "
        "where schema_name = 'main' and database_name = current_database() and not internal "
        "order by table_oid, column_index"
    ).fetchall()


def markdown(connection: duckdb.DuckDBPyConnection) -> str:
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
