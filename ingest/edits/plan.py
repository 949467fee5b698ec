"""Deciding which edited passes the lake lacks. Planning writes nothing."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from attnlake.ingest.edits import donors
from attnlake.ingest.edits.answers import AnswerReader
from attnlake.ingest.edits.donors import DonorKeys
from attnlake.ingest.edits.kinds import DonorUse
from attnlake.ingest.edits.options import EditOptions
from attnlake.ingest.edits.passes import EditedPass, for_prompt, in_nodes, passes_of, scored_nodes
from attnlake.ingest.edits.scored_prompt import ScoredNodes, ScoredPrompt
from attnlake.ingest.edits.task import WITH_FORECAST, EditTask, KeyInputs, slot_of, version_of
from attnlake.ingest.model.chosen import ChosenModel
from attnlake.ingest.tokens.prompt import Prompt
from attnlake.ingest.tokens.stored import stored_prompts
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import Entry, Slot
from attnlake.store.errors import AttnlakeError
from attnlake.store.lake import Lake
from attnlake.store.wording import abridge

_MOST_PASSES = 300
"""The size of a lot, which is the most that an interruption can lose. Each lot repeats the unedited pass."""

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class _Work:
    """The missing passes over one prompt, each with the owners of its row."""

    scored_prompt: ScoredPrompt
    owners: dict[EditedPass, list[KeyInputs | None]] = field(default_factory=lambda: defaultdict(list))


class EditPlanner:
    """The planner of one job, which plans each pass once however many tables of a study ask for it."""

    def __init__(self, lake: Lake, catalog: Catalog) -> None:
        self._lake, self._catalog = lake, catalog
        self._planned: dict[tuple[Slot, str], set[int]] = {}
        self.too_short: set[Entry] = set()
        self.prompts_of_means: dict[DonorKeys, list[Prompt]] = {}
        """The prompts behind each mean that `mean-head` asks for."""

    def lots(
        self, options: EditOptions, model: ChosenModel, entries: list[Entry]
    ) -> Iterator[list[EditTask]]:
        """Yield the missing passes for some keys of one model, in lots of one prompt each, longest first."""
        if not model.has_head:
            raise AttnlakeError(
                f"{model.name} has no language-model head. Load it with AutoModelForCausalLM."
            )
        by_use = defaultdict(list)
        for edited in passes_of(options, model):
            by_use[edited.edit.donor_use].append(edited)
        works: list[_Work] = []
        for use, passes in by_use.items():
            if use or options.answers or options.nodes != "all":
                works += self._work_of_keys(options, model, entries, passes, use)
            else:
                works += self._work_of_captures(options, model, entries, passes)
        for work in sorted(works, key=lambda work: -work.scored_prompt.prompt.n):
            loader, prompt = model.loader, work.scored_prompt.prompt
            tasks = [
                EditTask(loader, work.scored_prompt, for_prompt(each, prompt, model), tuple(own))
                for each, own in work.owners.items()
            ]
            tasks.sort(key=lambda task: task.edited.layers)
            yield from (tasks[start : start + _MOST_PASSES] for start in range(0, len(tasks), _MOST_PASSES))

    def _work_of_captures(
        self, options: EditOptions, model: ChosenModel, entries: list[Entry], passes: list[EditedPass]
    ) -> Iterator[_Work]:
        """Plan passes that depend on nothing but the tokens, so that equal prompts share their rows."""
        is_forecast: dict[ScoredNodes, bool] = {}
        for entry, scored in self._scored(options, entries).items():
            first_number = scored.context + scored.context % 2
            has_state = self._catalog.families[entry.key.family].has_forecasts and first_number < scored.n
            is_forecast[scored] = is_forecast.get(scored, False) or (options.forecast and has_state)
        if options.forecast and (not all(is_forecast.values()) or any(p.edit.cuts_edges for p in passes)):
            _note_missing_forecasts()
        missing = {
            scored: [edited for edited in passes if self._claim(edited, scored, None, forecast)]
            for scored, forecast in is_forecast.items()
        }
        missing = {scored: todo for scored, todo in missing.items() if todo}
        prompts = self._prompts(scored.capture for scored in missing)
        numbers = model.encoder.number_tokens() if any(is_forecast[scored] for scored in missing) else None
        for scored, todo in missing.items():
            prompt = prompts[scored.capture].prefix(scored.context + scored.horizon)
            scored_prompt = ScoredPrompt(prompt, scored, numbers if is_forecast[scored] else None)
            yield _Work(scored_prompt, {edited: [None] for edited in todo})

    def _work_of_keys(
        self,
        options: EditOptions,
        model: ChosenModel,
        entries: list[Entry],
        passes: list[EditedPass],
        use: DonorUse | None,
    ) -> Iterable[_Work]:
        """Plan passes whose rows are each key's own. Keys that agree in every input still share the pass."""
        if options.forecast:
            _note_missing_forecasts()
        works: dict[object, _Work] = {}
        for scored_prompt, inputs in self._inputs(options, model, entries, use):
            scored = scored_prompt.scored
            same = scored, scored_prompt.answers, inputs.donors and inputs.donors.donor_hash
            work = works.setdefault(same, _Work(scored_prompt))
            for edited in in_nodes(passes, options, inputs.key, scored.context, scored_prompt.prompt.n):
                if self._claim(edited, scored, inputs, forecast=False):
                    work.owners[edited].append(inputs)
        return works.values()

    def _inputs(
        self, options: EditOptions, model: ChosenModel, entries: list[Entry], use: DonorUse | None
    ) -> Iterator[tuple[ScoredPrompt, KeyInputs]]:
        """Yield what the passes over each key read, and what its rows must say that they were made from."""
        catalog, scored = self._catalog, {} if options.answers else self._scored(options, entries)
        entries = entries if options.answers else list(scored)
        paired = donors.paired_donors(catalog, str(options.donor), entries) if use == "patch" else {}
        prompts = self._prompts_of_keys([*entries, *paired.values()])
        families = {options.donor or entry.key.family for entry in entries if use == "mean"}
        means = {family: self._mean_over(options, model, family) for family in families}
        sources = {entry.key.source for entry in prompts}
        reader = AnswerReader(self._lake, catalog, sources) if options.answers else None
        for entry in entries:
            key, prompt, fields = entry.key, prompts[entry], None
            if reader:
                prompt = reader.question(key.source, prompt)
                fields, tokens = reader.answers(key.source, prompt, options.answers or (), model.encoder)
                nodes = ScoredNodes(entry.capture, key.n, prompt.n, 1, True, options.scope)
                scored_prompt = ScoredPrompt(prompt, nodes, answers=tokens)
            else:
                nodes = scored[entry]
                scored_prompt = ScoredPrompt(prompt.prefix(nodes.context + nodes.horizon), nodes)
            donor_keys = means.get(options.donor or key.family)
            if donor := paired.get(entry):
                theirs = reader.question(donor.key.source, prompts[donor]) if reader else prompts[donor]
                donors.check_lined_up(catalog, key, prompt, donor.key, theirs)
                scored_prompt = replace(scored_prompt, donor=theirs.prefix(scored_prompt.prompt.n))
                donor_keys = DonorKeys.of({donor.key: prompts[donor]})
            yield scored_prompt, KeyInputs(key, prompts[entry].prefix_ids[-1], donor_keys, fields)

    def _mean_over(self, options: EditOptions, model: ChosenModel, family: str) -> DonorKeys:
        prompts = self._prompts_of_keys(donors.keys_of_mean(self._catalog, options, model.name, family))
        keys = DonorKeys.of({entry.key: prompt for entry, prompt in prompts.items()})
        self.prompts_of_means[keys] = list(prompts.values())
        return keys

    def _scored(self, options: EditOptions, entries: list[Entry]) -> dict[Entry, ScoredNodes]:
        """Return each key's scored nodes, and note the keys that are too short to have any."""
        captures = self._catalog.captures
        found = {each: scored_nodes(options, each, captures[each.capture].response_nodes) for each in entries}
        self.too_short |= {entry for entry, scored in found.items() if scored is None}
        return {entry: scored for entry, scored in found.items() if scored}

    def _prompts(self, capture_ids: Iterable[str]) -> dict[str, Prompt]:
        captures = [self._catalog.captures[id_] for id_ in set(capture_ids)]
        prompts = stored_prompts(self._lake, self._catalog, captures)
        if lost := {capture.first_key.run for capture in captures if capture.id not in prompts}:
            raise AttnlakeError(f"A repair set aside the tokens of {abridge(lost, 3)}. Repeat their ingest.")
        return prompts

    def _prompts_of_keys(self, entries: list[Entry]) -> dict[Entry, Prompt]:
        prompts = self._prompts(entry.capture for entry in entries)
        return {entry: prompts[entry.capture].prefix(entry.key.n) for entry in entries}

    def _claim(
        self, edited: EditedPass, scored: ScoredNodes, inputs: KeyInputs | None, forecast: bool
    ) -> bool:
        """Return whether a row is neither stored nor planned, and count it as planned from now on.

        A row with a forecast serves any request.
        """
        slot, version = slot_of(edited, scored, inputs), version_of(edited, forecast)
        if any(edited.place in self._done(slot, each) for each in {version, WITH_FORECAST}):
            return False
        self._done(slot, version).add(edited.place)
        return True

    def _done(self, slot: Slot, version: str) -> set[int]:
        if (slot, version) not in self._planned:
            self._planned[slot, version] = self._catalog.covered(slot, version)
        return self._planned[slot, version]


def _note_missing_forecasts() -> None:
    log.warning(
        "Some rows get no `error_change`. It is measured only for the edits skip, head and band in all "
        "nodes, and only if the scored nodes include a state of an unshuffled sequence with one channel."
    )
