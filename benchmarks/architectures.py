"""Every causal-LM type of the installed transformers, as a tiny random model.

Each must match its own eager attention, and the forecasts and scores of plain passes over one prompt at a
time, or be refused by name. So must its single heads, and each edit beside plain hooks.
The prompts are longer than the models' windows, and than attnlake's probes.
"""

import contextlib
import gc
import logging
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import click
import numpy as np
import plain_edits
import polars as pl
import tiny_models
import torch
import transformers

from attnlake import api
from attnlake.ingest.model.network import Network
from attnlake.queries import connect
from attnlake.store import AttnlakeError, Key, Lake
from attnlake.store.definitions.arrays import HEAD_ATTENTION

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import tiny

FAMILY, LENGTHS, TIMES = "logistic-3.9", (13, 40), (2, 18)
OPTIONS = {"family": FAMILY, "realizations": 1, "lengths": LENGTHS, "forecast": TIMES, "device": "cpu"}
HORIZON, NEAR = 6, 3
PROMPTS = [(f"{length} goes on, and on, past every window. " * 3)[:length] for length in (61, 72, 85, 100)]
"""Alike enough in length to share a batch."""
UNSAVEABLE = {"emu3", "mllama"}
"""transformers cannot load what their causal-LM classes save, so they go in as loaded models."""


def plain_pass(model: Any, ids: list[int], **outputs: bool) -> Any:
    with torch.no_grad():
        return model(input_ids=torch.tensor([ids]), use_cache=False, **outputs)


def lead_of(views: Any) -> list[int]:
    """One token. For some types transformers adds an `<|endoftext|>` to the tokenizer, and it is that."""
    return views.sql("select lead_tokens from models").fetchall()[0][0]


def of_nodes(views: Any, view: str, key: Key) -> pl.DataFrame:
    query = f"from {view} where (model, family, realization, n) = (?, ?, ?, ?) order by node"
    return views.sql(query, params=list(key)).pl()


def score_error(views: Any, model: Any, key: Key) -> float:
    ids = lead_of(views) + [token for [token] in of_nodes(views, "nodes", key)["tokens"]]
    return float(np.abs(of_nodes(views, "node_scores", key)["logprob"] - tiny.slow_scores(model, ids)).max())


def attention_error(lake: Lake, views: Any, model: Any, key: Key) -> float:
    """The largest difference from the stock model, in a layer's attention or, relatively, in its states."""
    groups, n = of_nodes(views, "nodes", key)["tokens"].to_list(), key.n
    layers = views.sql("select layers from captures").pl()["layers"][0].to_list()
    ids = [*lead_of(views), *(token for group in groups for token in group)]
    output = plain_pass(model, ids, output_attentions=True, output_hidden_states=True)
    weights = [w for w in output.attentions if w is not None and w.shape[-2:] == (len(ids), len(ids))]
    member = np.repeat(np.eye(n), list(map(len, groups)), axis=1)
    last, errors = np.cumsum(list(map(len, groups))), []
    # A model that skips layers, as mllama does without an image, leaves them out of both lists.
    places = range(len(layers)) if len(output.hidden_states) == len(layers) + 1 else np.subtract(layers, 1)
    for layer, place, heads in zip(layers, places, weights, strict=True):
        rows = heads[0].double().numpy()[:, last, 1:]
        single = rows / rows.sum(axis=-1, keepdims=True) @ member.T
        attention = single.mean(axis=0)
        if HEAD_ATTENTION in lake.capture(key).arrays:
            errors.append(np.abs(lake.attention(*key, layer, head=len(single)) - single[-1]).max())
        hidden = output.hidden_states[place][0].numpy()[last]
        errors.append(np.abs(lake.attention(*key, layer) - attention).max())
        errors.append(np.abs(lake.hidden(*key, layer) - hidden).max() / np.abs(hidden).max())
    return float(np.max(errors))


def forecast_error(views: Any, model: Any, t: int) -> float:
    """The largest difference in a number's log-probability, over numbers from all over the tree."""
    tokenizer, numbers = tiny.tokenizer(), range(0, 1000, 111)
    states = views.sql(f"select state from states where t <= {t} order by t").pl()["state"]
    context = lead_of(views) + tokenizer("".join(f"{state:03d}," for state in states))["input_ids"]
    query = f"""select ln(probability * numeric_mass) from extrapolation_distribution
        natural join extrapolation where t = {t} order by state"""
    found, errors = views.sql(query).pl().to_series(), []
    for number in numbers:
        tokens = tokenizer(f"{number:03d}")["input_ids"]
        steps = (plain_pass(model, context + tokens[:depth]).logits[0, -1] for depth in range(len(tokens)))
        plain = sum(float(logits.log_softmax(-1)[token]) for logits, token in zip(steps, tokens, strict=True))
        errors.append(abs(found[number] - plain))
    return float(np.max(errors))


