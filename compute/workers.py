"""The executors that run tasks: this machine's cores, or a Dask cluster."""

import os
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager

import scipy.linalg  # noqa: F401  # Its BLAS must be loaded before its threads can be limited.
from threadpoolctl import threadpool_limits

from attnlake.store.errors import AttnlakeError
from attnlake.store.tasks import Progress, Runner

_MOST_THREADS = 64
"""NumPy's and SciPy's OpenBLAS builds have buffers for no more callers."""


@contextmanager
def local(workers: int | None, progress: Progress | None) -> Iterator[Runner]:
    """One thread for each core, each with single-threaded BLAS: eigensolves gain little from more."""
    if workers is not None and workers < 1:
        raise AttnlakeError(f"--workers cannot be {workers}. Give 1 or more.")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    count = min(workers or cores, _MOST_THREADS)
    with threadpool_limits(1, user_api="blas"), ThreadPoolExecutor(count) as executor:
        yield Runner(executor, progress, window=2 * count)


@contextmanager
def remote(scheduler: str | Executor, progress: Progress | None) -> Iterator[Runner]:
    if isinstance(scheduler, Executor):
        yield Runner(scheduler, progress)
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise AttnlakeError("--scheduler needs the cluster extra: pip install '.[cluster]'.") from error
    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise AttnlakeError(
            f"No Dask scheduler answers at {scheduler}. Start one with `dask scheduler`, and give the "
            "address that it prints."
        ) from error
    with client:
        try:
            yield Runner(client.get_executor(pure=False), progress, window=1024)
        except KilledWorker as error:
            raise AttnlakeError(
                "One task killed every worker that tried it, perhaps for lack of memory. Finished work is "
                "kept: give the workers more memory and run the same command again."
            ) from error
