"""Deciding the fewest passes that serve all the keys asked for. Planning writes nothing."""

import logging
from collections import defaultdict
from dataclasses import dataclass

from attnlake.ingest.inputs.gather import gather
from attnlake.ingest.inputs.sample import Sample
from attnlake.ingest.prompts import Prompt
from attnlake.ingest.replay import check_replay
from attnlake.ingest.step import Step
from attnlake.ingest.subject import Subject
from attnlake.ingest.tasks import FORECAST_VERSION, Binding, CaptureTask, ForecastTask, choose_layers
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.definitions.arrays import LayerArray
from attnlake.store.definitions.records import Capture, Entry
from attnlake.store.errors import AttnlakeError, abridge
from attnlake.store.keys import Key, RunId, digest
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner
from attnlake.store.upkeep.status import FinishedLengths

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class Request:
    """One step of a study, with its inputs read and its model found."""

    step: Step
    samples: list[Sample]
    subject: Subject


@dataclass(frozen=True)
class Plan:
    request: Request
    catalog: Catalog
    """The one that it was made from."""
    keys: list[Key]
    """All that were asked for, new or not."""
    binding: Binding
    """What needs no pass: keys that existing captures serve, and tags."""
    captures: list[CaptureTask]
    forecasts: list[ForecastTask]

    @property
    def new_entries(self) -> list[Entry]:
        return [*self.binding.entries, *(entry for task in self.captures for entry in task.binding.entries)]

    @property
    def needs_trial(self) -> bool:
        """The model is to be loaded, or is loaded already and is to get new keys."""
        is_loaded = self.request.subject.checkpoint.model is not None
        return bool(self.captures or self.forecasts or (is_loaded and self.binding.entries))


def make_request(lake: Lake, catalog: Catalog, step: Step, runner: Runner) -> Request:
    samples = _share(gather(lake, catalog, step), runner)
    _check_lengths(samples, max(step.lengths))
    subject = Subject(step, catalog, runner)
    everything = Binding(subject.model, step.tags, samples={sample.source.id: sample for sample in samples})
    catalog.check_names(everything.records())
    check_replay(lake, catalog, subject)
    if step.forecast:
        _note_missing_forecasts(samples, max(step.forecast))
    return Request(step, samples, subject)


def make_plan(lake: Lake, catalog: Catalog, request: Request, finished: FinishedLengths) -> Plan:
    step, samples, subject = request.step, request.samples, request.subject
    wanted = {
        Key(subject.name, *sample.source.id, n): sample for n in step.lengths[::-1] for sample in samples
    }
    planner = _Planner(lake, catalog, step, subject)
    planner.assign({key: sample for key, sample in wanted.items() if key not in catalog.keys})
    for key, sample in wanted.items():
        if entry := catalog.keys.get(key):
            capture = catalog.captures[entry.capture]
            needed = step.options["restore"] or not entry.pruned or key.n not in finished(catalog, capture)
            binding = planner.binding_for(capture) if needed else planner.binding
            binding.add(sample)
    forecasts = _plan_forecasts(catalog, subject, samples, step.forecast)
    return Plan(request, catalog, list(wanted), planner.binding, list(planner.tasks.values()), forecasts)


class _Planner:
    def __init__(self, lake: Lake, catalog: Catalog, step: Step, subject: Subject) -> None:
        self._lake, self._catalog, self._step, self._subject = lake, catalog, step, subject
        self.binding = self._new_binding()
        self.tasks: dict[str, CaptureTask] = {}

    def assign(self, missing: dict[Key, Sample]) -> None:
        """Give each key, longest first, a capture that its tokens are a prefix of, or else a new one."""
        if not missing:
            return
        subject, lengths = self._subject, {key.n for key in missing}
        prompts = {key: subject.prompt(sample, key.n) for key, sample in missing.items()}
        _check_fit(subject, prompts)
        choose_layers(subject.model, subject.architecture.attention_layers)
        self.binding.model = subject.model  # With the tokenizer loaded, it knows its lead's text.
        serving: dict[str, str] = {}

        def offer(capture_id: str, prompt: Prompt, serves_prefixes: bool) -> None:
            for n in lengths:
                if n == prompt.n or (n < prompt.n and serves_prefixes and subject.shared_positions):
                    serving.setdefault(prompt.prefix_ids[n - 1], capture_id)

        stored = [
            capture for capture in self._catalog.captures.values() if capture.first_key.model == subject.name
        ]
        for capture in sorted(stored, key=lambda capture: capture.tensors is None):
            offer(capture.id, Prompt.stored(self._lake, self._catalog, capture), capture.serves_prefixes)
        for key, sample in missing.items():
            prompt_id = prompts[key].prefix_ids[key.n - 1]
            if prompt_id not in serving:
                prompt = prompts[key].prefix(key.n)
                shares = prompt.positions(key.n) <= subject.shared_positions
                capture_id = digest(subject.name, subject.model.settings, prompt_id)
                self._add_task(capture_id, key, prompt, shares, self._step.arrays)
                offer(capture_id, prompt, shares)
            capture_id = serving[prompt_id]
            task = self.tasks.get(capture_id)
            binding = task.binding if task else self.binding_for(self._catalog.captures[capture_id])
            binding.add(sample, Entry(key=key, capture=capture_id))

    def binding_for(self, capture: Capture) -> Binding:
        """Where the keys of a stored capture go: with a pass to remake it, if it lacks what they need."""
        if capture.holds(self._step.demanded_arrays):
            return self.binding
        if capture.id not in self.tasks:
            prompt = Prompt.stored(self._lake, self._catalog, capture)
            arrays = capture.arrays | self._step.demanded_arrays
            self._add_task(capture.id, capture.first_key, prompt, capture.serves_prefixes, arrays)
        return self.tasks[capture.id].binding

    def _add_task(
        self, capture_id: str, key: Key, prompt: Prompt, serves_prefixes: bool, arrays: frozenset[LayerArray]
    ) -> None:
        runtime, binding = self._subject.runtime, self._new_binding()
        self.tasks[capture_id] = CaptureTask(
            runtime, capture_id, key, prompt, serves_prefixes, arrays, binding
        )

    def _new_binding(self) -> Binding:
        return Binding(self._subject.model, self._step.tags)


