"""What single heads add to an ingest, and the speed of edits against a loop of plain hooks."""

import itertools
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import click
import numpy as np
import torch
from fairness import restart_with_few_page_faults
from plain_edits import PlainEdits
from scale import attnlake
from transformers import AutoModelForCausalLM, AutoTokenizer

from attnlake import api
from attnlake.store.wording import format_bytes

MODEL = "HuggingFaceTB/SmolLM2-135M"
INPUT = {"family": "logistic-3.9", "realizations": 1}


def loaded() -> dict[str, Any]:
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    return {"model": model, "tokenizer": AutoTokenizer.from_pretrained(MODEL), "label": "benchmark"}


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
def heads() -> None:
    """Ingest of n = 100…1000 with a loaded model. The settings take turns, five times."""
    options = loaded() | INPUT | {"lengths": "100:1000:100"}
    settings = [
        {"gini": gini, "heads": heads} for gini in (True, False) for heads in ("none", "stats", "full")
    ]

    def ingest(setting: dict[str, Any]) -> float:
        with tempfile.TemporaryDirectory() as lake:
            return seconds(partial(api.ingest, lake, **options | setting))

    medians = np.median([[ingest(setting) for setting in settings] for _ in range(5)], axis=0)
    for place, setting in enumerate(settings):
        click.echo(f"{setting}: {medians[place]:.1f} s, {medians[place] / medians[place // 3 * 3]:.2f} times")


@main.command()
def memory() -> None:
    """The peak of an ingest at n = 1000 as more layers are captured. A child's starts at its parent's."""
    for heads in ("none", "stats", "full"):
        peaks = []
        for layers in ("30", "21:30", "1:30"):
            with tempfile.TemporaryDirectory() as lake:
                inputs = ["--family", INPUT["family"], "--realizations", 1, "--lengths", 1000]
                peaks.append(
                    attnlake("ingest", *inputs, "--heads", heads, "--layers", layers, "--lake", lake)
                )
        click.echo(f"--heads {heads}, for 1, 10 and 30 layers: {', '.join(map(format_bytes, peaks))}")


@main.command()
def skip() -> None:
    """Skipping each of the 30 layers, at n = 400. The sides take turns, three times."""
    race("skip", "all", 3, lambda plain: [plain.kl(plain.skip(layer, "all")) for layer in range(1, 31)])


@main.command()
def silence() -> None:
    """Silencing each of the 270 heads under --scope scored, at n = 400, once."""

    def hook(plain: PlainEdits, head: int, layer: int) -> Any:
        def zero(_: Any, args: Any) -> None:
            args[0].unflatten(-1, (9, -1))[:, plain.start("scored") :, head] = 0

        return plain.blocks[layer].self_attn.o_proj.register_forward_pre_hook(zero)

    places = list(itertools.product(range(9), range(30)))
    race("head=all", "scored", 1, lambda plain: [plain.kl(hook(plain, *place)) for place in places])


def race(edit: str, scope: str, rounds: int, by_hand: Callable[[PlainEdits], list[float]]) -> None:
    """attnlake's time includes its checks of the model, and committing the rows."""
    restart_with_few_page_faults()
    source, times, theirs = loaded(), [], []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as lake:
            api.ingest(lake, lengths=400, layers=1, **source | INPUT)
            groups = api.sql(lake, "select tokens from nodes order by node")["tokens"].to_list()
            lead = api.sql(lake, "select lead_tokens from models").item().to_list()
            ours = seconds(partial(api.intervene, lake, edit=edit, scope=scope, **source))
            found = api.sql(lake, "select kl from effects order by edit, layer")["kl"].to_numpy()
        start = time.perf_counter()
        theirs = by_hand(PlainEdits(source["model"], lead, groups, horizon=20))
        times.append([ours, time.perf_counter() - start])
    (ours, plain), error = np.median(times, axis=0), np.abs(found - theirs).max()
    click.echo(f"{edit}: {ours:.1f} s against {plain:.1f} s, {plain / ours:.2f} times; kl within {error:.0e}")
    if not error < 2e-3:
        raise click.ClickException("The answers disagree.")


if __name__ == "__main__":
    main()
