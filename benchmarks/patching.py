"""The speed of patching each of GPT-2's 144 heads on eight prompts, against plain hooks and TransformerLens.

Every side starts from a loaded model, and makes logits only for the last token. The others run the eight
prompts as one batch. attnlake's sweep also has its checks of the model and of each shortcut, and the KL
divergences. Its whole call adds hashing the weights, planning, the commit and the refresh of lake.duckdb.
"""

import csv
import importlib.util
import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import torch
from fairness import restart_with_few_page_faults
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "openai-community/gpt2"
PROMPTS = Path(__file__).parents[1] / "examples/indirect-objects.csv"
LAYERS = HEADS = 12
PLACES = list(itertools.product(range(LAYERS), range(HEADS)))
TOLERANCE = 2e-3


class Sweep(NamedTuple):
    seconds: float
    cpu_seconds: float
    logit_diffs: list[list[float]]
    """One list for each layer and head in turn, with a value for each prompt."""
    sweep_seconds: float | None = None
    """The part of attnlake's call in which the model runs."""


class Batch(NamedTuple):
    clean: Tensor
    corrupted: Tensor
    answers: Tensor
    """The right and the wrong token of each prompt."""

    @classmethod
    def read(cls, tokenizer: Any) -> "Batch":
        rows = list(csv.DictReader(PROMPTS.read_text().splitlines()))
        clean, corrupted = (
            torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode(row[name])] for row in rows])
            for name in ("clean", "corrupted")
        )
        answers = [[tokenizer.encode(" " + row[name])[0] for name in ("right", "wrong")] for row in rows]
        return cls(clean, corrupted, torch.tensor(answers))

    def logit_diffs(self, logits: Tensor) -> list[float]:
        right, wrong = logits[:, -1].gather(1, self.answers).T
        return (right - wrong).tolist()


def timed(sweep: Callable[[], Any]) -> Sweep:
    start, cpu_start = time.perf_counter(), time.process_time()
    with torch.no_grad():
        found = sweep()
    return Sweep(time.perf_counter() - start, time.process_time() - cpu_start, found)


def with_attnlake(model: Any, tokenizer: Any) -> Sweep:
    from attnlake import api

    source = {"model": model, "tokenizer": tokenizer, "label": "benchmark"}
    patch = {"family": "ioi:corrupted", "donor": "ioi:clean", "answers": "right,wrong"}
    times: list[float] = []

    def note(stage: str, *_: int) -> None:
        if stage == "edit":
            times.append(time.perf_counter())

    with tempfile.TemporaryDirectory() as lake:
        api.ingest(lake, prompts=PROMPTS, column="clean,corrupted", name="ioi", **source)
        sweep = timed(partial(api.intervene, lake, edit="patch-head=all", progress=note, **patch | source))
        query = (
            "select logit_diff from effects order by layer, split_part(edit, '=', 2)::integer, realization"
        )
        found = api.sql(lake, query)["logit_diff"].to_numpy()
    return sweep._replace(
        logit_diffs=found.reshape(len(PLACES), -1).tolist(), sweep_seconds=times[-1] - times[0]
    )


def with_plain_hooks(model: Any, batch: Batch) -> list[list[float]]:
    projections = [block.attn.c_proj for block in model.transformer.h]
    run = partial(model, use_cache=False, logits_to_keep=1)
    donated: list[Tensor] = []
    hooks = [each.register_forward_pre_hook(lambda _, args: donated.append(args[0])) for each in projections]
    run(batch.clean)
    for hook in hooks:
        hook.remove()

    def patch(layer: int, head: int, _: Any, args: tuple[Tensor]) -> None:
        ours, theirs = (each.unflatten(-1, (HEADS, -1)) for each in (args[0], donated[layer]))
        ours[:, :, head] = theirs[:, :, head]

    found = []
    for layer, head in PLACES:
        with projections[layer].register_forward_pre_hook(partial(patch, layer, head)):
            found.append(batch.logit_diffs(run(batch.corrupted).logits))
    return found


def with_transformer_lens() -> Sweep:
    from transformer_lens import TransformerBridge

    model, batch = TransformerBridge.boot_transformers(MODEL, device="cpu"), Batch.read(load_tokenizer())
    names = [f"blocks.{layer}.attn.hook_z" for layer in range(LAYERS)]
    last_only = ("unembed.hook_in", lambda states, hook: states[:, -1:])

    def sweep() -> list[list[float]]:
        _, donated = model.run_with_cache(batch.clean, names_filter=names)

        def patch(outputs: Tensor, hook: Any, layer: int, head: int) -> Tensor:
            outputs[:, :, head] = donated[names[layer]][:, :, head]
            return outputs

        hooks = [
            [(names[layer], partial(patch, layer=layer, head=head)), last_only] for layer, head in PLACES
        ]
        return [batch.logit_diffs(model.run_with_hooks(batch.corrupted, fwd_hooks=each)) for each in hooks]

    return timed(sweep)


def in_other_process(python: str) -> Sweep:
    done = subprocess.run([python, __file__, "--lens-alone"], stdout=subprocess.PIPE, check=True, text=True)
    return Sweep(*json.loads(done.stdout.splitlines()[-1]))


def load_tokenizer() -> Any:
    return AutoTokenizer.from_pretrained(MODEL)


@click.command(help=__doc__)
@click.option("--rounds", default=3, help="How many times the sides take turns.")
@click.option(
    "--lens-python", help="A Python that has TransformerLens, which may need an older transformers."
)
@click.option("--lens-alone", is_flag=True, hidden=True)
def main(rounds: int, lens_python: str | None, lens_alone: bool) -> None:
    if lens_alone:
        click.echo(json.dumps(with_transformer_lens()))
        return
    model, tokenizer = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32), load_tokenizer()
    sides = {
        "attnlake": partial(with_attnlake, model, tokenizer),
        "plain hooks": partial(timed, partial(with_plain_hooks, model, Batch.read(tokenizer))),
    }
    if lens_python or importlib.util.find_spec("transformer_lens"):
        sides["TransformerLens"] = partial(in_other_process, lens_python or sys.executable)
    turns = [{name: run() for name, run in sides.items()} for _ in range(rounds)]
    seconds = {name: np.median([turn[name].seconds for turn in turns]) for name in sides}
    sweep, errors = np.median([turn["attnlake"].sweep_seconds for turn in turns]), []
    for name in sides:
        cpu_seconds = np.median([turn[name].cpu_seconds for turn in turns])
        errors.append(np.abs(np.subtract(turns[0][name].logit_diffs, turns[0]["attnlake"].logit_diffs)).max())
        line = f"{name}: {seconds[name]:.1f} s ({cpu_seconds:.1f} s of CPU)"
        if name == "attnlake":
            line += f" for the whole call, of which the sweep is {sweep:.1f} s"
        else:
            line += f", {seconds[name] / sweep:.2f} times the sweep"
            line += f" and {seconds[name] / seconds['attnlake']:.2f} times the whole call"
            line += f"; logit_diff within {errors[-1]:.0e}"
        click.echo(line)
    if not all(error < TOLERANCE for error in errors):
        raise click.ClickException("The answers disagree.")


if __name__ == "__main__":
    restart_with_few_page_faults()
    main()
