"""Opening a lake for a public call, and leaving it tidy afterwards."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import AbstractContextManager, contextmanager, suppress

from attnlake.compute.runners import Progress, Shard, TaskRunner, local, remote
from attnlake.queries.connection import refresh
from attnlake.store.errors import DamageError
from attnlake.store.lake import Lake, Location
from attnlake.store.runner import Runner
from attnlake.store.upkeep.compact import tidy


def open_lake(lake: Lake | Location, must_exist: bool = True) -> Lake:
    return lake if isinstance(lake, Lake) else Lake(lake, must_exist=must_exist)


@contextmanager
def refreshing(lake: Lake | Location) -> Iterator[Lake]:
    """Open a lake, and bring `lake.duckdb` up to date at the end, even if the work fails."""
    lake = open_lake(lake)
    try:
        yield lake
    finally:
        with suppress(DamageError):  # The work itself has reported the damage.
            if not lake.is_in_history:  # Otherwise the command's last commit is still to come.
                refresh(lake)


@contextmanager
def writing(lake: Lake | Location, progress: Progress | None = None) -> Iterator[Lake]:
    """Open a lake for a job. At the end, compact what the job committed, and update `lake.duckdb`."""
    with refreshing(lake) as lake:
        before = lake.catalog().position
        yield lake
        if lake.storage.writable and lake.catalog().position != before:
            tidy(lake, TaskRunner(progress))


def cluster_or_cores(
    scheduler: str | Executor | None, workers: int | None, progress: Progress | None, shard: str | None = None
) -> AbstractContextManager[Runner]:
    share = Shard.parse(shard)
    return remote(scheduler, progress, share) if scheduler else local(workers, progress, share)