def edit_errors(lake: Path, source: dict[str, Any], model: Any) -> dict[str, float | None]:
    """For each edit, the largest relative difference in `kl`; None if it is refused."""
    n, errors = max(LENGTHS), {}
    options = {"label": "m", "family": FAMILY, "lengths": n, "horizon": HORIZON, "controls": False}
    with connect(lake) as views:
        groups, lead = of_nodes(views, "nodes", Key("m", FAMILY, 0, n))["tokens"].to_list(), lead_of(views)
    plain = plain_edits.PlainEdits(model, lead, groups, HORIZON)
    for edit, by_hand in (
        ("skip", plain.skip),
        ("head=2", plain.second_head),
        (f"keep-near={NEAR}", partial(plain.keep_near, NEAR)),
    ):
        try:
            for scope in ("all", "scored"):
                api.intervene(lake, edit=edit, scope=scope, **{"device": "cpu"} | source | options)
        except AttnlakeError as error:
            if "cannot take" not in str(error):
                raise
            errors[edit] = None
            continue
        rows = api.sql(lake, f"select layer, scope, kl from effects where edit = '{edit}'").rows()
        errors[edit] = max(
            abs(kl - plain.kl(by_hand(layer, scope))) / (0.01 + kl) for layer, scope, kl in rows
        )
    return errors


def plan_stock_configuration(kind: str, folder: Path) -> None:
    """The library's own default for the type must be planned or refused too."""
    try:
        transformers.AutoConfig.for_model(kind).save_pretrained(folder)
    except Exception:
        return  # It has no default.
    tiny.tokenizer().save_pretrained(folder)
    with contextlib.suppress(AttnlakeError):
        api.ingest(folder / "lake", model=folder, dry_run=True, **OPTIONS)


def judge(kind: str, folder: Path) -> tuple[str, str]:
    """The outcome, and its details."""
    plan_stock_configuration(kind, folder / "stock")
    lake, source = folder / "lake", {"model": folder / kind}
    tiny.tokenizer().save_pretrained(folder / kind)
    try:
        model = tiny_models.build(kind)
    except ImportError:  # It needs a package that is not installed. attnlake must then say so.
        tiny_models.config(kind).save_pretrained(folder / kind)
    else:
        model.save_pretrained(folder / kind)
    if kind in UNSAVEABLE:
        source = {"model": model, "tokenizer": tiny.tokenizer(), "device": None}
    try:
        api.ingest(lake, label="m", bos="always", **OPTIONS | source)
        with contextlib.suppress(AttnlakeError):  # Its layers may differ in their number of heads.
            api.ingest(lake, label="m", heads="full", **OPTIONS | source)
        stock = Network.observe_to_the_head
        with mock.patch.object(Network, "observe_to_the_head", autospec=True, side_effect=stock) as passes:
            api.ingest(lake, label="m", prompts=PROMPTS, **{"device": "cpu"} | source)
    except AttnlakeError as error:
        return "refused" if kind in str(error) else "UNNAMED", str(error).replace(f"{folder}/", "")
    with connect(lake) as views:
        keys = [Key(*row) for row in views.sql("select model, family, realization, n from keys").fetchall()]
        attention = np.max([attention_error(Lake(lake), views, model, key) for key in keys])
        logs = [forecast_error(views, model, t) for t in TIMES]
        logs += [score_error(views, model, key) for key in keys if key.family != FAMILY]
        path = views.sql("select distinct attention_path from captures").pl().item()
    is_batched = any(len(call.args[1]) == len(PROMPTS) for call in passes.call_args_list)
    batching = "in batches" if is_batched else "one prompt at a time"
    edits = edit_errors(lake, source, model)
    refused = ", ".join(edit for edit, error in edits.items() if error is None) or "no edit"
    edited = max(error for error in edits.values() if error is not None)
    is_right = attention < 1e-4 and np.max(logs) < 2e-3 and edited < 2e-3
    return (
        f"matches on the {path} path, {batching}, and refuses {refused}" if is_right else "WRONG",
        f"attention and states within {attention:.0e}, forecasts and scores within {np.max(logs):.0e}, "
        f"edits within {edited:.0e} ({max(edits, key=lambda edit: edits[edit] or 0)})",
    )


@click.command(help=__doc__)
@click.argument("kinds", nargs=-1)
def main(kinds: tuple[str, ...]) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    logging.getLogger("attnlake").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    counts: Counter[str] = Counter()
    for kind in kinds or tiny_models.KINDS:
        gc.freeze()  # Each job ends by collecting, which would walk every library that is loaded.
        # Nothing here reads lake.duckdb, and writing it after each job would take most of the time.
        with tempfile.TemporaryDirectory() as folder, mock.patch.object(api, "refresh"):
            try:
                outcome, details = judge(kind, Path(folder))
            except Exception:
                outcome, details = "TRACEBACK", traceback.format_exc(limit=-2)
        counts[outcome] += 1
        click.echo(f"{kind}: {outcome}: {details}")
    click.echo(f"\ntransformers {transformers.__version__}, {counts.total()} types")
    for outcome, count in counts.most_common():
        click.echo(f"{count:4} {outcome}")
    if any(outcome.isupper() for outcome in counts):
        raise click.ClickException("Some types gave a traceback, a wrong number or a refusal without a name.")


if __name__ == "__main__":
    main()
