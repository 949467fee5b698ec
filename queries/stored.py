"""The schema `stored`: the catalog as small tables, and a view over each table's committed files."""

import re
from functools import cached_property

import duckdb
import polars as pl

from attnlake.queries.catalog_tables import CATALOG_TABLES
from attnlake.store.catalog import old_cutoff
from attnlake.store.catalog.pending import Waiting
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.definitions.columns import frame_of
from attnlake.store.definitions.records import TableFile
from attnlake.store.definitions.table import Owner
from attnlake.store.errors import PendingError
from attnlake.store.files import paths
from attnlake.store.files.parts import PART_COLUMN, check_files
from attnlake.store.lake import Lake
from attnlake.store.wording import counted

SO_FAR = "_so_far"
_UNGUARDED = (tables.HUBS.name + SO_FAR, tables.DIAGNOSTICS.name + SO_FAR)
"""Views that may be read while rows are pending: for the warning about the lead, which must always be given,
and for `results`, which guards its own columns."""


def quote(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def is_stored_table(name: str) -> bool:
    """Return whether this or an earlier release makes a table of that name in the schema `stored`."""
    name = re.sub(r"^(alive|empty|outdated|copied)_", "", name)
    return name in CATALOG_TABLES or tables.table_named(name) is not None


class StoredSchema:
    """The schema `stored` of one connection. Its tables and views are created as queries need them."""

    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        lake: Lake,
        catalog: Catalog,
        check: bool,
        chosen: pl.DataFrame | None = None,
        is_confined: bool = False,
    ) -> None:
        """Pass `check` to check each table's files. The clients of `lake.duckdb` check nothing.

        Given `chosen` rows of `catalog.keys.frame`, the tables hold only what belongs to those keys.
        If `is_confined` is set, DuckDB needs no access of its own to the disk.
        """
        self._chosen = chosen
        self._connection, self._storage, self._catalog, self._check = connection, lake.storage, catalog, check
        self._queries: dict[str, str] = {}
        # A view names its files by their full paths, which a lake that was made for sharing must not hold.
        self._copies_rows = (
            not check
            and not catalog.captures.frame["folder"].count()
            and lake.storage.read(paths.SHARED) is not None
        )
        self._filesystem = None
        if lake.storage.filesystem or is_confined:
            from attnlake.store.files.table_filesystem import TableFilesystem

            self._filesystem = TableFilesystem(lake.storage)
            connection.register_filesystem(self._filesystem)

    @cached_property
    def waiting(self) -> Waiting:
        return Waiting(self._catalog)

    def forget(self) -> None:
        """Forget which tables were created, after the transaction that made them has been rolled back."""
        self._queries.clear()

    @cached_property
    def user_tables(self) -> list[str]:
        """The names that users gave to the tables of `map_layers`."""
        known = (tables.table_named(name) for name in sorted(self._catalog.functions))
        return [
            each.user_name for each in known if each and each.user_name and self._catalog.function_of(each)
        ]

    @cached_property
    def names(self) -> list[str]:
        own = [tables.user_table(name).name for name in self.user_tables]
        return [*CATALOG_TABLES, *tables.BUILT_IN, *_UNGUARDED, *own]

    def create_all(self) -> None:
        for name in self.names:
            self.create(name)

    def create(self, name: str) -> None:
        """Create `stored.NAME`: a table of the catalog's records, or a view of a table's files."""
        if name in CATALOG_TABLES:
            self._create_table(name, CATALOG_TABLES[name].frame(self._catalog, self._chosen))
            return
        table = name.removesuffix(SO_FAR) if name in _UNGUARDED else name
        rows = self._of_chosen_keys(self._with_present_cutoff(table), table)
        if name not in _UNGUARDED and (waiting := self.waiting.for_table(table)).height:
            rows = self._refuse_unless_partial(rows, table, waiting)
        self._connection.execute(f"create view stored.{name} as {rows}")

    def _of_chosen_keys(self, rows: str, name: str) -> str:
        """Narrow a query to the chosen keys' rows. Views reach a capture's rows through the keys anyway."""
        table = tables.table_named(name)
        if self._chosen is None or table is None or table.owner is Owner.CAPTURE:
            return rows
        self._create_table("chosen", self._chosen)
        return f"from ({rows}) semi join stored.chosen using ({', '.join(table.owner.value)})"

    def _refuse_unless_partial(self, rows: str, table: str, waiting: pl.DataFrame) -> str:
        """Return a query that raises an error when it is read, unless the variable `partial` is set."""
        keys, verb = counted(len(self._catalog.keys), "key"), "is" if waiting.height == 1 else "are"
        message = (
            f"{waiting.height:,} of {keys} {verb} not yet in the table `{table}`, so this result would be "
            f"incomplete. {PendingError.FIX}"
        )
        # In every column, since DuckDB would skip a branch whose nulls cannot pass the query's filter.
        described = self._connection.sql(rows)
        errors = ", ".join(f"error({quote(message)})::{type_}" for type_ in described.types)
        return (
            f"from ({rows}) where getvariable('partial') is true "
            f"union all select {errors} where getvariable('partial') is not true"
        )

    def _with_present_cutoff(self, table: str) -> str:
        """Return a query for the table's rows, with no value that has an earlier release's definition."""
        rows = self._rows(table)
        if table not in old_cutoff.CUT_COLUMNS:
            return rows
        old = old_cutoff.outdated(self._catalog, table)
        if old.is_empty():
            return rows
        column, value, modes = old_cutoff.CUT_COLUMNS[table], "null", ""
        self._create_table(f"outdated_{table}", old)
        if column.modes:
            value = f"own.{column.name} - energies[len(energies) // 2 + 1] / nullif(total_energy, 0) / 2"
            modes = f"left join ({self._rows(column.modes.name)}) using (capture_id, n, layer)"
        is_old = (
            f"exists (from stored.outdated_{table} as old "
            f"where (old.capture_id, old.n, old.detail) = (own.capture_id, own.n, {column.detail}))"
        )
        return (
            f"from ({rows}) as own where not {is_old} union all "
            f"select own.* replace ({value} as {column.name}) from ({rows}) as own {modes} where {is_old}"
        )

    def _rows(self, table: str) -> str:
        """Return a query for the table's committed rows. Its files are checked the first time."""
        if table not in self._queries:
            if files := self._catalog.files(table):
                self._queries[table] = self._union_of_files(table, files)
                if self._copies_rows:
                    self._connection.execute(f"create table stored.copied_{table} as {self._queries[table]}")
                    self._queries[table] = f"from stored.copied_{table}"
            else:
                self._create_table(f"empty_{table}", frame_of(tables.BUILT_IN[table].all_columns, []))
                self._queries[table] = f"from stored.empty_{table}"
        return self._queries[table]

    def _create_table(self, name: str, frame: pl.DataFrame) -> None:
        self._connection.register("frame", frame.to_arrow())
        self._connection.execute(f"create table if not exists stored.{name} as from frame")
        self._connection.unregister("frame")

    def _union_of_files(self, name: str, files: dict[TableFile, int]) -> str:
        if self._filesystem:
            self._filesystem.add(files)
        elif self._check or self._copies_rows:
            check_files(self._storage, files)
        parts = self._catalog.parts(name).frame
        unnumbered = set(parts.filter(pl.col("number").is_null())["path"])
        files_with_deleted_rows = [file.path for file, alive in files.items() if alive < file.parts]
        whole = [file.path for file in files if files[file] == file.parts and file.path not in unnumbered]
        selects = [f"select * {self._from_parquet(name, sorted(unnumbered))}"] if unnumbered else []
        if whole:
            selects.append(f"select * exclude ({PART_COLUMN}) {self._from_parquet(name, whole)}")
        if files_with_deleted_rows:
            live_parts = parts.filter(pl.col("path").is_in(files_with_deleted_rows))
            self._create_table(f"alive_{name}", live_parts.select("number"))
            selects.append(
                f"select * exclude ({PART_COLUMN}) {self._from_parquet(name, files_with_deleted_rows)} "
                f"where {PART_COLUMN} in (from stored.alive_{name})"
            )
        return " union all by name ".join(selects)

    def _from_parquet(self, name: str, files: list[str]) -> str:
        url = self._filesystem.url if self._filesystem else self._storage.url
        # DuckDB takes every path for a glob; brackets make these characters literal.
        literals = ", ".join(quote(re.sub(r"[\[*?]", r"[\g<0>]", url(file))) for file in files)
        is_users = name not in tables.BUILT_IN  # A user's function may return other columns in each file.
        return f"from read_parquet([{literals}], hive_partitioning = false, union_by_name = {is_users})"
