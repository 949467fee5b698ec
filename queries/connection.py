"""Connections that have every view, and the `lake.duckdb` that other clients open."""

import logging
from pathlib import Path

import duckdb

from attnlake.queries import schema
from attnlake.queries.own_objects import keep_own_objects
from attnlake.queries.snapshot import Snapshot
from attnlake.store.catalog.state import Catalog
from attnlake.store.keys import digest
from attnlake.store.lake import Lake, Location
from attnlake.store.upkeep import database

log = logging.getLogger("attnlake")


def connect(lake: Lake | Location, *, partial: bool = False) -> duckdb.DuckDBPyConnection:
    """A private, in-memory DuckDB connection with every view of the lake as it is now.

    It checks every table file first, and takes no lock. Connect again to see later commits.
    A query that reads a table with pending rows raises an error, unless `partial`.
    """
    opened = lake if isinstance(lake, Lake) else Lake(lake)
    return opened.retry_if_changed(lambda: Snapshot(opened, opened.catalog(), partial=partial).complete())


def refresh(lake: Lake) -> None:
    """Bring `lake.duckdb` up to date with the lake's commits, its place and this release's views."""

    def build(path: Path, catalog: Catalog) -> list[Path]:
        with Snapshot(lake, catalog, str(path)) as snapshot:
            snapshot.complete()
        return keep_own_objects(lake.storage, path)

    try:
        database.refresh(lake, digest(schema.script(), [view.meanings for view in schema.views()]), build)
    except (OSError, duckdb.Error) as error:
        log.warning(
            "lake.duckdb is out of date, and was left as it is: %s. If a client has it open, close that "
            "client and run `attnlake status`.",
            error,
        )
