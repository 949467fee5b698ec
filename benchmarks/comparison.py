"""`attnlake compare` on 2,000 prompts, with the statistics of all the heads of SmolLM2-135M's shape."""

import multiprocessing
import sys
import tempfile
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
import numpy as np
import polars as pl
from scale import attnlake

from attnlake import api
from attnlake.store.wording import format_bytes

sys.path.append(str(Path(__file__).parents[1] / "tests"))

PROMPTS, LAYERS, HEADS = 2000, 30, 9


def fill(lake: Path) -> None:
    """With a narrow random model, since a comparison's cost depends only on the shape of the tables."""
    import tiny

    rng = np.random.default_rng(0)
    prompts = [
        {"text": "".join(rng.choice(list("abcdef "), rng.integers(10, 20 + 5 * label))), "label": label}
        for label in [0, 1] * (PROMPTS // 2)
    ]
    shape = {"num_hidden_layers": LAYERS, "num_attention_heads": HEADS, "num_key_value_heads": 3}
    model = tiny.model(**shape, hidden_size=4 * HEADS)
    api.ingest(lake, model=model, tokenizer=tiny.tokenizer(), label="narrow", prompts=prompts, heads="stats")
    api.compute(lake)


@click.command(help=__doc__)
def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        lake, rows, peaks = Path(folder, "lake"), Path(folder, "rows.parquet"), []
        # In a process of its own: a child's peak memory starts at its parent's.
        with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
            pool.submit(fill, lake).result()
        command = "compare", "--by", "label", "--lake", lake, "--output", rows
        seconds = timeit.repeat(lambda: peaks.append(attnlake(*command)), number=1, repeat=3)
        result = pl.read_parquet(rows)
        click.echo(
            f"{result['keys'].max():,} prompts and {result.height:,} measurements: "
            f"{np.median(seconds):.1f} s, {format_bytes(max(peaks))} at its peak"
        )


if __name__ == "__main__":
    main()
