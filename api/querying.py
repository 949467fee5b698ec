"""The public calls that read a lake through SQL. None of them writes to the lake."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Annotated

import polars as pl
from duckdb import DuckDBPyRelation

from attnlake.api.arguments import AnyLake, File, Format, Partial, Query, Raw, public
from attnlake.api.lakes import open_lake
from attnlake.ingest.study.option import Option
from attnlake.queries import connect, formats, reference, results
from attnlake.queries.output import refuse_inputs
from attnlake.queries.snapshot import Snapshot
from attnlake.store.lake import Lake

log = logging.getLogger("attnlake")


@public
def snapshot(lake: AnyLake, *, partial: Partial = False) -> Snapshot:
    """Open the lake as it is now. The snapshot's `sql(query)` checks each table's files only once."""
    lake = open_lake(lake)
    return Snapshot(lake, lake.catalog(), partial=partial)


@public
def sql(lake: AnyLake, query: Query, *, partial: Partial = False) -> pl.DataFrame:
    """Return a query's result. A query that reads a table with pending rows is refused, unless `partial`."""
    with _querying(open_lake(lake), query, partial) as result:
        return results.to_frame(result)


@public
def export(
    lake: AnyLake,
    query: Query,
    output: Annotated[File | IO[bytes], Option("A file's name, or an open binary file.", has_flag=False)],
    *,
    format: Format = None,
    raw: Raw = False,
    partial: Partial = False,
) -> None:
    """Write a query's result to a file. In CSV, an apostrophe guards text that a spreadsheet would run."""
    lake, form = open_lake(lake), formats.format_of(output, format)
    refuse_inputs(lake.catalog(), output)
    with _querying(lake, query, partial) as result:
        formats.save(result.to_arrow_reader(formats.BATCH_ROWS), output, form, raw)


@public
def schema(lake: AnyLake) -> str:
    """Return every view and column with its meaning, in Markdown."""
    with connect(lake) as connection:
        return reference.markdown(connection)


def prepared_snapshot(lake: Lake, query: str, partial: bool) -> Snapshot:
    """Return a snapshot whose files for the query have been checked, even if a job is compacting them."""

    def prepare() -> Snapshot:
        current = snapshot(lake, partial=partial)
        current.prepare(query)
        return current

    return lake.retry_if_changed(prepare)


@contextmanager
def _querying(lake: Lake, query: str, partial: bool) -> Iterator[DuckDBPyRelation]:
    with prepared_snapshot(lake, query, partial) as current, current.querying(query) as result:
        if results.changes_only_temporary_database(current.connection, query):
            log.warning(
                "Nothing was kept: each query has a database of its own, which ends with it. Save a result "
                "with --output, or put the statements and the `select` that uses them in one query."
            )
        yield result
