"""Memory and storage of long prompts, and the speed of a lake of the paper's size."""

import itertools
import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import click
import numpy as np

from attnlake import api
from attnlake.compute.runners import TaskRunner
from attnlake.ingest.inputs.families import MAIN
from attnlake.store import Lake
from attnlake.store.upkeep import compact
from attnlake.store.wording import format_bytes

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import made_up

LAYERS = 28
SCALARS = ("fiedler", "hfer", "spectral_entropy", "effective_support")
SCALARS += ("gini", "sink_mass", "positional_hfer", "positional_support")


def timed(label: str, call: Callable[[], object]) -> None:
    seconds = timeit.repeat(call, "gc.enable()", number=1, repeat=7)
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


def random_tables(rng: np.random.Generator, lengths: Iterable[int], layers: int) -> dict[str, list[dict]]:
    rows = []
    for n, layer in itertools.product(lengths, range(1, layers + 1)):
        values = np.sort(rng.random(n, np.float32))
        lists = {
            "eigenvalues": values,
            "energies": rng.random(n, np.float32),
            "normalized_eigenvalues": values[:11],
            "energy_shares": values[:100] / n,
        }
        scalars = dict(zip(SCALARS, rng.random(len(SCALARS)), strict=True))
        scalars |= {"total_energy": n / 2, "hub_share": 0.03, "hub_node": 1}
        rows.append({"n": n, "layer": layer, **lists, **scalars})
    in_every_layer = dict.fromkeys(["diagnostics", "modes", "baselines", "hubs"], rows)
    return in_every_layer | {"svd": rows[layers - 1 :: layers]}


def fill(lake: Lake, realizations: int, lengths: range) -> None:
    rng = np.random.default_rng(0)
    for family, realization in itertools.product(MAIN, range(realizations)):
        made_up.add(lake, "made-up", family, realization, lengths, random_tables(rng, lengths, LAYERS))
    compact.tidy(lake, TaskRunner())  # As a job does last.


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


if __name__ == "__main__":
    main()
