"""The schema `stored`: the catalog as small tables, and a view over each table's committed files."""

import re
from collections import defaultdict

import duckdb

from attnlake.queries.catalog_tables import CATALOG_TABLES
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.definitions.columns import frame_of
from attnlake.store.lake import Lake


def quote(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def create_stored(connection: duckdb.DuckDBPyConnection, lake: Lake, catalog: Catalog) -> list[str]:
    """Returns the names of the user's own tables."""
    connection.execute("create schema stored")
    files, url = defaultdict(list), lake.storage.url
    if lake.storage.filesystem:
        from attnlake.store.files.remote_tables import RemoteTables

        connection.register_filesystem(remote := RemoteTables(lake.storage, catalog.parts))
        url = remote.url
    for part in catalog.parts:
        # DuckDB takes every path for a glob; brackets make these characters literal.
        files[part.slot.table].append(quote(re.sub(r"[\[*?]", r"[\g<0>]", url(part.path))))
    frames = {name: table.frame(catalog) for name, table in CATALOG_TABLES.items()}
    for name in tables.BUILT_IN.keys() - files.keys():
        frames[name] = frame_of(tables.BUILT_IN[name].all_columns, [])
    for name, frame in frames.items():
        connection.register("frame", frame.to_arrow())
        connection.execute(f"create table stored.{name} as from frame")
    connection.unregister("frame")
    known = [table for name in sorted(files) if (table := tables.table_named(name))]
    for table in known:
        connection.execute(
            f"create view stored.{table.name} as from read_parquet([{', '.join(files[table.name])}], "
            f"hive_partitioning = false, union_by_name = {table.user_name is not None})"
        )
    return [table.user_name for table in known if table.user_name]
