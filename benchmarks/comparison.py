"""`attnlake compare` on many prompts, with the statistics of all the heads of SmolLM2-135M's shape."""

import multiprocessing
import sys
import tempfile
import timeit
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
import polars as pl
from scale import attnlake

from attnlake import api
from attnlake.compute.runners import TaskRunner
from attnlake.store import Lake
from attnlake.store.definitions import tables
from attnlake.store.definitions.records import Record
from attnlake.store.definitions.table import Owner
from attnlake.store.draft import commit
from attnlake.store.files.parts import NewPart, read_parts
from attnlake.store.keys import digest
from attnlake.store.upkeep import compact
from attnlake.store.wording import format_bytes

sys.path.append(str(Path(__file__).parents[1] / "tests"))

LAYERS, HEADS = 30, 9
REAL_PROMPTS, COPIES_IN_COMMIT = 20, 500


def random_text(rng: np.random.Generator, label: int) -> str:
    return "".join(rng.choice(list("abcdef "), rng.integers(10, 20 + 5 * label)))


def fill_with_real_prompts(folder: Path, rng: np.random.Generator) -> Lake:
    """Run a few prompts through a narrow random model, and return their lake."""
    import tiny

    labels = [0, 1] * (REAL_PROMPTS // 2)
    prompts = [{"text": random_text(rng, label), "label": label} for label in labels]
    shape = {"num_hidden_layers": LAYERS, "num_attention_heads": HEADS, "num_key_value_heads": 3}
    model = tiny.model(**shape, hidden_size=4 * HEADS)
    api.ingest(
        folder, model=model, tokenizer=tiny.tokenizer(), label="narrow", prompts=prompts, heads="stats"
    )
    api.compute(folder)
    return Lake(folder)


def noisy_copies(rows: pl.DataFrame, count: int, rng: np.random.Generator) -> list[pl.DataFrame]:
    """Return copies of the rows with noise in their measurements."""
    copies = pl.concat([rows] * count, rechunk=True)
    for column in copies.select(pl.col(pl.Float64, pl.List(pl.Float32))):
        noise = pl.Series(rng.lognormal(0, 0.1, len(column)))
        copies = copies.with_columns((column * noise).cast(column.dtype))
    return list(copies.iter_slices(rows.height))


def copies_of(
    real: Lake, original: int, realizations: range, rng: np.random.Generator
) -> tuple[list[Record], list[NewPart]]:
    """Return the records and rows of made-up prompts that resemble one real prompt, and have no tensors."""
    catalog = real.catalog()
    [entry] = catalog.keys.where(realization=original)
    source, capture = catalog.sources[entry.run.source], catalog.captures[entry.capture]
    keys = [entry.key._replace(realization=realization) for realization in realizations]
    records, parts = [*catalog.models.values(), *catalog.families.values()], []
    for key in keys:
        own = digest(key)
        records += [
            source.model_copy(update={"realization": key.realization, "digest": own, "record": own}),
            capture.model_copy(update={"id": own, "first_key": key, "tensors": None}),
            entry.model_copy(update={"key": key, "capture": own, "pruned": True, "made_by": None}),
        ]
    for table in tables.BUILT_IN.values():
        is_of_capture = table.owner is Owner.CAPTURE
        slot = table.slot(entry.capture if is_of_capture else entry.run.source)
        for part, stored in read_parts(real.storage, catalog.parts_of(slot)):
            rows = stored.select(*table.columns)
            frames = [rows] * len(keys) if table.name == "records" else noisy_copies(rows, len(keys), rng)
            for key, frame in zip(keys, frames, strict=True):
                if table.name == "prompts":
                    frame = frame.with_columns(text=pl.lit(random_text(rng, original % 2)))
                if table.name == "nodes":
                    frame = frame.with_columns(pl.col("prompt_id") + str(key.realization))
                owner = digest(key) if is_of_capture else key.run.source
                parts.append(replace(NewPart.copy_of(part, frame), owner=owner, made_by=None))
    return records, parts


def add_verdicts(folder: Path, prompts: int) -> None:
    """Add a label that follows `label` only in part, since a probe would soon learn the few originals."""
    is_flipped = np.random.default_rng(1).random(prompts) < 0.3
    rows = {
        "family": "prompts",
        "realization": range(prompts),
        "verdict": np.arange(prompts) % 2 ^ is_flipped,
    }
    api.label(folder, pl.DataFrame(rows))


def fill(folder: Path, prompts: int) -> None:
    """Fill a lake with noisy copies of a few real prompts. A comparison's cost depends only on its shape."""
    rng, lake = np.random.default_rng(0), Lake.create(folder)
    with tempfile.TemporaryDirectory() as scratch:
        real = fill_with_real_prompts(Path(scratch), rng)
        for original in range(REAL_PROMPTS):
            realizations = range(original, prompts, REAL_PROMPTS)
            for at in range(0, len(realizations), COPIES_IN_COMMIT):
                commit(lake, *copies_of(real, original, realizations[at : at + COPIES_IN_COMMIT], rng))
    compact.tidy(lake, TaskRunner())  # As a job does last.
    add_verdicts(folder, prompts)


@click.command(help=__doc__)
@click.option("--prompts", default=2000, show_default=True, help="How many prompts a new lake gets.")
@click.option("--lake", type=Path, help="Keep the lake in this folder, or use the one that is there.")
@click.option("--repeat", default=3, show_default=True, help="How many times to run the command.")
def main(prompts: int, lake: Path | None, repeat: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        lake, rows, peaks = lake or Path(folder, "lake"), Path(folder, "rows.parquet"), []
        if not lake.exists():
            # In a process of its own: a child's peak memory starts at its parent's.
            with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
                pool.submit(fill, lake, prompts).result()
        command = "compare", "--by", "verdict", "--lake", lake, "--output", rows
        seconds = timeit.repeat(lambda: peaks.append(attnlake(*command)), number=1, repeat=repeat)
        result = pl.read_parquet(rows)
        click.echo(
            f"{result['keys'].max():,} prompts and {result.height:,} measurements: "
            f"{np.median(seconds):.1f} s, {format_bytes(max(peaks))} at its peak"
        )


if __name__ == "__main__":
    main()
