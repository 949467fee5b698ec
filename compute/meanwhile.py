"""Computing captures as a GPU commits them, so that the cores do not wait for the whole ingest."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress

import polars as pl

from attnlake.compute import job
from attnlake.compute.job import Computed
from attnlake.compute.methods import Method
from attnlake.compute.runners import local
from attnlake.store.catalog.selection import Selection
from attnlake.store.errors import DamageError
from attnlake.store.lake import Lake

_PAUSE = 0.5
_SHARES_THE_CORES = pl.col("device") == "cpu"


@contextmanager
def computing(lake: Lake, chosen: list[Method], workers: int | None) -> Iterator[Future[Computed]]:
    """Put an ingest inside it. Afterwards the future says what was done, and the rest is still pending."""
    ended, known = threading.Event(), lake.catalog().captures.frame["capture_id"]
    with ThreadPoolExecutor(1) as thread:
        try:
            yield thread.submit(_follow, lake.location, known, chosen, workers, ended)
        finally:
            ended.set()


def _follow(
    location: str, known: pl.Series, chosen: list[Method], workers: int | None, ended: threading.Event
) -> Computed:
    lake, done = Lake(location, must_exist=False), Computed(captures=0, graphs=0)
    while chosen and not ended.wait(_PAUSE):
        if lake.id is None:
            lake = Lake(location, must_exist=False)
        captures = lake.catalog().captures.frame
        new = captures.filter(~pl.col("capture_id").is_in(known.implode()))
        known = captures["capture_id"]
        if new.filter(_SHARES_THE_CORES).height:
            break
        if new.height:
            selection = Selection(new["model"].unique().to_list(), new["family"].unique().to_list())
            with suppress(DamageError), local(workers, None) as runner:  # What follows the ingest reports it.
                done += job.compute(lake, chosen, runner, selection, stop=ended)
    return done
