"""Keeping DuckDB's own progress bar out of attnlake's output."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def hide_progress_bar(connection: "DuckDBPyConnection") -> None:
    """Turn the bar off if it is on. In Jupyter without ipywidgets it is off, and setting it is an error."""
    if connection.execute("select current_setting('enable_progress_bar')").fetchall() == [(True,)]:
        connection.execute("set enable_progress_bar = false")
