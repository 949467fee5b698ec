"""Opening a DuckDB connection to a lake, and rebuilding the `lake.duckdb` that other clients open."""

import functools
import logging
import tempfile
from pathlib import Path

import duckdb

from attnlake.queries import label_columns, reference, schema
from attnlake.queries.own_objects import keep_own_objects
from attnlake.queries.snapshot import OFFLINE, Snapshot
from attnlake.queries.stored import StoredSchema
from attnlake.store.cache import cached
from attnlake.store.catalog.state import Catalog
from attnlake.store.keys import digest
from attnlake.store.lake import Lake, Location
from attnlake.store.progress_bar import hide_progress_bar
from attnlake.store.upkeep import database

_FOR_OTHER_CLIENTS = OFFLINE | {"storage_compatibility_version": "v1.0.0"}

log = logging.getLogger("attnlake")


def connect(lake: Lake | Location, *, partial: bool = False) -> duckdb.DuckDBPyConnection:
    """Return a private, in-memory DuckDB connection with every view of the lake as it is now.

    Connecting checks every table file, takes no lock and writes nothing. Connect again to see later commits.

    Args:
        lake: A `Lake`, its folder, or its `s3://` address.
        partial: Let queries read tables that have pending rows. Otherwise such a query raises an error.
    """
    opened = lake if isinstance(lake, Lake) else Lake(lake)
    return opened.retry_if_changed(lambda: Snapshot(opened, opened.catalog(), partial=partial).complete())


def refresh(lake: Lake) -> None:
    """Bring `lake.duckdb` up to date with the lake's commits, its place and this release's views."""
    views_digest = digest(schema.script(), [view.meanings for view in schema.views()])

    def build(path: Path, catalog: Catalog) -> list[Path]:
        path.write_bytes(_database_of_built_in_views(views_digest))
        with duckdb.connect(path, config=_FOR_OTHER_CLIENTS) as connection:
            hide_progress_bar(connection)
            connection.execute("begin")
            stored = StoredSchema(connection, lake, catalog, check=False)
            stored.create_all()
            results = [view for view in schema.views() if view.name == label_columns.VIEW]
            labels = label_columns.find(connection)
            label_columns.add(connection, labels)
            reference.comment_on_built_in_views(connection, results, labels)
            for statement in schema.user_view_statements(stored.user_tables).values():
                connection.execute(statement)
            reference.comment_on_user_views(connection, stored.user_tables)
            connection.commit()
        return keep_own_objects(lake.storage, path)

    try:
        database.refresh(lake, views_digest, build)
    except (OSError, duckdb.Error) as error:
        log.warning(
            "lake.duckdb is out of date, and was left as it is: %s. If a client has it open, close that "
            "client and run `attnlake status`.",
            error,
        )


@functools.cache
def _database_of_built_in_views(views_digest: str) -> bytes:
    """Return a database file that has the built-in views and their comments, and an empty schema `stored`.

    The views are the same in every lake and take most of a refresh to create, so the user's cache keeps them.
    """
    return cached(views_digest, _create_built_in_views)


def _create_built_in_views() -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        no_lake, path = Lake(Path(folder, "lake"), must_exist=False), Path(folder, "views.duckdb")
        with duckdb.connect(path, config=_FOR_OTHER_CLIENTS) as connection:
            hide_progress_bar(connection)
            connection.execute(f"begin; {schema.CREATE_SCHEMAS}")
            # DuckDB creates a view only if the tables that it reads are there.
            StoredSchema(connection, no_lake, no_lake.catalog(), check=False).create_all()
            for statement in schema.statements().values():
                connection.execute(statement)
            reference.comment_on_built_in_views(connection, schema.views())
            connection.execute("drop schema stored cascade; create schema stored; commit")
        return path.read_bytes()
