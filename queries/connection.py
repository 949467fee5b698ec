"""Connections to a lake, and the `lake.duckdb` that other clients open."""

import logging
from pathlib import Path

import duckdb

from attnlake.queries import schema
from attnlake.queries.stored import create_stored
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.definitions.tables import Table
from attnlake.store.errors import DamageError
from attnlake.store.files.parts import check_parts
from attnlake.store.keys import digest
from attnlake.store.lake import Lake, Location
from attnlake.store.upkeep import database

log = logging.getLogger("attnlake")

_OFFLINE: dict[str, str | bool | int | float | list[str]] = {"autoinstall_known_extensions": False}


def connect(lake: Lake | Location) -> duckdb.DuckDBPyConnection:
    """A private, in-memory DuckDB connection with every view of the lake as it is now.

    It takes no lock. Connect again to see later commits.
    """
    lake = lake if isinstance(lake, Lake) else Lake(lake)
    catalog = _checked_catalog(lake)
    connection = duckdb.connect(config=_OFFLINE)
    _populate(connection, lake, catalog)
    return connection


def lead_warnings(lake: Lake) -> list[str]:
    """The rows of that view. Making it alone takes a tenth of the time that connecting does."""
    catalog = _checked_catalog(lake, tables.HUBS)
    with duckdb.connect(config=_OFFLINE) as connection:
        connection.execute("set enable_progress_bar = false")
        create_stored(connection, lake, catalog)
        connection.execute(schema.view_file("55_hubs.sql"))
        return [warning for (warning,) in connection.sql("select warning from lead_warnings").fetchall()]


def refresh(lake: Lake) -> None:
    """Bring `lake.duckdb` up to date with the lake's commits, its place and this release's views."""

    def build(path: Path, catalog: Catalog) -> None:
        with duckdb.connect(
            path, config=_OFFLINE | {"storage_compatibility_version": "v1.0.0"}
        ) as connection:
            _populate(connection, lake, catalog)

    try:
        database.refresh(lake, digest(schema.script(), [view.meanings for view in schema.views()]), build)
    except (OSError, duckdb.Error) as error:
        log.warning("lake.duckdb is out of date, and could not be replaced: %s", error)


def _checked_catalog(lake: Lake, table: Table | None = None) -> Catalog:
    """The catalog, once the files of one table, or of all, are found sound."""
    catalog = lake.catalog()
    parts = [part for part in catalog.parts if table is None or part.slot.table == table.name]
    try:
        check_parts(lake.storage, parts)
    except DamageError:
        if catalog.paths <= lake.catalog().paths:
            raise
        return _checked_catalog(lake, table)  # The file may have been pruned meanwhile.
    return catalog


def _populate(connection: duckdb.DuckDBPyConnection, lake: Lake, catalog: Catalog) -> None:
    connection.execute("set enable_progress_bar = false; begin")
    schema.create_views(connection, create_stored(connection, lake, catalog))
    connection.execute("commit")
