"""Deciding which capture serves each key, and which captures need a pass."""

import logging
from dataclasses import replace

from attnlake.ingest.capture.task import CaptureTask, KeysToCommit, choose_layers
from attnlake.ingest.inputs.sample import Sample
from attnlake.ingest.model.chosen import ChosenModel
from attnlake.ingest.study.options import CaptureOptions
from attnlake.ingest.study.ranges import lengths_up_to
from attnlake.ingest.tokens.prompt import Prompt
from attnlake.ingest.tokens.stored import captures_serving, stored_prompts
from attnlake.store.catalog.pending import pending
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import analyses, tables
from attnlake.store.definitions.arrays import LayerArray
from attnlake.store.definitions.records import Capture, Entry
from attnlake.store.errors import AttnlakeError
from attnlake.store.files.parts import NewPart
from attnlake.store.keys import Key, digest
from attnlake.store.lake import Lake
from attnlake.store.wording import abridge, counted

log = logging.getLogger("attnlake")


def plan_captures(
    lake: Lake, catalog: Catalog, options: CaptureOptions, model: ChosenModel, keys: dict[Key, Sample]
) -> tuple[list[CaptureTask], KeysToCommit]:
    """Return the fewest passes that serve the keys, given longest first, and the keys that need no pass."""
    planner = _CapturePlanner(lake, catalog, options, model)
    planner.add_new_keys({key: sample for key, sample in keys.items() if key not in catalog.keys})
    planner.add_stored_keys(
        {entry: sample for key, sample in keys.items() if (entry := catalog.keys.get(key))}
    )
    planner.add_scores()
    return list(planner.tasks.values()), planner.without_pass