def _share(samples: list[Sample], runner: Runner) -> list[Sample]:
    """Equal samples go to one shard, and the division does not depend on what the lake holds."""
    ours = set(runner.share(dict.fromkeys(sample.content for sample in samples)))
    return [sample for sample in samples if sample.content in ours]


def _check_lengths(samples: list[Sample], n: int) -> None:
    def nodes(sample: Sample) -> int:
        return 2 * sample.family.channels * len(sample.data)

    shortest = min((sample for sample in samples if not sample.family.kind.is_text), key=nodes, default=None)
    if shortest is None or nodes(shortest) >= n:
        return
    fits = nodes(shortest)
    message = (
        f"{shortest}, has {len(shortest.data):,} states, too few for n = {n}. "
        f"The largest n that fits is {fits}: pass, say, --lengths {_lengths_up_to(fits)}."
    )
    if not shortest.family.kind.is_generated:
        message += " If the series is longer, raise --window."
    raise AttnlakeError(message)


def _check_fit(subject: Subject, prompts: dict[Key, Prompt]) -> None:
    if short := [key for key, prompt in prompts.items() if prompt.n < key.n]:
        key = min(short, key=lambda key: prompts[key].n)
        raise AttnlakeError(
            f"{key.family}, realization {key.realization}, has {prompts[key].n:,} tokens, too few for n = "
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
            f"The largest n that fits is {fits}: pass, say, --lengths {_lengths_up_to(fits)}."
        )


def _lengths_up_to(n: int) -> str:
    step = next((step for step in (100, 50, 10) if n >= 3 * step), None)
    return f"{step}:{n // step * step}:{step}" if step else str(n)


def _can_forecast(sample: Sample) -> bool:
    return sample.family.channels == 1 and not sample.family.kind.is_shuffled


def _note_missing_forecasts(samples: list[Sample], last: int) -> None:
    unfit = {sample.family.name for sample in samples if not _can_forecast(sample)}
    short = {sample.family.name for sample in samples if last >= len(sample.data)} - unfit
    if unfit:
        log.warning(
            "No forecasts for %s: they need one channel of numbers, in order.", abridge(sorted(unfit))
        )
    if short:
        log.warning("Some forecasts for %s are left out: no state follows that t.", abridge(sorted(short)))


def _plan_forecasts(
    catalog: Catalog, subject: Subject, samples: list[Sample], times: tuple[int, ...]
) -> list[ForecastTask]:
    missing: dict[tuple[str, tuple[int, ...]], list[Sample]] = defaultdict(list)
    for sample in filter(_can_forecast, samples):
        done = catalog.covered(
            tables.FORECASTS.slot(RunId(subject.name, *sample.source.id)), FORECAST_VERSION
        )
        if todo := tuple(t for t in times if t < len(sample.data) and t not in done):
            missing[sample.content, todo].append(sample)
    loaded = subject.checkpoint.model
    if missing and loaded is not None and loaded.get_output_embeddings() is None:
        raise AttnlakeError(
            f"{subject.name} has no language-model head to forecast with. Load it with AutoModelForCausalLM, "
            "or leave the forecasts out."
        )
    numbers = subject.encoder.number_tokens() if missing else []
    tasks = []
    for (_, todo), group in missing.items():
        sample = group[0]
        prompt = subject.prompt(sample, 2 * todo[-1])
        fits = prompt.nodes_within(subject.architecture.positions - max(map(len, numbers)) + 1) // 2
        if todo[-1] > fits:
            raise AttnlakeError(
                f"A forecast at t = {todo[-1]} takes more than the {subject.architecture.positions:,} "
                f"positions of {subject.name}. The largest t that fits {sample} is {fits}: shorten "
                "--forecast."
            )
        targets = {t: int(sample.data[t][0]) for t in todo}
        runs = [RunId(subject.name, *each.source.id) for each in group]
        tasks.append(ForecastTask(subject.runtime, prompt.prefix(2 * todo[-1]), numbers, targets, runs))
    return tasks
