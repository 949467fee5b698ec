"""Memory and storage of long prompts, and the speed of lakes of the paper's size or of many captures."""

import gc
import itertools
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import click
import numpy as np

from attnlake import api
from attnlake.compute.runners import TaskRunner
from attnlake.ingest.inputs.families import MAIN
from attnlake.store import Lake
from attnlake.store.draft import commit
from attnlake.store.upkeep import compact
from attnlake.store.wording import format_bytes

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import made_up

LAYERS = 28
SCALARS = ("fiedler", "hfer", "spectral_entropy", "effective_support")
SCALARS += ("gini", "sink_mass", "positional_hfer", "positional_support")
ONE_ROW = "from layer_diagnostics where family = 'walk-0' and realization = 7 and layer = 1"


def timed(label: str, *calls: Callable[[], object]) -> None:
    """The calls take turns, so that a shared machine's slow spells fall on all alike."""
    rounds = [[timeit.timeit(call, "gc.enable()", number=1) for call in calls] for _ in range(7)]
    click.echo(f"{label}: {', '.join(f'{seconds:.2f} s' for seconds in np.median(rounds, axis=0))}")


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


def fill_with_small_captures(folder: str) -> None:
    """As a hundred jobs of a thousand would leave it."""
    lake, tables = Lake.create(folder), random_tables(np.random.default_rng(0), [20], layers=2)
    for job in range(100):
        made = [made_up.contents("made-up", f"walk-{job}", index, [20], tables) for index in range(1000)]
        commit(lake, [r for records, _ in made for r in records], [p for _, parts in made for p in parts])
        compact.tidy(lake, TaskRunner())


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
    """From 1,000 real captures to 10,000, of a tiny random model at n = 20."""
    import tiny

    with tempfile.TemporaryDirectory() as folder:
        lakes, model = [Path(folder, "small"), Path(folder, "large")], tiny.save(Path(folder, "model"))
        seeds = itertools.count()

        def add(lake: Path, count: int, seed: int | None = None) -> None:
            seed = next(seeds) if seed is None else seed
            series = np.random.default_rng(seed).random(10 * count)
            options = {"name": f"walk-{seed}", "window": 10, "realizations": count, "lengths": 20}
            api.ingest(lake, model=model, series=series, **options)
            api.compute(lake)

        add(lakes[0], 1000)
        shutil.copytree(*lakes)
        seconds = [timeit.timeit(partial(add, lakes[1], 1000), "gc.enable()", number=1) for _ in range(9)]
        click.echo(f"seconds for each further 1,000: {np.round(seconds).tolist()}")
        for lake in lakes:
            files = sum(len(names) for _, _, names in os.walk(lake))
            click.echo(f"{api.status(lake).captures:,} captures in {files:,} files")
        gc.freeze()  # A command with nothing to do has no torch heap for the collector to walk.
        timed("ingest and compute of one more", *(partial(add, lake, 1) for lake in lakes))
        timed("the same with nothing to do", *(partial(add, lake, 1, seed=0) for lake in lakes))
        for arguments in (["sql", ONE_ROW], ["status"]):
            timed(
                f"attnlake {arguments[0]}", *(partial(attnlake, *arguments, "--lake", lake) for lake in lakes)
            )


@main.command()
def large() -> None:
    """A made-up lake of 100,000 small captures, with the records and rows of 2 layers and no tensors."""
    with tempfile.TemporaryDirectory() as lake:
        # In a process of its own: a child's peak memory starts at its parent's.
        with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
            pool.submit(fill_with_small_captures, lake).result()
        for arguments in (["status"], ["sql", ONE_ROW]):
            command = partial(attnlake, *arguments, "--lake", lake)
            timed(f"attnlake {arguments[0]}, {format_bytes(command())} at its peak", command)


if __name__ == "__main__":
    main()
