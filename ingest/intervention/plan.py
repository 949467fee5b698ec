"""Deciding which edited passes the lake lacks. Planning writes nothing."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

from attnlake.ingest.edits.kinds import Edit
from attnlake.ingest.edits.options import USUAL_HORIZON
from attnlake.ingest.edits.request import EditRequest
from attnlake.ingest.edits.stage import Stage
from attnlake.ingest.intervention.tasks import WITH_FORECAST, EditedPass, EditTask, Target, version_of
from attnlake.ingest.stored import stored_prompts
from attnlake.ingest.subject import Subject
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import Entry, Slot
from attnlake.store.errors import AttnlakeError
from attnlake.store.lake import Lake
from attnlake.store.wording import abridge

_MOST_PASSES = 300
"""In one lot, which is all that a kill can lose. Each lot repeats the unedited pass."""

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class RequestedKeys:
    """A request, for some keys of one model."""

    request: EditRequest
    subject: Subject
    entries: list[Entry]


class Planner:
    """It plans a pass once, however many requests ask for it."""

    def __init__(self, lake: Lake, catalog: Catalog) -> None:
        self._lake, self._catalog = lake, catalog
        self._planned: dict[tuple[Slot, str], set[int]] = {}
        self.too_short: set[Entry] = set()

    def lots(self, requested: RequestedKeys) -> Iterator[list[EditTask]]:
        """Longest first. Each lot is of one prompt."""
        subject, options = requested.subject, requested.request.options
        if not subject.has_head:
            raise AttnlakeError(
                f"{subject.name} has no language-model head. Load it with AutoModelForCausalLM."
            )
        passes, targets = _passes(requested), self._targets(requested)
        if options["forecast"] and not (
            all(targets.values()) and all(not p.edit.kind.cuts_edges for p in passes)
        ):
            log.warning(
                "Some rows get no `error_change`. It is for skip, head and band, where a state of one "
                "channel, in order, is among the scored nodes."
            )
        missing = {target: self._missing(target, passes, forecast) for target, forecast in targets.items()}
        missing = {target: todo for target, todo in missing.items() if todo}
        captures = [self._catalog.captures[target.capture] for target in missing]
        prompts = stored_prompts(self._lake, self._catalog, captures)
        if lost := {capture.first_key.run for capture in captures if capture.id not in prompts}:
            raise AttnlakeError(f"The tokens of {abridge(lost, 3)} were set aside. Ingest that again first.")
        numbers = subject.encoder.number_tokens() if any(targets[target] for target in missing) else None
        for target in sorted(missing, key=lambda target: -target.n):
            prompt = prompts[target.capture].prefix(target.context + target.horizon)
            stage = Stage(prompt, target.context, target.scope, numbers if targets[target] else None)
            runtime, todo = subject.runtime, missing[target]
            for start in range(0, len(todo), _MOST_PASSES):
                some = sorted(todo[start : start + _MOST_PASSES], key=lambda edited: edited.layers)
                yield [EditTask(runtime, subject.model, target, stage, edited) for edited in some]

    def _targets(self, requested: RequestedKeys) -> dict[Target, bool]:
        """Each with whether its first scored state is to be forecast."""
        options = requested.request.options
        targets: dict[Target, bool] = {}
        for entry in requested.entries:
            n, capture = entry.key.n, self._catalog.captures[entry.capture]
            response = range(capture.response_nodes.start, min(n, capture.response_nodes.stop))
            is_response = bool(response) and options["horizon"] is None
            scored = response if is_response else range(n - (options["horizon"] or USUAL_HORIZON), n)
            if scored.start < 1:
                self.too_short.add(entry)
                continue
            target = Target(entry.capture, n, scored.start, len(scored), is_response, options["scope"])
            has_state = (
                self._catalog.families[entry.key.family].has_forecasts and scored.start + scored.start % 2 < n
            )
            targets[target] = targets.get(target, False) or (options["forecast"] and has_state)
        return targets

    def _missing(self, target: Target, passes: list[EditedPass], forecast: bool) -> list[EditedPass]:
        """A row with a forecast also serves a request for none."""
        todo = []
        for edited in passes:
            slot, version = edited.slot(target), version_of(edited.edit, forecast)
            if all(edited.place not in self._done(slot, each) for each in {version, WITH_FORECAST}):
                self._done(slot, version).add(edited.place)
                todo.append(edited)
        return todo

    def _done(self, slot: Slot, version: str) -> set[int]:
        if (slot, version) not in self._planned:
            self._planned[slot, version] = self._catalog.covered(slot, version)
        return self._planned[slot, version]


def _passes(requested: RequestedKeys) -> list[EditedPass]:
    options, passes = requested.request.options, []
    for asked in requested.request.edits:
        for edit, layers in _spelled_out(asked, requested.request.layers, requested.subject).items():
            groups = [layers] if options["together"] else [(layer,) for layer in layers]
            for each in (edit, *edit.controls) if options["controls"] else (edit,):
                passes += [EditedPass(each, group, options["together"]) for group in groups]
    return passes


def _spelled_out(edit: Edit, at: tuple[int, ...] | slice, subject: Subject) -> dict[Edit, tuple[int, ...]]:
    """The edit, or that of each head in turn, with the layers that take it."""
    shape = subject.architecture
    available = shape.attention_layers if edit.kind.needs_attention else tuple(range(1, shape.blocks + 1))
    layers = at if isinstance(at, tuple) else tuple(sorted(set(range(shape.blocks + 1)[at]) & set(available)))
    if not layers or set(layers) - set(available):
        raise AttnlakeError(
            f"{subject.name} cannot take {edit.text} in those layers. "
            f"Give --at some of: {abridge(available, most=40)}."
        )
    if not edit.kind.is_of_one_head:
        return {edit: layers}
    most = max(shape.heads[layer - 1] for layer in layers)
    if edit.values and edit.values[0] > most:
        raise AttnlakeError(f"{subject.name} has no {edit.text}. Choose a head from 1 to {most}.")
    heads = [edit] if edit.values else [Edit.parse(f"{edit.kind.name}={head}") for head in range(1, most + 1)]
    return {
        each: tuple(layer for layer in layers if each.values[0] <= shape.heads[layer - 1]) for each in heads
    }
