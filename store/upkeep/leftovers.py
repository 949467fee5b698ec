"""Reclaiming files that no commit names."""

import time
from collections import defaultdict
from dataclasses import dataclass

from attnlake.store.definitions.records import Change
from attnlake.store.files import paths
from attnlake.store.lake import Lake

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
    sizes: dict[str, int] = defaultdict(int)
    modified: dict[str, float] = defaultdict(float)
    for folder in (paths.TENSORS, paths.TABLES, paths.SCRATCH):
        for file, info in lake.storage.files(folder).items():
            if unit := paths.unit_of(file):
                sizes[unit] += info.size
                modified[unit] = max(modified[unit], info.modified)
    catalog, deadline = lake.catalog(), time.time() - GRACE_SECONDS

    def reclaimable(unit: str) -> bool:
        if unit in catalog.abandoned:
            return True
        if unit in catalog.retired:
            return catalog.retired[unit] < deadline
        return modified[unit] < deadline or paths.writer_is_dead(unit)

    return [Leftover(unit, sizes[unit], reclaimable(unit)) for unit in sorted(sizes.keys() - catalog.paths)]


def reclaim(lake: Lake) -> int:
    """Delete the leftovers that may go, and return their size.

    They are first abandoned in a commit. A writer that was only stalled then fails to commit, rather
    than publishing files that are gone.
    """
    sizes = {left.path: left.size for left in find_leftovers(lake) if left.reclaimable}
    if not (sizes and lake.storage.writable):
        return 0
    lake.log.commit(lambda now: Change(abandon=tuple(sizes.keys() - now.paths - now.abandoned)))
    abandoned = sizes.keys() & lake.catalog().abandoned
    for path in abandoned:
        lake.storage.remove(path)
    return sum(sizes[path] for path in abandoned)
