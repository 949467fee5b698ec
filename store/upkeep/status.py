"""What a lake holds, and what is left to do."""

from dataclasses import dataclass

import polars as pl

from attnlake.store.catalog.pending import due, pending
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.files import paths
from attnlake.store.lake import Lake
from attnlake.store.upkeep.leftovers import find_leftovers


@dataclass(frozen=True)
class Status:
    location: str
    families: pl.DataFrame
    """One row for each (model, family). A capture that several share counts in the `bytes` of each."""
    keys: int
    pending_keys: int
    captures: int
    tensor_bytes: int
    table_bytes: int
    leftover_bytes: int
    damaged_bytes: int
    catalog_bytes: int = 0
    """Of the commits, the checkpoints and `lake.duckdb`."""


def status(lake: Lake, catalog: Catalog) -> Status:
    families = _families(catalog)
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


def _families(catalog: Catalog) -> pl.DataFrame:
    captures = catalog.captures.frame.select("capture_id", bytes=pl.col("size") // pl.col("places"))
    waiting = pending(catalog, due(catalog), catalog.keys.frame)
    waiting = waiting.select("capture_id", "n").unique().with_columns(is_pending=True)
    keys = catalog.keys.frame.join(captures, on="capture_id", how="left", maintain_order="left").join(
        waiting, on=["capture_id", "n"], how="left", maintain_order="left"
    )
    counts = keys.group_by("model", "family", maintain_order=True).agg(
        realizations=pl.col("realization").n_unique(),
        shortest=pl.min("n"),
        longest=pl.max("n"),
        keys=pl.len(),
        computed=pl.col("is_pending").null_count(),
        pending=pl.col("is_pending").count(),
        no_tensors=pl.col("bytes").null_count(),
        forecasts=0,
        bytes=pl.col("bytes").filter(pl.col("capture_id").is_first_distinct()).sum(),
    )
    forecasts = pl.concat(
        catalog.parts(each.name).frame for each in (tables.FORECASTS, tables.SERIES_FORECASTS)
    )
    counted = forecasts.group_by("model", "family").agg(forecasts=pl.col("covers").list.len().sum())
    counts = counts.with_columns(pl.exclude("model", "family").cast(pl.Int64)).update(
        counted, on=["model", "family"]
    )
    return counts.sort("model", maintain_order=True)
