"""Memory and storage of long prompts, and the speed of SQL on made-up lakes of the paper's size."""

import gc
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import numpy as np

from attnlake import api
from attnlake.ingest.inputs.families import MAIN
from attnlake.store import Lake
from attnlake.store.errors import format_bytes

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import made_up

LAYERS = 28
SCALARS = ("fiedler", "hfer", "spectral_entropy", "effective_support")
SCALARS += ("gini", "sink_mass", "positional_hfer", "positional_support")


def timed(label: str, call: Callable[[], object]) -> None:
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    click.echo(f"{label}: {np.median(seconds):.2f} s")


def attnlake(*arguments: object) -> int:
    """Run a command, and return its peak memory. It starts no other process."""
    command = [sys.executable, "-m", "attnlake.cli", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise click.ClickException(f"Failed: {' '.join(command)}")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def fill(lake: Lake, realizations: int, lengths: range) -> None:
    rng = np.random.default_rng(0)
    for family in MAIN:
        for realization in range(realizations):
            rows = []
            for n in lengths:
                for layer in range(1, LAYERS + 1):
                    values = np.sort(rng.random(n, np.float32))
                    row = {
                        "n": n,
                        "layer": layer,
                        "eigenvalues": values,
                        "energies": rng.random(n, np.float32),
                    }
                    row |= {
                        "total_energy": n / 2,
                        "normalized_eigenvalues": values[:11],
                        "energy_shares": values[:100] / n,
                    }
                    rows.append(row | dict(zip(SCALARS, rng.random(8), strict=True)))
            tables = dict.fromkeys(["diagnostics", "modes", "baselines"], rows) | {
                "svd": rows[LAYERS - 1 :: LAYERS]
            }
            made_up.add(lake, "made-up", family, realization, lengths, tables)


@click.group(chain=True, help=__doc__)
def main() -> None:
    pass


@main.command()
def memory() -> None:
    """SmolLM2-135M at n = 100…2000 and half precision, for one realization and for three."""
    for count in (1, 3):
        with tempfile.TemporaryDirectory() as lake:
            options = ["--family", "logistic-3.9", "--lengths", "100:2000:100", "--precision", "half"]
            peaks = (
                attnlake("ingest", *options, "--realizations", count, "--lake", lake),
                attnlake("compute", "--lake", lake),
            )
            status = api.status(lake)
            click.echo(
                f"{count} realizations: ingest {format_bytes(peaks[0])}, compute "
                f"{format_bytes(peaks[1])}; stored {format_bytes(status.tensor_bytes + status.table_bytes)}"
            )


@main.command()
def queries() -> None:
    """A lake of the paper's size. Each time includes opening it and connecting."""
    timed("attnlake --help", partial(attnlake, "--help"))
    with tempfile.TemporaryDirectory() as lake:
        fill(Lake.create(lake), 20, range(100, 2001, 100))
        click.echo(
            api.sql(lake, "select count(*) as graphs, sum(n) as modes from layer_diagnostics").row(
                0, named=True
            )
        )
        for query in ("from diagnostic_summary", "from hfer_at(0.3)", "from findings"):
            timed(query, partial(api.sql, lake, query))
        click.echo(f"report, with no token graphs: {format_bytes(Path(api.report(lake)).stat().st_size)}")


@main.command()
def growth() -> None:
    """Ten times the captures, from a tiny random model, so that the lake is real throughout."""
    import tiny

    with tempfile.TemporaryDirectory() as folder:
        lake, model = Path(folder, "lake"), tiny.save(Path(folder, "model"))
        for realizations in (35, 350):
            options = {
                "family": "logistic-3.9,logistic-4.0",
                "realizations": realizations,
                "lengths": "10:29",
            }
            ingest = partial(api.ingest, lake, model=model, **options)
            ingest()
            api.compute(lake)
            gc.freeze()  # A command with nothing to do has no torch heap for the collector to walk.
            status = api.status(lake)
            click.echo(f"{status.captures:,} captures, {status.keys:,} keys")
            timed("  status", partial(api.status, lake))
            timed("  diagnostic_summary", partial(api.sql, lake, "from diagnostic_summary"))
            timed("  ingest, nothing to do", ingest)
            timed("  compute, nothing to do", partial(api.compute, lake))


if __name__ == "__main__":
    main()
