"""An intervention from start to end: choose the keys, plan, and run what is missing."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from attnlake.ingest.checks.replay import check_replay
from attnlake.ingest.edits.donors import DonorKeys
from attnlake.ingest.edits.means import head_means
from attnlake.ingest.edits.options import USUAL_HORIZON, EditOptions
from attnlake.ingest.edits.passes import EditedPass, in_nodes, passes_of, scored_nodes
from attnlake.ingest.edits.plan import EditPlanner
from attnlake.ingest.edits.task import EditTask, run_edits
from attnlake.ingest.job.plan import Plan, plans_for_keys
from attnlake.ingest.model.chosen import ChosenModel
from attnlake.ingest.model.loader import unload
from attnlake.ingest.study.options import IngestOptions
from attnlake.ingest.tokens.prompt import Prompt
from attnlake.store.batch import Batch
from attnlake.store.catalog.selection import Selection
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import Change, Entry
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import Key
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner
from attnlake.store.upkeep.leftovers import reclaim
from attnlake.store.wording import abridge, counted

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class Intervened:
    """The work that an intervention has left to do, or has just done."""

    keys: int
    prompts: int
    """The number of prompts that lack some row. Keys with equal prompts count once."""
    passes: int
    """The number of edited passes: one for each prompt, edit, control, layer and choice of nodes."""
    tokens: int
    """Plain passes over this many tokens would be about as much work."""
    is_upper_bound: bool = False
    """The keys are not all in the lake yet, so no pass was left out as done, shared or shortened."""

    def __str__(self) -> str:
        return (
            f"{'At most ' if self.is_upper_bound else ''}"
            f"{counted(self.passes, 'edited pass', 'edited passes')} on {counted(self.prompts, 'prompt')}, "
            f"for {counted(self.keys, 'key')}: about the work of reading {counted(self.tokens, 'token')}."
        )


class _ChosenKeys(NamedTuple):
    options: EditOptions
    model: ChosenModel
    entries: list[Entry]


Narrow = Callable[[Selection, str | None], Selection]
"""A function that adds the condition of `--where` to a selection. That takes SQL, so `api` gives it."""


def intervene(lake: Lake, options: EditOptions, narrow: Narrow, runner: Runner, dry_run: bool) -> Intervened:
    """Run the edits on those keys of the lake that the options choose."""
    catalog, by_model = lake.catalog(), defaultdict(list)
    entries = narrow(options.selection, options.where).entries(catalog)
    if not entries:
        raise AttnlakeError("No key matches. `attnlake status` shows what the lake has.")
    # The division into shards does not depend on what has been done.
    ours = set(runner.share(sorted({(entry.capture, entry.key.n) for entry in entries})))
    for entry in entries:
        if (entry.capture, entry.key.n) in ours:
            by_model[entry.key.model].append(entry)
    try:
        chosen = []
        for name, own in by_model.items():
            model = ChosenModel(options.model_options(name), catalog, runner)
            check_replay(lake, catalog, model)
            chosen.append(_ChosenKeys(options, model, own))
        return _carry_out(lake, catalog, chosen, runner, dry_run)
    finally:
        unload()


def intervene_on_study(
    lake: Lake,
    steps: list[IngestOptions],
    edits: list[EditOptions],
    narrow: Narrow,
    runner: Runner,
    dry_run: bool,
) -> Intervened:
    """Run each of a study's edits on those keys of the study's own steps that the edit chooses."""
    catalog, chosen = lake.catalog(), []
    try:
        plans = plans_for_keys(lake, catalog, steps, runner)
        if any(plan.replacement or plan.new_entries or plan.answers for plan in plans):
            if dry_run:
                return _upper_bound(plans, edits)
            raise AttnlakeError("The lake lacks some of the study's keys. Run or ingest the study first.")
        for place, options in enumerate(edits, 1):
            entries = narrow(options.selection, options.where).entries(catalog)
            found = [
                _ChosenKeys(options, plan.model, own)
                for plan in plans
                if (own := [entry for entry in entries if entry.key in plan.keys])
            ]
            if not found:  # This is only a warning, since another shard may have the keys.
                log.warning("[[intervene]] table %d matches no key of the study. Check its filters.", place)
            chosen += found
        return _carry_out(lake, catalog, chosen, runner, dry_run)
    finally:
        unload()


def _carry_out(
    lake: Lake, catalog: Catalog, chosen: list[_ChosenKeys], runner: Runner, dry_run: bool
) -> Intervened:
    planner = EditPlanner(lake, catalog)
    lots, tokens = [], 0.0
    # Edits with a forecast are planned first, since their rows serve the others too.
    for options, model, own in sorted(chosen, key=lambda each: not each.options.forecast):
        for lot in planner.lots(options, model, own):
            lots.append(lot)
            tokens += _work_in_tokens(lot, model.architecture.blocks)
    entries = {entry for each in chosen for entry in each.entries}
    _note_too_short(planner.too_short, entries)
    if lots and not dry_run:
        lake.amend_command(device=lots[0][0].loader.device)
        lake.prepare_to_write()
        reclaim(lake)
        lots.sort(key=lambda lot: lot[0].loader.record.name)  # Each model is then loaded only once.
        lots = _with_means(lots, planner.prompts_of_means, runner)
        with Batch(lake) as batch:
            for parts, record in runner.run_lots("edit", run_edits, lots):
                batch.add(parts, [record])
    prompts = {(scored.capture, scored.n) for scored in (lot[0].scored_prompt.scored for lot in lots)}
    return Intervened(len(entries - planner.too_short), len(prompts), sum(map(len, lots)), round(tokens))


def _with_means(
    lots: list[list[EditTask]], prompts: dict[DonorKeys, list[Prompt]], runner: Runner
) -> list[list[EditTask]]:
    """Find the means that `mean-head` needs, each once, and return the lots with them."""
    needing = defaultdict(list)
    for place, (first, *_) in enumerate(lots):
        inputs = first.owners[0]
        if inputs and inputs.donors and first.edited.edit.donor_use == "mean":
            needing[inputs.key.model, inputs.donors].append(place)
    lots = list(lots)
    for (_, donors), places in needing.items():
        tasks = [task for place in places for task in lots[place]]
        layers = {layer: task.edited.edit.text for task in tasks for layer in task.edited.layers}
        means = head_means(tasks[0].loader, prompts[donors], layers, runner)
        for place in places:
            scored_prompt = replace(lots[place][0].scored_prompt, head_means=means)
            lots[place] = [replace(task, scored_prompt=scored_prompt) for task in lots[place]]
    return lots


def _upper_bound(plans: list[Plan], edits: list[EditOptions]) -> Intervened:
    """Count the passes of a study whose keys are still to be ingested. Answers count at their longest."""
    planned = [(plan, dict(_planned_keys(plan))) for plan in plans]
    names = [record for plan in plans for record in plan.names]
    new = [Entry(key=key, capture="") for _, own in planned for key in own]
    catalog = plans[-1].catalog.after([Change(put=(*names, *new))])
    keys, prompts, passes, tokens = set(), set(), 0, 0.0
    for options in edits:
        entries = options.selection.entries(catalog)
        for plan, prompt_of in planned:
            own = [entry for entry in entries if entry.key in prompt_of]
            asked = passes_of(options, plan.model) if own else []
            for entry in own:
                key, prompt = entry.key, prompt_of[entry.key]
                unwritten = range(prompt.n, key.n)
                if options.answers or scored_nodes(options, entry, unwritten or prompt.response):
                    todo = in_nodes(asked, options, key, prompt.n, key.n)
                    keys.add(key)
                    prompts.add((key.model, prompt.prefix_ids[-1], key if unwritten else None))
                    passes += len(todo)
                    share = _share_of_layers(todo, plan.model.architecture.blocks)
                    tokens += (len(prompt.ids) + len(unwritten)) * share
    return Intervened(len(keys), len(prompts), passes, round(tokens), is_upper_bound=True)


def _planned_keys(plan: Plan) -> Iterator[tuple[Key, Prompt]]:
    """Yield each key of a plan with its prompt, which lacks any answer that is still to be written."""
    for key, sample in plan.keys.items():
        prompt = plan.model.prompt(sample, key.n)
        yield key, prompt.prefix(min(key.n, prompt.n))
    for task in plan.answers:
        yield Key(plan.model.name, *task.sample.source.id, task.longest_n), task.prompt


def _share_of_layers(passes: list[EditedPass], blocks: int) -> float:
    """Return how many whole passes the edited ones add up to, without the layers below each edit."""
    return sum(1 - (edited.layers[0] - 1) / blocks for edited in passes)


def _work_in_tokens(lot: list[EditTask], blocks: int) -> float:
    """Return how many tokens, run through the whole model, would take as long as the lot."""
    scored_prompt, passes = lot[0].scored_prompt, [task.edited for task in lot]
    tokens = len(scored_prompt.prompt.ids)
    edited = tokens - min(edited.first_needed(scored_prompt) for edited in passes)
    forecasts = len(lot) * edited if scored_prompt.numbers else 0
    unedited = 2 * tokens if scored_prompt.donor else tokens
    return unedited + forecasts + edited * _share_of_layers(passes, blocks)


def _note_too_short(short: set[Entry], entries: set[Entry]) -> None:
    if short:
        families = abridge(sorted({entry.key.family for entry in short}))
        message = (
            f"No rows are made for {counted(len(short), 'key')} ({families}) with an empty answer, or with "
            f"no context before the scored nodes. "
            f"Give a --horizon under {min(entry.key.n for entry in short)}, the smallest such "
            f"n; it is {USUAL_HORIZON} by default. Or, for prompts, give --answers."
        )
        if short == entries:
            raise AttnlakeError(message)
        log.warning(message)
