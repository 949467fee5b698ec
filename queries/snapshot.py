"""Querying a lake as it was at one moment, creating views and checking files only as queries need them."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
import polars as pl

from attnlake.queries import label_columns, reference, results, schema
from attnlake.queries.label_columns import LabelColumn
from attnlake.queries.stored import StoredSchema, identifier
from attnlake.store.catalog.pending import Waiting
from attnlake.store.catalog.selection import Selection
from attnlake.store.catalog.state import Catalog
from attnlake.store.errors import AttnlakeError, OvertakenError
from attnlake.store.keys import Key
from attnlake.store.lake import Lake
from attnlake.store.progress_bar import hide_progress_bar
from attnlake.store.wording import require_whole_characters

OFFLINE: dict[str, str | bool | int | float | list[str]] = {"autoinstall_known_extensions": False}

_CONFINE = """
    set allowed_directories = ['attnlake://tables/'];
    set allow_persistent_secrets = false;
    set python_enable_replacements = false;
    set temp_directory = '';
    set enable_external_access = false;
    set disabled_filesystems = 'LocalFileSystem';
    set lock_configuration = true"""

_NAME = re.compile(r"(?:(?:stored|internal|user_tables)\.)?\w+")
_OPEN_ENDED = re.compile(
    r"show|use|export|pragma\w*|information_schema|search_path|schema|(duckdb|pg|sqlite)_\w+"
    r"|query|query_table|json_execute_serialized_sql"
)
"""The words with which a query can reach views that it does not name."""

log = logging.getLogger("attnlake")


class Snapshot:
    """A lake as it was at one moment, kept open to answer many queries quickly.

    A snapshot takes no lock, writes nothing to the lake, and sees no later commit. It refuses a query that
    reads a table with pending rows, unless `partial` is set. Given `keys`, its views hold only those.
    If `is_confined` is set, its queries can read no file but the lake's tables, and can write none.
    """

    def __init__(
        self,
        lake: Lake,
        catalog: Catalog,
        *,
        partial: bool = False,
        keys: frozenset[Key] | None = None,
        is_confined: bool = False,
    ) -> None:
        self.catalog, self._lake, self._is_narrowed = catalog, lake, keys is not None
        self.connection = duckdb.connect(config=OFFLINE)
        hide_progress_bar(self.connection)
        self.connection.execute(f"set variable partial = {bool(partial)}")
        self.connection.execute(schema.CREATE_SCHEMAS)
        self._cursor = self.connection.cursor()  # A query's `use` or `begin` does not reach this cursor.
        chosen = None if keys is None else Selection(keys=keys).rows(catalog)
        self._stored = StoredSchema(
            self._cursor, lake, catalog, check=True, chosen=chosen, is_confined=is_confined
        )
        if is_confined:
            self.connection.execute(_CONFINE)
        self._label_columns: list[LabelColumn] = []
        self._views = schema.statements() | schema.user_view_statements(self._stored.user_tables)
        self._tables = {f"stored.{name}": name for name in self._stored.names}
        self._created: set[str] = set()
        self._is_complete = False

    @property
    def user_tables(self) -> list[str]:
        return self._stored.user_tables

    @property
    def label_columns(self) -> list[LabelColumn]:
        """The columns of the view `results` that hold the lake's fields, tags and labels."""
        self._create(label_columns.VIEW)
        return self._label_columns

    @property
    def waiting(self) -> Waiting:
        return self._stored.waiting

    def __enter__(self) -> "Snapshot":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.connection.close()

    def sql(self, query: str, *, warn: bool = True) -> pl.DataFrame:
        """Return a query's result as a Polars frame.

        Args:
            query: DuckDB SQL. If there are several statements, the last one gives the result.
            warn: If the query reads the findings, log a warning for each model whose lead has failed.
        """
        with self.querying(query, warn) as result:
            return results.to_frame(result)

    @contextmanager
    def querying(self, query: str, warn: bool = True) -> Iterator[duckdb.DuckDBPyRelation]:
        self.prepare(query)
        # A query of the findings may well leave their column `warning` out.
        if warn and _names(query) & {"findings", "findings_at"}:
            self.log_lead_warnings()
        public_views = [name for name in self._views if "." not in name]
        with results.querying(self.connection, query, public_views) as result:
            yield result

    def keys_where(self, condition: str) -> frozenset[Key]:
        """Return the keys whose row of the view `results` meets an SQL condition."""
        words = re.findall(r"(?<![\w.])\w+", re.sub(r"'[^']*'", "", condition.lower()))
        for each in (each for each in self.label_columns if each.label.lower() in words):
            is_empty = f"select count({identifier(each.label)}) = 0 from results"
            if each.name != each.label and self.sql(is_empty).item():
                raise AttnlakeError(
                    f"The column {each.label} is attnlake's own, and is empty. For yours, write "
                    f"{identifier(each.name)}."
                )
        # On lines of its own, so that a comment in the condition ends there.
        query = f"select {', '.join(Key._fields)} from results where (\n{condition}\n)"
        return frozenset(map(Key._make, self.sql(query, warn=False).iter_rows()))

    def keep_in_memory(self, view: str) -> None:
        """Work out a view's rows once, so that many later queries of it are quick."""
        self.sql(f"create table internal.kept_{view} as from {view}")
        self.sql(f"create or replace view {view} as from internal.kept_{view}")

    def has_rows(self, view: str) -> bool:
        return not self.sql(f"select 1 from {identifier(view)} limit 1", warn=False).is_empty()

    def log_lead_warnings(self) -> None:
        for warning in self.sql("select warning from lead_warnings")["warning"]:
            log.warning(warning)

    def prepare(self, query: str) -> None:
        """Create the views that a query names, and check the files of their tables."""
        require_whole_characters(query, "the query")
        names = _names(query)
        try:
            if any(map(_OPEN_ENDED.fullmatch, names)):
                self.complete()
            for name in names:
                self._create(name)
        except duckdb.IOException as error:  # The file was there when it was checked.
            raise OvertakenError(
                f"A job has replaced a file of this snapshot. Open a new one. {error}"
            ) from error

    def complete(self) -> duckdb.DuckDBPyConnection:
        """Create every view with its comments, and return the connection."""
        if not self._is_complete:
            made = set(self._created)
            self._cursor.begin()
            try:
                for name in (*self._tables, *self._views):
                    self._create(name)
                reference.comment_on_built_in_views(self._cursor, schema.views(), self._label_columns)
                reference.comment_on_user_views(self._cursor, self._stored.user_tables)
            except BaseException:  # One damaged table must leave the others open to queries.
                self._cursor.rollback()
                self._created = made
                self._stored.forget()
                raise
            self._cursor.commit()
            self._is_complete = True
        return self.connection

    def _find_label_columns(self) -> list[LabelColumn]:
        """Return the columns of the whole lake, so that a choice of keys changes no column's name or type."""
        if not self._is_narrowed:
            return label_columns.find(self._cursor)
        with Snapshot(self._lake, self.catalog, partial=True) as whole:
            return whole.label_columns

    def _create(self, name: str) -> None:
        if name in self._created:
            return
        if name in self._tables:
            self._stored.create(self._tables[name])
        elif name in self._views:
            order = list(self._views)
            # A word that names a later view is a column here: a view reads only those before it.
            for needed in _names(self._views[name]) & {*self._tables, *order[: order.index(name)]}:
                self._create(needed)
            self._cursor.execute(self._views[name])
        if name == label_columns.VIEW:
            for needed in label_columns.READS:
                self._create(needed)
            self._label_columns = self._find_label_columns()
            label_columns.add(self._cursor, self._label_columns)
        self._created.add(name)


def _names(sql: str) -> set[str]:
    """Return every word that could name a view or a table. Extra words do no harm."""
    return set(_NAME.findall(re.sub(r"\s*\.\s*", ".", sql.lower().replace('"', " "))))
