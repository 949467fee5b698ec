"""The public calls that read a lake through SQL. None of them writes to the lake."""

import itertools
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, Annotated

import polars as pl
from duckdb import DuckDBPyRelation

from attnlake.api.arguments import AnyLake, File, Format, Partial, Query, Raw, public
from attnlake.api.lakes import open_lake
from attnlake.ingest.study.filters import Where
from attnlake.ingest.study.option import Option
from attnlake.queries import connect, formats, listing, reference, results
from attnlake.queries.output import refuse_inputs
from attnlake.queries.snapshot import Snapshot
from attnlake.store.catalog.selection import Selection
from attnlake.store.errors import AttnlakeError
from attnlake.store.lake import Lake
from attnlake.store.wording import counted

log = logging.getLogger("attnlake")


@public
def snapshot(lake: AnyLake, *, where: Where = None, partial: Partial = False) -> Snapshot:
    """Open the lake as it is now. The snapshot's `sql(query)` checks each table's files only once."""
    lake = open_lake(lake)
    keys = narrowed(lake, Selection(), where, partial).keys
    return Snapshot(lake, lake.catalog(), partial=partial, keys=keys)


@public
def sql(lake: AnyLake, query: Query, *, where: Where = None, partial: Partial = False) -> pl.DataFrame:
    """Return a query's result. A query that reads a table with pending rows is refused, unless `partial`."""
    with (
        prepared_snapshot(open_lake(lake), query, partial, where) as current,
        _querying(current, query) as result,
    ):
        return results.to_frame(result)


@public
def export(
    lake: AnyLake,
    query: Query,
    output: Annotated[File | IO[bytes], Option("A file's name, or an open binary file.", has_flag=False)],
    *,
    format: Format = None,
    raw: Raw = False,
    where: Where = None,
    partial: Partial = False,
) -> None:
    """Write a query's result to a file. In CSV, an apostrophe guards text that a spreadsheet would run."""
    import pyarrow

    lake, form = open_lake(lake), formats.format_of(output, format)
    refuse_inputs(lake.catalog(), output)
    with prepared_snapshot(lake, query, partial, where) as current, _querying(current, query) as result:
        reader = result.to_arrow_reader(formats.BATCH_ROWS)
        first = next(filter(len, reader), None)
        batches = () if first is None else itertools.chain([first], reader)
        formats.save(pyarrow.RecordBatchReader.from_batches(reader.schema, batches), output, form, raw)
        for sentence in listing.advice(current, query) if first is None else ():
            log.warning(sentence)


@public
def views(lake: AnyLake) -> str:
    """Return a line for each view that has rows, grouped by topic."""
    with snapshot(lake, partial=True) as current:
        return listing.overview(current)


@public
def schema(lake: AnyLake, view: Annotated[str | None, Option("Only this view.")] = None) -> str:
    """Return every view and column with its meaning, in Markdown."""
    if view is not None:
        with snapshot(lake, partial=True) as current:
            return listing.description(current, view)
    with connect(lake) as connection:
        return reference.markdown(connection)


def narrowed(lake: Lake, selection: Selection, where: str | None, partial: bool = False) -> Selection:
    """Return the selection with only the keys that meet a condition on the view `results`."""
    if where is None:
        return selection
    if not where.strip():
        raise AttnlakeError("--where is empty. Give a condition, such as 'n > 50', or leave it out.")
    with prepared_snapshot(lake, f"results {where}", partial) as current:
        try:
            keys = current.keys_where(where)
        except AttnlakeError as error:
            raise type(error)(f"--where cannot be used. {error}") from error
        chosen = replace(selection, keys=keys if selection.keys is None else keys & selection.keys)
        kept, every = (each.rows(current.catalog).height for each in (chosen, selection))
    if not kept:
        raise AttnlakeError(
            f"No key meets --where {where}. `attnlake sql --describe results` lists the columns."
        )
    log.info("--where chose %s of %s.", f"{kept:,}", counted(every, "key"))
    return chosen


def prepared_snapshot(lake: Lake, query: str, partial: bool, where: str | None = None) -> Snapshot:
    """Return a snapshot whose files for the query have been checked, even if a job is compacting them."""

    def prepare() -> Snapshot:
        current = snapshot(lake, where=where, partial=partial)
        current.prepare(query)
        return current

    return lake.retry_if_changed(prepare)


@contextmanager
def _querying(current: Snapshot, query: str) -> Iterator[DuckDBPyRelation]:
    with current.querying(query) as result:
        if results.changes_only_temporary_database(current.connection, query):
            log.warning(
                "Nothing was kept: each query has a database of its own, which ends with it. Save a result "
                "with --output, or put the statements and the `select` that uses them in one query."
            )
        yield result
