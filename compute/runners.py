"""The runners, which run a job's tasks in this thread, on this machine's cores, or on a Dask cluster."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from attnlake.store.errors import AttnlakeError
from attnlake.store.runner import Result, Runner, Task

Progress = Callable[[str, int, int], None]
"""A function that is called with a stage's name, the steps done and the steps in all."""

_MOST_THREADS = 64
"""NumPy's and SciPy's OpenBLAS builds have buffers for no more callers."""


@dataclass(frozen=True)
class Shard:
    """One process's share of a job that `count` processes divide. `index` counts from 0."""

    index: int
    count: int

    @classmethod
    def parse(cls, text: str | None) -> "Shard":
        index, _, count = (text or "0/1").partition("/")
        if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
            raise AttnlakeError(f"--shard {text} is invalid. Write I/K, such as 0/4, with I from 0 to K − 1.")
        return cls(int(index), int(count))


WHOLE_JOB = Shard(0, 1)


@dataclass(frozen=True)
class TaskRunner:
    """A runner of a job's tasks on any `concurrent.futures` executor."""

    progress: Progress | None = None
    shard: Shard = WHOLE_JOB
    executor: Executor | None = None
    """The executor, or None to run the tasks one after another in this thread."""
    window: int = 256
    """The most tasks submitted and not yet collected, which bounds memory and the work a kill can lose."""
    is_remote: bool = False

    def run(
        self, stage: str, function: Callable[[Task], Result], tasks: Iterable[Task], total: int
    ) -> Iterator[Result]:
        report = self.progress if self.progress and total else lambda *_: None
        report(stage, 0, total)
        for done, result in enumerate(self._results(function, iter(tasks)), 1):
            yield result
            report(stage, done, total)

    def run_lots(
        self, stage: str, function: Callable[[list[Task], Callable[[], None]], Result], lots: list[list[Task]]
    ) -> Iterator[Result]:
        total, done = sum(map(len, lots)), itertools.count(1)
        report = self.progress if self.progress and total else lambda *_: None
        report(stage, 0, total)
        if self.executor is None:
            yield from (function(lot, lambda: report(stage, next(done), total)) for lot in lots)
            return
        finished = 0
        for size, result in self._results(partial(_run_lot, function), iter(lots)):
            yield result
            finished += size
            report(stage, finished, total)

    def call(self, function: Callable[[Task], Result], task: Task) -> Result:
        [result] = self._results(function, iter([task]))
        return result

    def share(self, items: Iterable[Task]) -> list[Task]:
        return list(items)[self.shard.index :: self.shard.count]

    def _results(self, function: Callable[[Task], Result], tasks: Iterator[Task]) -> Iterator[Result]:
        if self.executor is None:
            yield from map(function, tasks)
            return
        running: set[Future[Result]] = set()
        try:
            while True:
                more = itertools.islice(tasks, self.window - len(running))
                running.update(self.executor.submit(function, task) for task in more)
                if not running:
                    return
                finished, running = wait(running, return_when=FIRST_COMPLETED)
                yield from (future.result() for future in finished)
        except BrokenExecutor as error:
            raise AttnlakeError(
                "A worker died, perhaps for lack of memory. Finished work is kept: run the command again."
            ) from error
        finally:
            for future in running:
                future.cancel()


def _run_lot(
    function: Callable[[list[Task], Callable[[], None]], Result], lot: list[Task]
) -> tuple[int, Result]:
    return len(lot), function(lot, lambda: None)


@contextmanager
def local(workers: int | None, progress: Progress | None, shard: Shard = WHOLE_JOB) -> Iterator[Runner]:
    """Yield a runner with a thread for each core. BLAS gets one: eigensolves gain little from more."""
    import scipy.linalg  # noqa: F401  # Its BLAS must be loaded before its threads can be limited.
    from threadpoolctl import threadpool_limits

    if workers is not None and workers < 1:
        raise AttnlakeError(f"--workers cannot be {workers}. Give 1 or more.")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    count = min(workers or cores, _MOST_THREADS)
    with threadpool_limits(1, user_api="blas"), ThreadPoolExecutor(count) as executor:
        yield TaskRunner(progress, shard, executor, window=2 * count)


@contextmanager
def remote(
    scheduler: str | Executor, progress: Progress | None, shard: Shard = WHOLE_JOB
) -> Iterator[Runner]:
    """Yield a runner on a Dask cluster, or on the given executor."""
    if isinstance(scheduler, Executor):
        yield TaskRunner(progress, shard, scheduler, is_remote=True)
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise AttnlakeError("--scheduler needs Dask: pip install 'dask[distributed]'.") from error
    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise AttnlakeError(
            f"No Dask scheduler answers at {scheduler}. Start one with `dask scheduler`, and give the "
            "address that it prints."
        ) from error
    with client:
        try:
            yield TaskRunner(progress, shard, client.get_executor(pure=False), window=1024, is_remote=True)
        except KilledWorker as error:
            raise AttnlakeError(
                "One task killed every worker that tried it, perhaps for lack of memory. Finished work is "
                "kept: give the workers more memory and run the same command again."
            ) from error
