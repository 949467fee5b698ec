"""Which capture serves each key, and which captures need a pass."""

import logging
from dataclasses import replace

from attnlake.ingest.inputs.sample import Sample
from attnlake.ingest.prompts import Prompt
from attnlake.ingest.step import Step
from attnlake.ingest.stored import captures_serving, stored_prompts
from attnlake.ingest.subject import Subject
from attnlake.ingest.tasks import Binding, CaptureTask, choose_layers
from attnlake.store.catalog.pending import pending
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import analyses, tables
from attnlake.store.definitions.arrays import LayerArray
from attnlake.store.definitions.records import Capture, Entry
from attnlake.store.errors import AttnlakeError
from attnlake.store.files.parts import NewPart
from attnlake.store.keys import Key, digest
from attnlake.store.lake import Lake
from attnlake.store.wording import abridge

log = logging.getLogger("attnlake")


class Assignment:
    def __init__(self, lake: Lake, catalog: Catalog, step: Step, subject: Subject) -> None:
        self._lake, self._catalog, self._step, self._subject = lake, catalog, step, subject
        self.binding = self._new_binding()
        self.tasks: dict[str, CaptureTask] = {}
        self.nodes: list[NewPart] = []
        self._served: dict[Entry, Sample] = {}

    def assign(self, missing: dict[Key, Sample]) -> None:
        """Give each key, longest first, a capture that its tokens are a prefix of, or else a new one."""
        if not missing:
            return
        subject, lengths = self._subject, {key.n for key in missing}
        prompts = {key: subject.prompt(sample, key.n) for key, sample in missing.items()}
        _check_fit(subject, prompts)
        choose_layers(subject.model, subject.architecture.attention_layers)
        self.binding.model = subject.model  # With the tokenizer loaded, it knows its lead's text.
        prompt_ids = {key: prompt.prefix_ids[key.n - 1] for key, prompt in prompts.items()}
        by_prefix = bool(subject.shared_positions)
        serving = captures_serving(
            self._lake, self._catalog, subject.name, set(prompt_ids.values()), by_prefix
        )
        stored = {}
        for key, sample in missing.items():
            prompt_id = prompt_ids[key]
            if prompt_id not in serving:
                prompt = prompts[key].prefix(key.n)
                shares = prompt.positions(key.n) <= subject.shared_positions
                capture_id = self._capture_id(prompt_id)
                self._add_task(capture_id, key, prompt, shares, self._step.arrays)
                for n in lengths:
                    if n == key.n or (n < key.n and shares):
                        serving.setdefault(prompts[key].prefix_ids[n - 1], capture_id)
            entry = Entry(key=key, capture=serving[prompt_id])
            self._served[entry] = sample
            if task := self.tasks.get(entry.capture):
                task.binding.add(sample, entry)
            else:
                stored[entry] = sample
        self._remake(stored)
        for entry, sample in stored.items():
            self._binding_for(entry).add(sample, entry)

    def keep(self, present: dict[Entry, Sample]) -> None:
        """See that the captures of keys that the lake has hold what those keys need."""
        catalog, unfinished = self._catalog, set()
        if any(entry.pruned for entry in present):
            pruned = catalog.keys.frame.filter(pruned=True, model=self._subject.name)
            unfinished = set(pending(catalog, analyses.STANDARD, pruned).select("capture_id", "n").rows())

        def is_needed(entry: Entry) -> bool:
            if self._step.options["restore"] or not entry.pruned:
                return True
            has_arrays = self._step.demanded_arrays <= catalog.captures[entry.capture].arrays
            return (entry.capture, entry.key.n) in unfinished or not has_arrays

        self._served |= present
        needed = {entry: sample for entry, sample in present.items() if is_needed(entry)}
        self._remake(needed)
        for entry, sample in present.items():
            binding = self._binding_for(entry) if entry in needed else self.binding
            binding.add(sample)
            binding.kept.append(entry.model_copy(update={"pruned": False}) if entry in needed else entry)
        for capture, sample in self._captures_of(present):
            has_nodes = self._catalog.covered(tables.NODES.slot(capture.id))
            if not has_nodes and (prompt := self._prompt_again(capture, sample)):
                self.nodes.append(NewPart(tables.NODES, capture.id, prompt.nodes()))

    def score(self) -> None:
        """Last of all, see that the captures have their scores. A stored one takes a pass for them alone."""
        asked, subject = self._step.options["score"], self._subject
        lacking = {
            entry: sample
            for entry, sample in self._served.items()
            if (sample.family.kind.is_whole if asked is None else asked)
            and not self._catalog.covered(tables.NODE_SCORES.slot(entry.capture))
        }
        if lacking and not subject.has_head:
            reason = (
                f"{subject.name} has no language-model head to score with. Load it with AutoModelForCausalLM"
            )
            if asked:
                raise AttnlakeError(f"{reason}, or leave the scores out.")
            log.warning("%s for scores.", reason)
            return
        stored = {entry: sample for entry, sample in lacking.items() if entry.capture not in self.tasks}
        for capture, prompt in self._prompts_of(self._captures_of(stored)):
            self._add_task(capture.id, capture.first_key, prompt, capture.serves_prefixes, frozenset())
        for id_ in {entry.capture for entry in lacking} & self.tasks.keys():
            self.tasks[id_] = replace(self.tasks[id_], scored=True)

    def _remake(self, entries: dict[Entry, Sample]) -> None:
        """Plan a pass for each stored capture of theirs that lacks what they need."""
        demanded = self._step.demanded_arrays
        lacking = [
            (capture, sample) for capture, sample in self._captures_of(entries) if not capture.holds(demanded)
        ]
        for capture, prompt in self._prompts_of(lacking):
            self._add_task(
                capture.id, capture.first_key, prompt, capture.serves_prefixes, capture.arrays | demanded
            )

    def _prompts_of(self, captures: list[tuple[Capture, Sample]]) -> list[tuple[Capture, Prompt]]:
        """Of those stored captures that have no task yet."""
        captures = [(capture, sample) for capture, sample in captures if capture.id not in self.tasks]
        stored = stored_prompts(self._lake, self._catalog, (capture for capture, _ in captures))
        found = {}
        for capture, sample in captures:
            if prompt := stored.get(capture.id) or self._prompt_again(capture, sample):
                found[capture.id] = capture, prompt
        if lost := {capture.first_key.run for capture, _ in captures if capture.id not in found}:
            log.warning(
                "Some keys share the capture of %s, which was set aside. Ingest that again.", abridge(lost, 3)
            )
        return list(found.values())

    def _captures_of(self, entries: dict[Entry, Sample]) -> list[tuple[Capture, Sample]]:
        samples = {(entry.capture, entry.key.source): sample for entry, sample in entries.items()}
        return [(self._catalog.captures[id_], sample) for (id_, _), sample in samples.items()]

    def _prompt_again(self, capture: Capture, sample: Sample) -> Prompt | None:
        """A capture's prompt, if the sample's is that one."""
        prompt = self._subject.prompt(sample, capture.n)
        is_same = prompt.n >= capture.n and self._capture_id(prompt.prefix_ids[capture.n - 1]) == capture.id
        return prompt.prefix(capture.n) if is_same else None

    def _capture_id(self, prompt_id: str) -> str:
        return digest(self._subject.name, self._subject.model.settings, prompt_id)

    def _binding_for(self, entry: Entry) -> Binding:
        return self.tasks[entry.capture].binding if entry.capture in self.tasks else self.binding

    def _add_task(
        self, capture_id: str, key: Key, prompt: Prompt, serves_prefixes: bool, arrays: frozenset[LayerArray]
    ) -> None:
        subject = self._subject
        model, shape = subject.model, subject.architecture
        size = sum(
            array.bytes_in_layer(prompt.n, shape.width, shape.heads[layer - 1], model.precision)
            for layer in model.layers or shape.attention_layers
            for array in arrays
        )
        self.tasks[capture_id] = CaptureTask(
            subject.runtime, capture_id, key, prompt, serves_prefixes, arrays, size, self._new_binding()
        )

    def _new_binding(self) -> Binding:
        return Binding(self._subject.model, self._step.tags)


def _check_fit(subject: Subject, prompts: dict[Key, Prompt]) -> None:
    if short := [key for key, prompt in prompts.items() if prompt.n < key.n]:
        key = min(short, key=lambda key: prompts[key].n)
        raise AttnlakeError(
            f"{key.source}, has {prompts[key].n:,} tokens, too few for n = "
            f"{key.n}. The largest n that fits is {prompts[key].n}: shorten --lengths, or give longer text "
            "or a larger --window."
        )
    limit = subject.architecture.positions
    key = max(prompts, key=lambda key: prompts[key].positions(key.n))
    if (tokens := prompts[key].positions(key.n)) > limit:
        fits = min(
            prompt.nodes_within(limit) for k, prompt in prompts.items() if prompt.positions(k.n) > limit
        )
        raise AttnlakeError(
            f"n = {key.n} takes {tokens:,} tokens, but {subject.name} has {limit:,} positions. "
            f"The largest n that fits is {fits}: pass, say, --lengths {lengths_up_to(fits)}."
        )


def lengths_up_to(n: int) -> str:
    step = next((step for step in (100, 50, 10) if n >= 3 * step), None)
    return f"{step}:{n // step * step}:{step}" if step else str(n)
