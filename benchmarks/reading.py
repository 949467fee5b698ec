"""The time and memory that it takes to read a series from large CSV files of several shapes."""

import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime
from pathlib import Path
from typing import Any

import click
import numpy as np
import polars as pl

from attnlake.ingest.inputs.series import read_series
from attnlake.ingest.study.options import IngestOptions
from attnlake.queries.formats import format_table
from attnlake.store.wording import format_bytes

SIZES = (25 * 10**6, 250 * 10**6)


def noise(rows: int, digits: int) -> pl.Series:
    return pl.Series(np.random.default_rng(0).normal(20, 5, rows).round(digits))


def minutes(steps: np.ndarray) -> pl.Series:
    return pl.Series(np.datetime64(datetime(1990, 1, 1)) + steps * np.timedelta64(1, "m")).dt.to_string(
        "%F %T"
    )


def dated(rows: int) -> str:
    return pl.DataFrame({"time": minutes(-np.arange(rows)), "v": noise(rows, 4)}).write_csv()


def long(rows: int) -> str:
    ids = "site-" + pl.Series(np.arange(rows) % 1000).cast(pl.String)
    frame = pl.DataFrame({"id": ids, "time": minutes(np.arange(rows) // 1000), "v": noise(rows, 3)})
    return frame.write_csv(quote_style="non_numeric", line_terminator="\r\n")


def columns(rows: int) -> str:
    frame = pl.DataFrame(noise(10 * rows, 4).to_numpy().reshape(rows, 10))
    return frame.write_csv(separator=";", decimal_comma=True)


def lone(rows: int) -> str:
    return noise(rows, 6).to_frame("v").write_csv()


def wide(rows: int) -> str:
    return pl.DataFrame(noise(1000 * rows, 6).to_numpy().reshape(rows, 1000)).write_csv(include_header=False)


SHAPES: dict[str, tuple[Callable[[int], str], dict[str, Any]]] = {
    "A time and a value, newest first": (dated, {}),
    "1,000 ids in long format, quoted": (long, {"group": "id"}),
    "Ten columns with decimal commas": (columns, {"column": 3}),
    "One column": (lone, {}),
    "Rows of 1,000 values": (wide, {"rows": True}),
}


def write(path: Path, shape: str, size: int) -> None:
    make, _ = SHAPES[shape]
    path.write_text(make(size * 2000 // len(make(2000))), "utf-8", newline="")


def measure(path: Path, shape: str) -> tuple[float, int]:
    start = time.perf_counter()
    read_series(IngestOptions.read({"series": path, **SHAPES[shape][1]}))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - start, peak


@click.command(help=__doc__)
def main() -> None:
    rows = []
    # Each call has a process of its own, and so its own peak.
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with pool, tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "series.csv")
        for shape in SHAPES:
            rows.append([shape])
            for size in SIZES:
                pool.submit(write, path, shape, size).result()
                seconds, peak = pool.submit(measure, path, shape).result()
                rows[-1].append(f"{seconds:.1f} s, {format_bytes(peak)}")
    click.echo(format_table(["shape", *map(format_bytes, SIZES)], rows))


if __name__ == "__main__":
    main()
