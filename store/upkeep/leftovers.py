"""This module finds and deletes leftovers: files that the catalog does not name."""

import time
from collections import defaultdict
from dataclasses import dataclass

from attnlake.store.definitions.records import Change
from attnlake.store.files import paths
from attnlake.store.lake import Lake
from attnlake.store.upkeep.undo_repair import undo_repairs

GRACE_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Leftover:
    path: str
    size: int
    reclaimable: bool


def find_leftovers(lake: Lake) -> list[Leftover]:
    """List the files that were never committed, or that have been replaced.

    A leftover is reclaimable if its writer was a process on this machine that has ended, or if nothing in it
    has changed for a day. A replaced file is kept for a day too, since an open reader may still use it.
    """
    storage = lake.storage
    files = storage.files(paths.TENSORS) | storage.files(paths.TABLES) | storage.files(paths.SCRATCH)
    if storage.folder:
        beside = [*storage.names(""), *(f"{paths.CATALOG}/{name}" for name in storage.names(paths.CATALOG))]
        for draft in filter(paths.item_containing, beside):
            files |= storage.files(draft)
    sizes: dict[str, int] = defaultdict(int)
    modified: dict[str, float] = defaultdict(float)
    for file, info in files.items():
        if item := paths.item_containing(file):
            sizes[item] += info.size
            modified[item] = max(modified[item], info.modified)
    catalog, deadline = lake.catalog(), time.time() - GRACE_SECONDS

    def reclaimable(item: str) -> bool:
        if item in catalog.abandoned:
            return True
        if item in catalog.set_aside:
            return False  # The file has been restored, so `undo_repairs` decides.
        if item in catalog.retired:
            return catalog.retired[item] < deadline
        return modified[item] < deadline or paths.writer_is_dead(item)

    return [Leftover(item, sizes[item], reclaimable(item)) for item in sorted(sizes.keys() - catalog.paths)]


def reclaim(lake: Lake) -> None:
    """Delete the reclaimable leftovers, after taking back any set-aside file that has been restored."""
    lake.log.read_whole()
    if lake.storage.writable:
        undo_repairs(lake)
        _delete(lake, {leftover.path for leftover in find_leftovers(lake) if leftover.reclaimable})


def delete_superseded(lake: Lake) -> None:
    """Delete the replaced files now, and not after their day of grace."""
    superseded = lake.catalog().retired.keys() - lake.catalog().set_aside.keys()
    _delete(lake, superseded & {leftover.path for leftover in find_leftovers(lake)})


def _delete(lake: Lake, leftovers: set[str]) -> None:
    """Abandon the paths in a commit, and then delete them.

    A writer that had only stalled then fails to commit, and so cannot publish files that are gone.
    """
    if not leftovers:
        return
    lake.commit(lambda now: Change(abandon=tuple(leftovers - now.paths - now.abandoned)))
    catalog = lake.catalog()
    for path in (leftovers & catalog.abandoned) - catalog.paths:
        lake.storage.remove(path)
