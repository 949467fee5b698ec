"""An intervention from start to end: choose the keys, plan, and run what is missing."""

import logging
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from attnlake.ingest.checks.replay import check_replay
from attnlake.ingest.edits.options import USUAL_HORIZON, EditOptions
from attnlake.ingest.edits.plan import EditPlanner
from attnlake.ingest.edits.task import EditTask, run_edits
from attnlake.ingest.job.plan import Plan
from attnlake.ingest.model.chosen import ChosenModel
from attnlake.ingest.model.loader import unload
from attnlake.ingest.study.options import IngestOptions
from attnlake.store.batch import Batch
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import Entry
from attnlake.store.errors import AttnlakeError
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
    """The number of edited passes: one for each prompt, edit, control and layer."""
    tokens: int
    """Plain passes over this many tokens would be about as much work."""

    def __str__(self) -> str:
        return (
            f"{counted(self.passes, 'edited pass', 'edited passes')} on {counted(self.prompts, 'prompt')}, "
            f"for {counted(self.keys, 'key')}: about the work of reading {counted(self.tokens, 'token')}."
        )


class _ChosenKeys(NamedTuple):
    options: EditOptions
    model: ChosenModel
    entries: list[Entry]


def intervene(lake: Lake, options: EditOptions, runner: Runner, dry_run: bool) -> Intervened:
    """Run the edits on those keys of the lake that the options choose."""
    catalog, by_model = lake.catalog(), defaultdict(list)
    entries = options.selection.entries(catalog)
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
    lake: Lake, steps: list[IngestOptions], edits: list[EditOptions], runner: Runner, dry_run: bool
) -> Intervened:
    """Run each of a study's edits on those keys of the study's own steps that the edit chooses."""
    catalog, chosen = lake.catalog(), []
    try:
        # Edits need only the keys, and the study may have been ingested without its forecasts.
        plans = [Plan(lake, catalog, step.model_copy(update={"forecast": "none"}), runner) for step in steps]
        if any(plan.replacement or plan.new_entries for plan in plans):
            raise AttnlakeError("The lake lacks some of the study's keys. Run or ingest the study first.")
        for place, options in enumerate(edits, 1):
            entries = options.selection.entries(catalog)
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
        lake.prepare_to_write()
        reclaim(lake)
        lots.sort(key=lambda lot: lot[0].loader.record.name)  # Each model is then loaded only once.
        with Batch(lake) as batch:
            for parts, record in runner.run_lots("edit", run_edits, lots):
                batch.add(parts, [record])
    prompts = {(scored.capture, scored.n) for scored in (lot[0].scored_prompt.scored for lot in lots)}
    return Intervened(len(entries - planner.too_short), len(prompts), sum(map(len, lots)), round(tokens))


def _work_in_tokens(lot: list[EditTask], blocks: int) -> float:
    """Return how many tokens, run through the whole model, would take as long as the lot."""
    scored_prompt = lot[0].scored_prompt
    tokens = len(scored_prompt.prompt.ids)
    edited = tokens - scored_prompt.first_edited
    forecasts = len(lot) * edited if scored_prompt.numbers else 0
    return tokens + forecasts + sum(edited * (1 - (task.edited.layers[0] - 1) / blocks) for task in lot)


def _note_too_short(short: set[Entry], entries: set[Entry]) -> None:
    if short:
        families = abridge(sorted({entry.key.family for entry in short}))
        message = (
            f"No rows are made for {counted(len(short), 'key')} ({families}) with no context before the "
            f"scored nodes. Give a --horizon under {min(entry.key.n for entry in short)}, the smallest such "
            f"n; it is {USUAL_HORIZON} by default."
        )
        if short == entries:
            raise AttnlakeError(message)
        log.warning(message)