class _CapturePlanner:
    def __init__(self, lake: Lake, catalog: Catalog, options: CaptureOptions, model: ChosenModel) -> None:
        self._lake, self._catalog, self._options, self._model = lake, catalog, options, model
        self._tags, self._arrays, self._demanded = options.tags, options.arrays, options.demanded_arrays
        self._samples: dict[Entry, Sample] = {}
        self.tasks: dict[str, CaptureTask] = {}
        self.without_pass = KeysToCommit(self._tags)

    def add_new_keys(self, missing: dict[Key, Sample]) -> None:
        """Give each key a capture whose tokens begin with the key's own, or else a new capture."""
        if not missing:
            return
        model, lengths = self._model, {key.n for key in missing}
        prompts = {key: model.prompt(sample, key.n) for key, sample in missing.items()}
        _check_fit(model, prompts)
        choose_layers(model.record, model.architecture.attention_layers)
        prompt_ids = {key: prompt.prefix_ids[key.n - 1] for key, prompt in prompts.items()}
        by_prefix = bool(model.shared_positions)
        serving = captures_serving(self._lake, self._catalog, model.name, set(prompt_ids.values()), by_prefix)
        of_stored_captures = {}
        for key, sample in missing.items():
            prompt_id = prompt_ids[key]
            if prompt_id not in serving:
                prompt = prompts[key].prefix(key.n)
                shares = prompt.positions(key.n) <= model.shared_positions
                capture_id = self._capture_id(prompt_id)
                self._add_task(capture_id, key, prompt, shares, self._arrays)
                for n in lengths:
                    if n == key.n or (n < key.n and shares):
                        serving.setdefault(prompts[key].prefix_ids[n - 1], capture_id)
            entry = Entry(key=key, capture=serving[prompt_id])
            self._samples[entry] = sample
            if task := self.tasks.get(entry.capture):
                task.keys.add(sample, entry)
            else:
                of_stored_captures[entry] = sample
        self._remake_incomplete(of_stored_captures)
        for entry, sample in of_stored_captures.items():
            self._committed_with(entry).add(sample, entry)

    def add_stored_keys(self, present: dict[Entry, Sample]) -> None:
        """Plan a pass for each key in the lake whose capture lacks something that the key needs."""
        catalog, unfinished = self._catalog, set()
        if any(entry.pruned for entry in present):
            pruned = catalog.keys.frame.filter(pruned=True, model=self._model.name)
            unfinished = set(pending(catalog, analyses.STANDARD, pruned).select("capture_id", "n").rows())

        def needs_tensors(entry: Entry) -> bool:
            if self._options.restore or not entry.pruned:
                return True
            has_arrays = self._demanded <= catalog.captures[entry.capture].arrays
            return (entry.capture, entry.key.n) in unfinished or not has_arrays

        self._samples |= present
        needed = {entry: sample for entry, sample in present.items() if needs_tensors(entry)}
        self._remake_incomplete(needed)
        for entry, sample in present.items():
            keys = self._committed_with(entry) if entry in needed else self.without_pass
            keys.add(sample)
            keys.kept.append(entry.model_copy(update={"pruned": False}) if entry in needed else entry)
        for capture, sample in self._captures_of(present):
            has_nodes = catalog.covered(tables.NODES.slot(capture.id))
            if not has_nodes and (prompt := self._encode_again(capture, sample)):
                self.without_pass.restored_nodes.append(NewPart(tables.NODES, capture.id, prompt.nodes()))

    def add_scores(self) -> None:
        """Have the planned passes score their prompts, and add a pass for each unscored stored capture."""
        asked, model = self._options.score, self._model
        lacking = {
            entry: sample
            for entry, sample in self._samples.items()
            if (sample.family.kind.is_whole if asked is None else asked)
            and not self._catalog.covered(tables.NODE_SCORES.slot(entry.capture))
        }
        if lacking and not model.has_head:
            cause = f"{model.name} has no language-model head to score with."
            if asked:
                raise AttnlakeError(f"{cause} Load it with AutoModelForCausalLM, or leave the scores out.")
            log.warning("%s Load it with AutoModelForCausalLM to get scores.", cause)
            return
        stored = {entry: sample for entry, sample in lacking.items() if entry.capture not in self.tasks}
        for capture, prompt in self._unplanned_prompts(self._captures_of(stored)):
            self._add_task(capture.id, capture.first_key, prompt, capture.serves_prefixes, frozenset())
        for id_ in {entry.capture for entry in lacking} & self.tasks.keys():
            self.tasks[id_] = replace(self.tasks[id_], scored=True)

    def _remake_incomplete(self, entries: dict[Entry, Sample]) -> None:
        """Plan a pass for each of the keys' stored captures that lacks a demanded array."""
        captures = self._captures_of(entries)
        incomplete = [(capture, sample) for capture, sample in captures if not capture.holds(self._demanded)]
        for capture, prompt in self._unplanned_prompts(incomplete):
            arrays = capture.arrays | self._demanded
            self._add_task(capture.id, capture.first_key, prompt, capture.serves_prefixes, arrays)

    def _unplanned_prompts(self, captures: list[tuple[Capture, Sample]]) -> list[tuple[Capture, Prompt]]:
        """Return the prompts of those stored captures that have no task yet."""
        captures = [(capture, sample) for capture, sample in captures if capture.id not in self.tasks]
        stored = stored_prompts(self._lake, self._catalog, (capture for capture, _ in captures))
        found = {}
        for capture, sample in captures:
            if prompt := stored.get(capture.id) or self._encode_again(capture, sample):
                found[capture.id] = capture, prompt
        if lost := {capture.first_key.run for capture, _ in captures if capture.id not in found}:
            log.warning(
                "Some keys share the capture of %s, which a repair set aside. Ingest it again.",
                abridge(lost, 3),
            )
        return list(found.values())

    def _captures_of(self, entries: dict[Entry, Sample]) -> list[tuple[Capture, Sample]]:
        samples = {(entry.capture, entry.key.source): sample for entry, sample in entries.items()}
        return [(self._catalog.captures[id_], sample) for (id_, _), sample in samples.items()]

    def _encode_again(self, capture: Capture, sample: Sample) -> Prompt | None:
        """Return the capture's prompt, made from the sample; or None if the sample gives another prompt."""
        prompt = self._model.prompt(sample, capture.n)
        is_same = prompt.n >= capture.n and self._capture_id(prompt.prefix_ids[capture.n - 1]) == capture.id
        return prompt.prefix(capture.n) if is_same else None

    def _capture_id(self, prompt_id: str) -> str:
        return digest(self._model.name, self._model.record.settings, prompt_id)

    def _committed_with(self, entry: Entry) -> KeysToCommit:
        return self.tasks[entry.capture].keys if entry.capture in self.tasks else self.without_pass

    def _add_task(
        self, capture_id: str, key: Key, prompt: Prompt, serves_prefixes: bool, arrays: frozenset[LayerArray]
    ) -> None:
        record, shape = self._model.record, self._model.architecture
        size = sum(
            array.bytes_in_layer(prompt.n, shape.width, shape.heads[layer - 1], record.precision)
            for layer in record.layers or shape.attention_layers
            for array in arrays
        )
        keys = KeysToCommit(self._tags)
        self.tasks[capture_id] = CaptureTask(capture_id, key, prompt, serves_prefixes, arrays, size, keys)


def _check_fit(model: ChosenModel, prompts: dict[Key, Prompt]) -> None:
    """Refuse a key whose text is too short for its n, or whose tokens are too many for the model."""
    if short := [key for key, prompt in prompts.items() if prompt.n < key.n]:
        key = min(short, key=lambda key: prompts[key].n)
        raise AttnlakeError(
            f"{key.source}, has {counted(prompts[key].n, 'token')}, too few for n = {key.n}. The largest n "
            f"that fits is {prompts[key].n}: shorten --lengths, or give longer text or a larger --window."
        )
    limit = model.architecture.positions
    key = max(prompts, key=lambda key: prompts[key].positions(key.n))
    if (tokens := prompts[key].positions(key.n)) > limit:
        fits = min(
            prompt.nodes_within(limit) for k, prompt in prompts.items() if prompt.positions(k.n) > limit
        )
        raise AttnlakeError(
            f"n = {key.n} takes {tokens:,} tokens, but {model.name} has {limit:,} positions. "
            f"The largest n that fits is {fits}: pass, say, --lengths {lengths_up_to(fits)}."
        )
