"""Deciding which capture serves each key, and which captures need a pass."""

import logging
from dataclasses import replace

import polars as pl

from attnlake.ingest.capture.openings import with_openings
from attnlake.ingest.capture.recipe import CaptureRecipe, capture_bytes, spans_part
from attnlake.ingest.capture.task import CaptureTask, KeysToCommit, choose_layers
from attnlake.ingest.inputs.exchange import Exchange
from attnlake.ingest.inputs.sample import Sample
from attnlake.ingest.model.chosen import ChosenModel
from attnlake.ingest.study.options import CaptureOptions
from attnlake.ingest.study.ranges import lengths_up_to
from attnlake.ingest.tokens.prompt import FieldSpan, Prompt
from attnlake.ingest.tokens.stored import captures_serving, stored_prompts
from attnlake.store.catalog.pending import pending
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import analyses, tables
from attnlake.store.definitions.arrays import FINAL_HIDDEN, LayerArray
from attnlake.store.definitions.columns import INTEGER, TEXT
from attnlake.store.definitions.readout_tables import FIELD_ATTENTION, FIELD_SPANS
from attnlake.store.definitions.records import Capture, Entry
from attnlake.store.errors import AttnlakeError
from attnlake.store.files.parts import NewPart
from attnlake.store.keys import Key
from attnlake.store.lake import Lake
from attnlake.store.wording import abridge, counted

log = logging.getLogger("attnlake")


def plan_captures(
    lake: Lake,
    catalog: Catalog,
    options: CaptureOptions,
    recipe: CaptureRecipe,
    model: ChosenModel,
    keys: dict[Key, Sample],
) -> tuple[list[CaptureTask], KeysToCommit]:
    """Return the fewest passes that serve the keys, given longest first, and the keys that need no pass."""
    planner = _CapturePlanner(lake, catalog, options, recipe, model)
    planner.add_new_keys({key: sample for key, sample in keys.items() if key not in catalog.keys})
    planner.add_stored_keys(
        {entry: sample for key, sample in keys.items() if (entry := catalog.keys.get(key))}
    )
    planner.add_spectra()
    planner.add_scores()
    planner.add_readings()
    return with_openings(planner.tasks.values()), planner.without_pass


