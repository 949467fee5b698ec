"""This module counts what a lake holds and what is left to compute."""

from dataclasses import dataclass

import polars as pl

from attnlake.store.catalog.pending import due, pending
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import edit_tables, tables
from attnlake.store.files import paths
from attnlake.store.keys import Key, RunId
from attnlake.store.lake import Lake
from attnlake.store.upkeep.leftovers import find_leftovers
from attnlake.store.wording import counted, format_bytes


@dataclass(frozen=True)
class Status:
    """The counts and sizes of a lake. As a string, it is a summary of all but `families`."""

    location: str
    families: pl.DataFrame
    """One row for each (model, family). A capture that several share counts in the `bytes` of each.

    `edits` counts the edited passes that are stored for its keys, even from a donor that has since changed.
    """
    keys: int
    pending_keys: int
    captures: int
    tensor_bytes: int
    table_bytes: int
    leftover_bytes: int
    damaged_bytes: int
    catalog_bytes: int
    """The size of the commits, the checkpoints and `lake.duckdb`."""

    def __str__(self) -> str:
        text = (
            f"{self.location}: {counted(self.keys, 'key')} ({self.pending_keys:,} pending) in "
            f"{counted(self.captures, 'capture')}; tensors {format_bytes(self.tensor_bytes)}, "
            f"tables {format_bytes(self.table_bytes)}, catalog {format_bytes(self.catalog_bytes)}."
        )
        if self.leftover_bytes:
            size = format_bytes(self.leftover_bytes)
            text += f"\n{size} is still being written, or is left over and will be deleted by a later job."
        if self.damaged_bytes:
            text += f"\n{format_bytes(self.damaged_bytes)} was set aside in damaged/, which you may delete."
        return text


def status(lake: Lake, catalog: Catalog) -> Status:
    families = family_counts(catalog)
    tensor_bytes = sum(size for path, size in catalog.sizes.items() if path.startswith(paths.TENSORS))
    return Status(
        location=lake.location,
        families=families,
        keys=len(catalog.keys),
        pending_keys=int(families["pending"].sum()),
        captures=len(catalog.captures),
        tensor_bytes=tensor_bytes,
        table_bytes=sum(catalog.sizes.values()) - tensor_bytes,
        leftover_bytes=sum(leftover.size for leftover in find_leftovers(lake)),
        damaged_bytes=_bytes_in(lake, paths.DAMAGED),
        catalog_bytes=_bytes_in(lake, paths.CATALOG, paths.CHECKPOINTS, paths.DATABASE),
    )


def _bytes_in(lake: Lake, *places: str) -> int:
    return sum(info.size for place in places for info in lake.storage.files(place).values())


def family_counts(catalog: Catalog) -> pl.DataFrame:
    """Return the rows of `Status.families`, from the catalog alone."""
    captures = catalog.captures.frame.select("capture_id", bytes=pl.col("size") // pl.col("places"))
    waiting = pending(catalog, due(catalog), catalog.keys.frame)
    waiting = waiting.select("capture_id", "n").unique().with_columns(is_pending=True)
    keys = catalog.keys.frame.join(captures, on="capture_id", how="left", maintain_order="left")
    keys = keys.join(waiting, on=["capture_id", "n"], how="left", maintain_order="left")
    counts = keys.group_by("model", "family", maintain_order=True).agg(
        realizations=pl.col("realization").n_unique(),
        shortest=pl.min("n"),
        longest=pl.max("n"),
        keys=pl.len(),
        computed=pl.col("is_pending").null_count(),
        pending=pl.col("is_pending").count(),
        no_tensors=pl.col("bytes").null_count(),
        forecasts=0,
        edits=0,
        bytes=pl.col("bytes").filter(pl.col("capture_id").is_first_distinct()).sum(),
    )
    parts = pl.concat(catalog.parts(each.name).frame for each in (tables.FORECASTS, tables.SERIES_FORECASTS))
    forecasts = parts.group_by("model", "family").agg(forecasts=pl.col("covers").list.len().sum())
    counts = counts.with_columns(pl.exclude("model", "family").cast(pl.Int64))
    counts = counts.update(forecasts, on=["model", "family"]).update(_edits(catalog), on=["model", "family"])
    return counts.sort("model", maintain_order=True)


def _edits(catalog: Catalog) -> pl.DataFrame:
    """Count the edited passes of each model and family, from the catalog alone.

    The hash of the inputs is left out of a part's detail, so that a pass that was made again counts once.
    """
    keys, n = catalog.keys.frame, edit_tables.N_IN_DETAIL.alias("n")
    shared = catalog.parts(edit_tables.EFFECTS.name).frame.select("capture_id", n, "detail", "covers")
    own = catalog.parts(edit_tables.RUN_EFFECTS.name).frame.select(
        *RunId._fields, n, pl.col("detail").str.replace(r', "\w+"\]$', ""), "covers"
    )
    parts = pl.concat(
        [keys.join(shared, on=["capture_id", "n"]), keys.join(own, on=Key._fields)], how="diagonal"
    )
    places = parts.group_by(*Key._fields, "detail").agg(pl.col("covers").explode().n_unique())
    return places.group_by("model", "family").agg(edits=pl.sum("covers").cast(pl.Int64))
