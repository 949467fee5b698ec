"""The schema `stored`: the catalog as small tables, and a view over each table's committed files."""

import re
from functools import cached_property

import duckdb
import polars as pl

from attnlake.queries.catalog_tables import CATALOG_TABLES
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.definitions.columns import frame_of
from attnlake.store.definitions.records import TableFile
from attnlake.store.files.parts import PART_COLUMN, check_files
from attnlake.store.lake import Lake


def quote(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Stored:
    """Makes them one at a time, as queries need them."""

    def __init__(
        self, connection: duckdb.DuckDBPyConnection, lake: Lake, catalog: Catalog, check: bool
    ) -> None:
        self._connection, self._storage, self._catalog, self._check = connection, lake.storage, catalog, check
        self._remote = None
        if lake.storage.filesystem:
            from attnlake.store.files.remote_tables import RemoteTables

            self._remote = RemoteTables(lake.storage)
            connection.register_filesystem(self._remote)

    @cached_property
    def user_tables(self) -> list[str]:
        """The names that their users gave them."""
        known = (tables.table_named(name) for name in sorted(self._catalog.functions))
        return [
            table.user_name
            for table in known
            if table and table.user_name and self._catalog.function_of(table)
        ]

    @cached_property
    def names(self) -> list[str]:
        return [
            *CATALOG_TABLES,
            *tables.BUILT_IN,
            *(tables.user_table(name).name for name in self.user_tables),
        ]

    def create(self, name: str) -> None:
        if name in CATALOG_TABLES:
            self._create_table(name, CATALOG_TABLES[name].frame(self._catalog))
        elif files := self._catalog.files(name):
            self._create_view(name, files)
        else:
            self._create_table(name, frame_of(tables.BUILT_IN[name].all_columns, []))

    def _create_table(self, name: str, frame: pl.DataFrame) -> None:
        self._connection.register("frame", frame.to_arrow())
        self._connection.execute(f"create table stored.{name} as from frame")
        self._connection.unregister("frame")

    def _create_view(self, name: str, files: dict[TableFile, int]) -> None:
        if self._remote:
            self._remote.add(files)
        elif self._check:
            check_files(self._storage, files)
        parts = self._catalog.parts(name).frame
        unnumbered = set(parts.filter(pl.col("number").is_null())["path"])
        partly_dead = [file.path for file, alive in files.items() if alive < file.parts]
        whole = [
            file.path for file, alive in files.items() if alive == file.parts and file.path not in unnumbered
        ]
        selects = [f"select * {self._reading(name, sorted(unnumbered))}"] if unnumbered else []
        if whole:
            selects.append(f"select * exclude ({PART_COLUMN}) {self._reading(name, whole)}")
        if partly_dead:
            self._create_table(
                f"alive_{name}", parts.filter(pl.col("path").is_in(partly_dead)).select("number")
            )
            selects.append(
                f"select * exclude ({PART_COLUMN}) {self._reading(name, partly_dead)} "
                f"where {PART_COLUMN} in (from stored.alive_{name})"
            )
        self._connection.execute(f"create view stored.{name} as {' union all by name '.join(selects)}")

    def _reading(self, name: str, files: list[str]) -> str:
        url = self._remote.url if self._remote else self._storage.url
        # DuckDB takes every path for a glob; brackets make these characters literal.
        literals = ", ".join(quote(re.sub(r"[\[*?]", r"[\g<0>]", url(file))) for file in files)
        is_open = name not in tables.BUILT_IN
        return f"from read_parquet([{literals}], hive_partitioning = false, union_by_name = {is_open})"