class _CapturePlanner:
    def __init__(
        self, lake: Lake, catalog: Catalog, options: CaptureOptions, recipe: CaptureRecipe, model: ChosenModel
    ) -> None:
        self._lake, self._catalog, self._options, self._model = lake, catalog, options, model
        self._recipe, self._demanded = recipe, options.demanded_arrays
        self._samples: dict[Entry, Sample] = {}
        self.tasks: dict[str, CaptureTask] = {}
        self.without_pass = KeysToCommit(self._recipe.tags)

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
                id_ = model.record.capture_id(prompt_id)
                self._add_task(id_, key, prompt, shares, self._recipe.arrays)
                for n in lengths:
                    if n == key.n or (n < key.n and shares):
                        serving.setdefault(prompts[key].prefix_ids[n - 1], id_)
            entry = Entry(key=key, capture=serving[prompt_id], pruned=not self._recipe.keeps_tensors)
            self._samples[entry] = sample
            if task := self.tasks.get(entry.capture):
                task.keys.add(sample, entry)
            else:
                of_stored_captures[entry] = sample
        self._remake_incomplete(self._needing_tensors(of_stored_captures))
        for entry, sample in of_stored_captures.items():
            self._committed_with(entry).add(sample, entry)

    def add_stored_keys(self, present: dict[Entry, Sample]) -> None:
        """Plan a pass for each key in the lake whose capture lacks something that the key needs."""
        catalog = self._catalog
        self._samples |= present
        needed = self._needing_tensors(present)
        self._remake_incomplete(needed)
        for entry, sample in present.items():
            keys = self._committed_with(entry) if entry in needed else self.without_pass
            keys.add(sample)
            is_restored = entry in needed and self._recipe.keeps_tensors
            keys.kept.append(entry.model_copy(update={"pruned": False}) if is_restored else entry)
        for capture, sample in self._captures_of(present):
            has_nodes = catalog.covered(tables.NODES.slot(capture.id))
            if not has_nodes and (prompt := self._encode_again(capture, sample)):
                self.without_pass.parts.append(NewPart(tables.NODES, capture.id, prompt.nodes()))

    def add_spectra(self) -> None:
        """Ask for the spectra of each stored capture that was made with `--no-spectra`."""
        without = set(self._catalog.captures.frame.filter(spectra=False)["capture_id"])
        for entry, sample in self._samples.items() if self._recipe.spectra else ():
            if entry.capture in without:
                # Only the mark is added. A record with tensors would undo another job's prune.
                marked = self._catalog.captures[entry.capture].model_copy(
                    update={"spectra": True, "tensors": None}
                )
                self._committed_with(entry).add(sample)
                self._committed_with(entry).captures.append(marked)

    def add_scores(self) -> None:
        """Have the planned passes score their prompts, and add a pass for each unscored stored capture.

        A scored capture also keeps the last block's output. If `--score` is given, a stored capture that
        lacks that output is made again.
        """
        catalog, model = self._catalog, self._model
        wanted = {
            entry: each for entry, each in self._samples.items() if self._recipe.scores(each.family.kind)
        }
        unscored = {
            entry: each
            for entry, each in wanted.items()
            if not catalog.covered(tables.NODE_SCORES.slot(entry.capture))
        }
        if unscored and not model.has_head:
            if self._recipe.score:
                model.require_head("score with", "the scores")
            log.warning(
                "%s has no language-model head to score with. Load it with AutoModelForCausalLM to get "
                "scores.",
                model.name,
            )
            return
        stored = self._without_task(wanted if self._recipe.score else unscored)
        lacking = [(capture, each) for capture, each in stored if capture.tensors and not capture.final_layer]
        for capture, prompt in self._unplanned_prompts(lacking):
            self._add_task(capture.id, capture.first_key, prompt, capture.serves_prefixes, capture.arrays)
        self._add_passes_without_tensors(unscored)
        unscored_ids = {entry.capture for entry in unscored}
        for id_ in {entry.capture for entry in wanted} & self.tasks.keys():
            task = self.tasks[id_]
            arrays = task.arrays | {FINAL_HIDDEN} if task.arrays else task.arrays
            size = capture_bytes(model.record, model.architecture, task.prompt.n, arrays)
            self.tasks[id_] = replace(task, arrays=arrays, size=size, scored=id_ in unscored_ids)

    def add_readings(self) -> None:
        """Add the rows of the fields' nodes, and have passes make the readouts and lenses that keys lack."""
        catalog, readings = self._catalog, {}
        for entry, sample in self._samples.items():
            fields = self._fields_to_store(entry, sample)
            if fields and not catalog.covered(FIELD_SPANS.slot(entry.run)):
                self._committed_with(entry).add(sample)
                self._committed_with(entry).parts.append(spans_part(entry.run, fields))
            if reading := self._recipe.reading(entry, sample.family.kind, fields).lacking(catalog):
                readings[entry] = reading
        if any(reading.lens for reading in readings.values()):
            self._model.require_head("put the states through", "--lens")
        self._add_passes_without_tensors({entry: self._samples[entry] for entry in readings})
        for entry, reading in readings.items():
            if task := self.tasks.get(entry.capture):
                self.tasks[task.id] = replace(task, readings=(*task.readings, reading))

    def _needing_tensors(self, entries: dict[Entry, Sample]) -> dict[Entry, Sample]:
        """Return the keys that have a claim on their stored captures' tensors, or lack rows from them."""
        catalog, recipe = self._catalog, self._recipe

        def has_claim(entry: Entry) -> bool:
            return self._options.restore or (recipe.keeps_tensors and not entry.pruned)

        def lacks_more(capture: Capture) -> bool:
            return not self._demanded <= capture.arrays or (recipe.spectra and not capture.spectra)

        if all(map(has_claim, entries)):
            return entries
        wanted = recipe.measurer.analyses(catalog) if recipe.measurer else analyses.STANDARD
        graphs = pl.DataFrame(
            [(e.capture, e.key.n) for e in entries], {"capture_id": TEXT, "n": INTEGER}, orient="row"
        )
        unfinished = set(pending(catalog, wanted, graphs).select("capture_id", "n").rows())
        return {
            entry: sample
            for entry, sample in entries.items()
            if has_claim(entry)
            or (entry.capture, entry.key.n) in unfinished
            or lacks_more(catalog.captures[entry.capture])
        }

    def _fields_to_store(self, entry: Entry, sample: Sample) -> tuple[FieldSpan, ...]:
        """Return the nodes of a key's fields only if some table lacks them, since it takes the tokenizer."""
        if not (isinstance(sample.data, Exchange) and sample.data.field_places):
            return ()
        wanted = (
            [FIELD_SPANS, FIELD_ATTENTION] if self._recipe.reads_heads(sample.family.kind) else [FIELD_SPANS]
        )
        if all(self._catalog.covered(table.slot(entry.run)) for table in wanted):
            return ()
        prompt = self._model.prompt(sample, entry.key.n)
        return prompt.prefix(min(prompt.n, entry.key.n)).fields

    def _add_passes_without_tensors(self, entries: dict[Entry, Sample]) -> None:
        """Plan a pass that stores no array for each of the keys' captures that has no pass yet."""
        for capture, prompt in self._unplanned_prompts(self._without_task(entries)):
            self._add_task(capture.id, capture.first_key, prompt, capture.serves_prefixes, frozenset())

    def _without_task(self, entries: dict[Entry, Sample]) -> list[tuple[Capture, Sample]]:
        return self._captures_of(
            {entry: each for entry, each in entries.items() if entry.capture not in self.tasks}
        )

    def _remake_incomplete(self, entries: dict[Entry, Sample]) -> None:
        """Plan a pass for each of the keys' stored captures that lacks a demanded array."""
        captures = self._captures_of(entries)
        incomplete = [(capture, sample) for capture, sample in captures if not capture.holds(self._demanded)]
        for capture, prompt in self._unplanned_prompts(incomplete):
            gains_spectra = self._recipe.spectra and not capture.spectra
            arrays = capture.arrays | (self._recipe.arrays if gains_spectra else self._demanded)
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
        is_same = (
            prompt.n >= capture.n
            and self._model.record.capture_id(prompt.prefix_ids[capture.n - 1]) == capture.id
        )
        return prompt.prefix(capture.n) if is_same else None

    def _committed_with(self, entry: Entry) -> KeysToCommit:
        return self.tasks[entry.capture].keys if entry.capture in self.tasks else self.without_pass

    def _add_task(
        self, id_: str, key: Key, prompt: Prompt, serves_prefixes: bool, arrays: frozenset[LayerArray]
    ) -> None:
        size = capture_bytes(self._model.record, self._model.architecture, prompt.n, arrays)
        keys, keeps = KeysToCommit(self._recipe.tags), self._recipe.keeps(self._catalog.captures.get(id_))
        self.tasks[id_] = CaptureTask(id_, key, prompt, serves_prefixes, arrays, size, keys, keeps)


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
