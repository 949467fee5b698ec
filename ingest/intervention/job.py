"""An intervention from start to end: choose the keys, plan, and run what is missing."""

import logging
from collections import defaultdict
from dataclasses import dataclass

from attnlake.ingest import worker
from attnlake.ingest.edits.options import USUAL_HORIZON
from attnlake.ingest.edits.request import EditRequest
from attnlake.ingest.intervention.plan import Planner, RequestedKeys
from attnlake.ingest.intervention.tasks import EditTask, run_edits
from attnlake.ingest.plan import keys_of, make_request
from attnlake.ingest.replay import check_replay
from attnlake.ingest.step import read_step
from attnlake.ingest.study import Study
from attnlake.ingest.subject import Subject
from attnlake.store.batch import Batch
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import Entry
from attnlake.store.errors import AttnlakeError
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner
from attnlake.store.upkeep.leftovers import reclaim
from attnlake.store.wording import abridge

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class Intervened:
    """The work that an intervention has left to do, or has just done."""

    keys: int
    prompts: int
    """Those that lack some row. Keys with equal prompts count once."""
    passes: int
    """One for each prompt, edit, control and layer."""
    tokens: int
    """Plain passes over this many tokens would be about as much work."""

    def __str__(self) -> str:
        return (
            f"{self.passes:,} edited passes on {self.prompts:,} prompts, for {self.keys:,} keys: "
            f"about the work of reading {self.tokens:,} tokens."
        )


def intervene(lake: Lake, request: EditRequest, runner: Runner, dry_run: bool) -> Intervened:
    """On the lake's keys that the request chooses."""
    catalog, options = lake.catalog(), request.options
    by_model = defaultdict(list)
    chosen = request.selection.entries(catalog)
    if not chosen:
        raise AttnlakeError("No key matches. `attnlake status` shows what the lake has.")
    # The division into shards does not depend on what has been done.
    ours = set(runner.share(sorted({(entry.capture, entry.key.n) for entry in chosen})))
    for entry in chosen:
        if (entry.capture, entry.key.n) in ours:
            by_model[entry.key.model].append(entry)
    how = {name: options.get(name) for name in ("tokenizer", "device", "trust_remote_code")}
    try:
        requests = []
        for name, entries in by_model.items():
            model = name if request.checkpoint is None else request.checkpoint
            subject = Subject(read_step({"model": model, "label": name, **how}), catalog, runner)
            check_replay(lake, catalog, subject)
            requests.append(RequestedKeys(request, subject, entries))
        return _carry_out(lake, catalog, requests, runner, dry_run)
    finally:
        worker.unload()


def intervene_on_study(lake: Lake, study: Study, runner: Runner, dry_run: bool) -> Intervened:
    """On those keys of the study's own ingests that each of its requests chooses."""
    catalog, requests = lake.catalog(), []
    try:
        ingests = [make_request(lake, catalog, step, runner) for step in study.steps]
        keys = [keys_of(catalog, ingest) for ingest in ingests]
        is_outdated = any(ingest.replacement for ingest in ingests)
        if is_outdated or not all(key in catalog.keys for own in keys for key in own):
            raise AttnlakeError("The lake lacks some of the study's keys. Run or ingest the study first.")
        for place, request in enumerate(study.edits, 1):
            chosen = request.selection.entries(catalog)
            found = [
                RequestedKeys(request, ingest.subject, entries)
                for ingest, own in zip(ingests, keys, strict=True)
                if (entries := [entry for entry in chosen if entry.key in own])
            ]
            if not found:  # It is no mistake in a shard.
                log.warning(
                    "[[intervene]] table %d matches none of the study's keys. Check its filters.", place
                )
            requests += found
        return _carry_out(lake, catalog, requests, runner, dry_run)
    finally:
        worker.unload()


def _carry_out(
    lake: Lake, catalog: Catalog, requests: list[RequestedKeys], runner: Runner, dry_run: bool
) -> Intervened:
    planner = Planner(lake, catalog)
    lots, tokens = [], 0.0
    # Those with a forecast first, since their rows serve the others too.
    for requested in sorted(requests, key=lambda each: not each.request.options["forecast"]):
        for lot in planner.lots(requested):
            lots.append(lot)
            tokens += _work(lot, requested.subject.architecture.blocks)
    entries = {entry for requested in requests for entry in requested.entries}
    _note_too_short(planner.too_short, entries)
    if lots and not dry_run:
        lake.prepare_to_write()
        reclaim(lake)
        lots.sort(key=lambda lot: lot[0].model.name)  # So that each model is loaded once.
        with Batch(lake) as batch:
            for parts, model in runner.run_lots("edit", run_edits, lots):
                batch.add(parts, [model])
    prompts = {(lot[0].target.capture, lot[0].target.n) for lot in lots}
    return Intervened(len(entries - planner.too_short), len(prompts), sum(map(len, lots)), round(tokens))


def _work(lot: list[EditTask], blocks: int) -> float:
    """In tokens through the whole model."""
    stage = lot[0].stage
    tokens = len(stage.prompt.ids)
    edited = tokens - stage.first_edited
    forecasts = len(lot) * edited if stage.numbers else 0
    return tokens + forecasts + sum(edited * (1 - (task.edited.layers[0] - 1) / blocks) for task in lot)


def _note_too_short(short: set[Entry], entries: set[Entry]) -> None:
    if short:
        families = abridge(sorted({entry.key.family for entry in short}))
        message = (
            f"{len(short):,} keys ({families}) have no context before their scored nodes, and get no rows. "
            f"Give a --horizon under their n, of which the least is {min(entry.key.n for entry in short)}; "
            f"it is {USUAL_HORIZON} by default."
        )
        if short == entries:
            raise AttnlakeError(message)
        log.warning(message)
