"""What a lake holds, and what is left to do."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from attnlake.store import layout
from attnlake.store.catalog import Catalog
from attnlake.store.lake import Lake
from attnlake.store.leftovers import find_leftovers
from attnlake.store.records import Capture, Entry, Slot

Finished = Callable[[Catalog, Capture], set[int]]
"""The lengths at which a capture has no table left to compute."""

_COUNTS = (
    "realizations",
    "shortest",
    "longest",
    "keys",
    "computed",
    "pending",
    "no_tensors",
    "forecasts",
    "bytes",
)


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


def status(lake: Lake, finished: Finished) -> Status:
    catalog = lake.catalog()
    groups: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in catalog.keys.values():
        groups[entry.key[:2]].append(entry)
    done = {capture.id: finished(catalog, capture) for capture in catalog.captures.values()}
    rows = [(*names, *_count(catalog, entries, done)) for names, entries in groups.items()]
    schema = {"model": pl.String, "family": pl.String, **dict.fromkeys(_COUNTS, pl.Int64)}
    families = pl.DataFrame(rows, schema=schema, orient="row").sort("model", maintain_order=True)
    return Status(
        location=lake.location,
        families=families,
        keys=len(catalog.keys),
        pending_keys=int(families["pending"].sum()),
        captures=len(catalog.captures),
        tensor_bytes=sum(capture.tensors.size for capture in catalog.captures.values() if capture.tensors),
        table_bytes=sum(part.size for part in catalog.parts),
        leftover_bytes=sum(leftover.size for leftover in find_leftovers(lake)),
        damaged_bytes=sum(info.size for info in lake.storage.files(layout.DAMAGED).values()),
    )


def _count(catalog: Catalog, entries: list[Entry], done: dict[str, set[int]]) -> tuple[int, ...]:
    runs, lengths = {entry.key[:3] for entry in entries}, [entry.key.n for entry in entries]
    captures = [catalog.captures[entry.capture] for entry in entries]
    waiting = sum(entry.key.n not in done[entry.capture] for entry in entries)
    slots = (Slot(table="forecasts", model=model, family=family, realization=r) for model, family, r in runs)
    return (
        *(len(runs), min(lengths), max(lengths), len(entries), len(entries) - waiting, waiting),
        sum(capture.tensors is None for capture in captures),
        sum(len(catalog.covered(slot)) for slot in slots),
        sum({capture.id: capture.tensors.size for capture in captures if capture.tensors}.values()),
    )
