"""Deciding which edited passes the lake lacks. Planning writes nothing."""

import logging
from collections.abc import Iterator

from attnlake.ingest.edits.kinds import Edit, Layers
from attnlake.ingest.edits.options import USUAL_HORIZON, EditOptions
from attnlake.ingest.edits.scored_prompt import ScoredNodes, ScoredPrompt
from attnlake.ingest.edits.task import WITH_FORECAST, EditedPass, EditTask
from attnlake.ingest.model.chosen import ChosenModel
from attnlake.ingest.tokens.stored import stored_prompts
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import Entry, Slot
from attnlake.store.errors import AttnlakeError
from attnlake.store.lake import Lake
from attnlake.store.wording import abridge

_MOST_PASSES = 300
"""The size of a lot, which is the most that an interruption can lose. Each lot repeats the unedited pass."""

log = logging.getLogger("attnlake")


class EditPlanner:
    """The planner of one job, which plans each pass once however many tables of a study ask for it."""

    def __init__(self, lake: Lake, catalog: Catalog) -> None:
        self._lake, self._catalog = lake, catalog
        self._planned: dict[tuple[Slot, str], set[int]] = {}
        self.too_short: set[Entry] = set()

    def lots(
        self, options: EditOptions, model: ChosenModel, entries: list[Entry]
    ) -> Iterator[list[EditTask]]:
        """Yield the missing passes for some keys of one model, in lots of one prompt each, longest first."""
        if not model.has_head:
            raise AttnlakeError(
                f"{model.name} has no language-model head. Load it with AutoModelForCausalLM."
            )
        passes, is_forecast = _passes(options, model), self._scored_nodes(options, entries)
        if options.forecast and (not all(is_forecast.values()) or any(p.edit.cuts_edges for p in passes)):
            log.warning(
                "Some rows get no `error_change`. It is measured only for the edits skip, head and band, "
                "and only if the scored nodes include a state of an unshuffled sequence with one channel."
            )
        missing = {
            scored: self._missing(scored, passes, forecast) for scored, forecast in is_forecast.items()
        }
        missing = {scored: todo for scored, todo in missing.items() if todo}
        captures = [self._catalog.captures[scored.capture] for scored in missing]
        prompts = stored_prompts(self._lake, self._catalog, captures)
        if lost := {capture.first_key.run for capture in captures if capture.id not in prompts}:
            raise AttnlakeError(f"A repair set aside the tokens of {abridge(lost, 3)}. Repeat their ingest.")
        numbers = model.encoder.number_tokens() if any(is_forecast[scored] for scored in missing) else None
        for scored in sorted(missing, key=lambda scored: -scored.n):
            prompt = prompts[scored.capture].prefix(scored.context + scored.horizon)
            scored_prompt = ScoredPrompt(prompt, scored, numbers if is_forecast[scored] else None)
            loader, todo = model.loader, missing[scored]
            for start in range(0, len(todo), _MOST_PASSES):
                some = sorted(todo[start : start + _MOST_PASSES], key=lambda edited: edited.layers)
                yield [EditTask(loader, scored_prompt, edited) for edited in some]

    def _scored_nodes(self, options: EditOptions, entries: list[Entry]) -> dict[ScoredNodes, bool]:
        """Return the keys' scored nodes, each with whether their first state is to be forecast."""
        is_forecast: dict[ScoredNodes, bool] = {}
        for entry in entries:
            n, capture = entry.key.n, self._catalog.captures[entry.capture]
            response = range(capture.response_nodes.start, min(n, capture.response_nodes.stop))
            is_response = bool(response) and options.horizon is None
            nodes = response if is_response else range(n - (options.horizon or USUAL_HORIZON), n)
            if nodes.start < 1:
                self.too_short.add(entry)
                continue
            scored = ScoredNodes(entry.capture, n, nodes.start, len(nodes), is_response, options.scope)
            first_number = nodes.start + nodes.start % 2
            has_state = self._catalog.families[entry.key.family].has_forecasts and first_number < n
            is_forecast[scored] = is_forecast.get(scored, False) or (options.forecast and has_state)
        return is_forecast

    def _missing(self, scored: ScoredNodes, passes: list[EditedPass], forecast: bool) -> list[EditedPass]:
        """Return the passes that are neither stored nor planned. A row with a forecast serves any request."""
        todo = []
        for edited in passes:
            slot, version = edited.slot(scored), edited.version(forecast)
            if all(edited.place not in self._done(slot, each) for each in {version, WITH_FORECAST}):
                self._done(slot, version).add(edited.place)
                todo.append(edited)
        return todo

    def _done(self, slot: Slot, version: str) -> set[int]:
        if (slot, version) not in self._planned:
            self._planned[slot, version] = self._catalog.covered(slot, version)
        return self._planned[slot, version]


def _passes(options: EditOptions, model: ChosenModel) -> list[EditedPass]:
    passes = []
    for asked in options.edits:
        heads = {layer: model.architecture.heads[layer - 1] for layer in _layers(asked, options, model)}
        for edit, layers in asked.spelled_out(heads, model.name).items():
            groups = [layers] if options.together else [(layer,) for layer in layers]
            for each in edit.with_controls() if options.controls else [edit]:
                passes += [EditedPass(each, group, options.together) for group in groups]
    return passes


def _layers(edit: Edit, options: EditOptions, model: ChosenModel) -> Layers:
    """Return the layers that `--at` chooses, and refuse any that cannot take the edit."""
    shape, at = model.architecture, options.layers
    available = shape.attention_layers if edit.needs_attention else tuple(range(1, shape.blocks + 1))
    layers = at if isinstance(at, tuple) else tuple(i for i in range(shape.blocks + 1)[at] if i in available)
    if not layers or set(layers) - set(available):
        raise AttnlakeError(
            f"{model.name} cannot take {edit.text} in those layers. "
            f"Give --at some of: {abridge(available, most=40)}."
        )
    return layers
