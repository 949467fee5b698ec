"""How time and memory grow with the number of prompts. The model is tiny, so that the lake's costs show.

Each figure is that of a whole command, in a process of its own.
"""

import csv
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
from scale import attnlake

from attnlake.store.wording import format_bytes

_TESTS = Path(__file__).parents[1] / "tests"
_SAVE_MODEL = "import pathlib, sys, tiny; tiny.save(pathlib.Path(sys.argv[1]))"


def prepare(folder: Path, count: int) -> list[object]:
    """Write short prompts with two labels, and a random model of 2 layers and 4 heads.

    Return the options that ingest them into the folder's `lake`.
    """
    folder.mkdir(parents=True, exist_ok=True)
    prompts, model, rng = folder / "prompts.csv", folder.resolve() / "model", random.Random(0)
    with prompts.open("w", newline="") as file:
        csv.writer(file).writerow(["text", "label", "topic"])
        for index in range(count):
            text = "".join(rng.choices("abcdef ", k=rng.randrange(15, 40 + 5 * (index % 2))))
            csv.writer(file).writerow([f"a{text}.", index % 2, f"topic {index % 7}"])
    # In a process of its own, since a child's peak memory starts at its parent's.
    subprocess.run([sys.executable, "-c", _SAVE_MODEL, model], cwd=_TESTS, check=True, capture_output=True)
    return ["--prompts", prompts, "--model", model, "--label", "tiny", "--lake", folder / "lake"]


def measure(count: int, *command: object) -> None:
    start = time.perf_counter()
    peak = attnlake(*command)
    click.echo(f"{command[0]} of {count:,}: {time.perf_counter() - start:.1f} s, {format_bytes(peak)}")


@click.group(chain=True, help=__doc__)
def main() -> None:
    pass


@main.command()
@click.option("--prompts", "counts", multiple=True, default=[10_000, 100_000], show_default=True)
@click.option("--folder", type=Path, help="Keep each lake in a subfolder of this one, named for its size.")
def study(counts: tuple[int, ...], folder: Path | None) -> None:
    """`run --keep none`, then `compare` and `detect`."""
    for count in counts:
        with tempfile.TemporaryDirectory() as scratch:
            own = (folder or Path(scratch)) / str(count)
            measure(count, "run", *prepare(own, count), "--keep", "none", "--heads", "stats")
            for command in ("compare", "detect"):
                measure(count, command, "--by", "label", "--lake", own / "lake")
            measure(count, "status", "--lake", own / "lake")


@main.command()
@click.option("--prompts", "counts", multiple=True, default=[2000, 20_000], show_default=True)
def compute(counts: tuple[int, ...]) -> None:
    """`ingest` with its tensors, then `compute`."""
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            measure(count, "ingest", *prepare(Path(folder), count))
            measure(count, "compute", "--lake", Path(folder, "lake"))


if __name__ == "__main__":
    main()
