"""What single heads add to an ingest, and the speed of edits against a loop of plain hooks."""

import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch
from plain_edits import PlainEdits
from scale import attnlake
from transformers import AutoModelForCausalLM, AutoTokenizer

from attnlake import api
from attnlake.store.errors import format_bytes

MODEL = "HuggingFaceTB/SmolLM2-135M"
INPUT = {"family": "logistic-3.9", "realizations": 1}


def loaded() -> dict[str, Any]:
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    return {"model": model, "tokenizer": AutoTokenizer.from_pretrained(MODEL), "label": "benchmark"}


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


@click.group(chain=True, help=__doc__)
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
def edits() -> None:
    """At n = 400. attnlake's time includes its checks of the model, and committing the rows."""
    source = loaded()
    with tempfile.TemporaryDirectory() as folder:
        api.ingest(Path(folder, "start"), lengths=400, layers=1, **source | INPUT)
        groups = api.sql(Path(folder, "start"), "select tokens from nodes order by node")["tokens"].to_list()
        lead = api.sql(Path(folder, "start"), "select lead_tokens from models").item().to_list()

        def head(plain: PlainEdits, layer: int, number: int) -> Any:
            def silence(_: Any, args: Any) -> None:
                args[0].unflatten(-1, (9, -1))[:, plain.start("scored") :, number - 1] = 0

            return plain.blocks[layer - 1].self_attn.o_proj.register_forward_pre_hook(silence)

        def by_hand(edit: str) -> list[float]:
            plain, layers = PlainEdits(source["model"], lead, groups, horizon=20), range(1, 31)
            if edit == "skip":
                return [plain.kl(plain.skip(layer, "all")) for layer in layers]
            return [plain.kl(head(plain, layer, number)) for number in range(1, 10) for layer in layers]

        for edit, scope, rounds in (("skip", "all", 3), ("head=all", "scored", 1)):
            times = []
            for index in range(rounds):
                lake, theirs = shutil.copytree(Path(folder, "start"), Path(folder, f"{scope}{index}")), []
                ours = seconds(partial(api.intervene, lake, edit=edit, scope=scope, **source))
                times.append([ours, seconds(lambda edit=edit, theirs=theirs: theirs.extend(by_hand(edit)))])
            error = np.abs(
                api.sql(lake, "select kl from effects order by edit, layer")["kl"].to_numpy() - theirs
            ).max()
            ours, plain = np.median(times, axis=0)
            click.echo(
                f"{edit}, scope {scope}: {ours:.1f} s against {plain:.1f} s, {plain / ours:.1f} times; "
                f"kl within {error:.0e}"
            )
            if not error < 2e-3:
                raise click.ClickException("The answers disagree.")


if __name__ == "__main__":
    main()
