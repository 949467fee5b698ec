"""The lake as the explorer's pages see it: one moment at a time, and a newer one when it is asked for."""

import functools
import threading

import polars as pl

from attnlake.queries.confined import Limits, QueryProcess
from attnlake.queries.snapshot import Snapshot
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import edit_tables
from attnlake.store.lake import Lake
from attnlake.store.upkeep.status import family_counts


class Moment:
    """The lake after one commit, ready for the queries that the pages write. Threads may share it.

    A query that a user typed never runs here, but in `typed_queries`.
    """

    def __init__(self, lake: Lake, catalog: Catalog, typed_queries: QueryProcess) -> None:
        self.lake, self.catalog, self.typed_queries = lake, catalog, typed_queries
        self._snapshot, self._lock = Snapshot(lake, catalog, partial=True), threading.Lock()
        self._snapshot.keep_in_memory("results")
        self.sql = functools.lru_cache(maxsize=200)(self._run)
        """Return a query's result, from the rows that exist so far."""
        self.user_tables = self._snapshot.user_tables
        self.families = family_counts(catalog)
        self.pending_keys = int(self.families["pending"].sum())
        self.warnings = self.sql("select warning from lead_warnings")["warning"].to_list()
        filled = self.sql("select count(columns(*)) from results").row(0)
        kinds = self.sql("from results limit 0").schema.items()
        self.columns = {name: kind for (name, kind), count in zip(kinds, filled, strict=True) if count}
        """The columns of the view `results` that hold any value, with their types."""

    def has_rows(self, table: str) -> bool:
        return len(self.catalog.parts(table)) > 0

    @property
    def has_edits(self) -> bool:
        return any(self.has_rows(table.name) for table in edit_tables.TABLES)

    def _run(self, query: str) -> pl.DataFrame:
        with self._lock:
            return self._snapshot.sql(query, warn=False)


class LiveLake:
    """The holder of the latest `Moment`. Pages go on using the old one while a new one is being made."""

    def __init__(self, lake: Lake, limits: Limits) -> None:
        self._lake, self._lock = lake, threading.Lock()
        self._typed_queries = QueryProcess(lake, limits)
        try:
            self.moment = lake.retry_if_changed(self._present_moment)
        except BaseException:
            self.close()
            raise

    def refresh(self) -> Moment:
        """Return the lake as it is now."""
        with self._lock:
            if self._lake.catalog().position != self.moment.catalog.position:
                self.moment = self._lake.retry_if_changed(self._present_moment)
            return self.moment

    def close(self) -> None:
        self._typed_queries.close()

    def _present_moment(self) -> Moment:
        return Moment(self._lake, self._lake.catalog(), self._typed_queries)
