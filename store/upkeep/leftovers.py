"""Reclaiming files that no commit names."""

import time
from collections import defaultdict
from dataclasses import dataclass

from attnlake.store.definitions.records import Change
from attnlake.store.files import paths
from attnlake.store.lake import Lake
from attnlake.store.upkeep.take_back import take_back

GRACE_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Leftover:
    path: str
    size: int
    reclaimable: bool


def find_leftovers(lake: Lake) -> list[Leftover]:
    """Uncommitted and superseded files.

    One may go if its writer was a process of this machine that has ended, or if nothing in it has
    changed for a day. A superseded file gets the day too, since an open reader may still use it.
    """
    storage = lake.storage
    files = storage.files(paths.TENSORS) | storage.files(paths.TABLES) | storage.files(paths.SCRATCH)
    if storage.folder:
        beside = [*storage.names(""), *(f"{paths.CATALOG}/{name}" for name in storage.names(paths.CATALOG))]
        for draft in filter(paths.unit_of, beside):
            files |= storage.files(draft)
    sizes: dict[str, int] = defaultdict(int)
    modified: dict[str, float] = defaultdict(float)
    for file, info in files.items():
        if unit := paths.unit_of(file):
            sizes[unit] += info.size
            modified[unit] = max(modified[unit], info.modified)
    catalog, deadline = lake.catalog(), time.time() - GRACE_SECONDS

    def reclaimable(unit: str) -> bool:
        if unit in catalog.abandoned:
            return True
        if unit in catalog.set_aside:
            return False  # It has come back, and is for `take_back` to judge.
        if unit in catalog.retired:
            return catalog.retired[unit] < deadline
        return modified[unit] < deadline or paths.writer_is_dead(unit)

    return [Leftover(unit, sizes[unit], reclaimable(unit)) for unit in sorted(sizes.keys() - catalog.paths)]


def reclaim(lake: Lake) -> None:
    """Delete the leftovers that may go."""
    lake.log.read_whole()
    if lake.storage.writable:
        take_back(lake)
        delete(lake, {leftover.path for leftover in find_leftovers(lake) if leftover.reclaimable})


def delete_superseded(lake: Lake) -> None:
    """Delete the replaced files now, and not after their day of grace."""
    superseded = lake.catalog().retired.keys() - lake.catalog().set_aside.keys()
    delete(lake, superseded & {leftover.path for leftover in find_leftovers(lake)})


def delete(lake: Lake, leftovers: set[str]) -> None:
    """They are first abandoned in a commit. A writer that was only stalled then fails to commit, rather than
    publishing files that are gone."""
    if not leftovers:
        return
    lake.commit(lambda now: Change(abandon=tuple(leftovers - now.paths - now.abandoned)))
    catalog = lake.catalog()
    for path in (leftovers & catalog.abandoned) - catalog.paths:
        lake.storage.remove(path)
