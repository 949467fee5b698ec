"""What a lake holds, and what is left to do."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import get_type_hints

import polars as pl

from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.definitions.records import Capture, Entry
from attnlake.store.files import paths
from attnlake.store.lake import Lake
from attnlake.store.upkeep.leftovers import find_leftovers

FinishedLengths = Callable[[Catalog, Capture], set[int]]
"""The lengths at which a capture has no table left to compute."""


@dataclass(frozen=True)
class FamilyStatus:
    model: str
    family: str
    realizations: int
    shortest: int
    longest: int
    keys: int
    computed: int
    pending: int
    no_tensors: int
    forecasts: int
    bytes: int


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


def status(lake: Lake, finished: FinishedLengths) -> Status:
    catalog = lake.catalog()
    groups: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in catalog.keys.values():
        groups[entry.key.model, entry.key.family].append(entry)
    done = {capture.id: finished(catalog, capture) for capture in catalog.captures.values()}
    rows = [asdict(_family_status(catalog, entries, done)) for entries in groups.values()]
    families = pl.DataFrame(rows, schema=get_type_hints(FamilyStatus)).sort("model", maintain_order=True)
    return Status(
        location=lake.location,
        families=families,
        keys=len(catalog.keys),
        pending_keys=int(families["pending"].sum()),
        captures=len(catalog.captures),
        tensor_bytes=_tensor_bytes(catalog.captures.values()),
        table_bytes=sum(part.size for part in catalog.parts),
        leftover_bytes=sum(leftover.size for leftover in find_leftovers(lake)),
        damaged_bytes=sum(info.size for info in lake.storage.files(paths.DAMAGED).values()),
    )


def _family_status(catalog: Catalog, entries: list[Entry], done: dict[str, set[int]]) -> FamilyStatus:
    keys = [entry.key for entry in entries]
    runs = {key.run for key in keys}
    captures = {entry.capture: catalog.captures[entry.capture] for entry in entries}
    computed = sum(entry.key.n in done[entry.capture] for entry in entries)
    return FamilyStatus(
        model=keys[0].model,
        family=keys[0].family,
        realizations=len(runs),
        shortest=min(key.n for key in keys),
        longest=max(key.n for key in keys),
        keys=len(keys),
        computed=computed,
        pending=len(keys) - computed,
        no_tensors=sum(captures[entry.capture].tensors is None for entry in entries),
        forecasts=sum(len(catalog.covered(tables.FORECASTS.slot(run))) for run in runs),
        bytes=_tensor_bytes(captures.values()),
    )


def _tensor_bytes(captures: Iterable[Capture]) -> int:
    return sum(capture.tensors.size for capture in captures if capture.tensors)
