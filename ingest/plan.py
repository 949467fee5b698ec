"""Deciding the fewest passes that serve all the keys asked for. Planning writes nothing."""

import logging
from collections import defaultdict
from dataclasses import dataclass

from attnlake.ingest.inputs.gather import gather
from attnlake.ingest.inputs.sample import Sample
from attnlake.ingest.prompts import Prompt
from attnlake.ingest.replay import check_replay
from attnlake.ingest.study import Options
from attnlake.ingest.subject import Subject
from attnlake.ingest.tasks import FORECAST_VERSION, Binding, CaptureTask, ForecastTask, choose_layers
from attnlake.store.catalog import Catalog
from attnlake.store.errors import AttnlakeError, abridge
from attnlake.store.lake import Lake
from attnlake.store.records import Capture, Entry, Key, Slot, digest
from attnlake.store.status import Finished
from attnlake.store.tasks import Runner, Shard

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class Request:
    """One step of a study, with its inputs read and its model found."""

    options: Options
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


def make_request(lake: Lake, catalog: Catalog, options: Options, shard: Shard, runner: Runner) -> Request:
    samples = _share(gather(lake, catalog, options), shard)
    _check_lengths(samples, max(options.lengths))
    subject = Subject(options, catalog, runner)
    everything = Binding(subject.model, options.tag, samples={sample.source.id: sample for sample in samples})
    catalog.check_names(everything.records())
    check_replay(lake, catalog, subject)
    if options.forecast:
        _note_missing_forecasts(samples, max(options.forecast))
    return Request(options, samples, subject)


def make_plan(lake: Lake, catalog: Catalog, request: Request, finished: Finished) -> Plan:
    options, samples, subject = request.options, request.samples, request.subject
    wanted = {
        Key(subject.name, *sample.source.id, n): sample for n in options.lengths[::-1] for sample in samples
    }
    planner = _Planner(lake, catalog, options, subject)
    planner.assign({key: sample for key, sample in wanted.items() if key not in catalog.keys})
    for key, sample in wanted.items():
        if entry := catalog.keys.get(key):
            capture = catalog.captures[entry.capture]
            needed = options.restore or not entry.pruned or key.n not in finished(catalog, capture)
            (planner.binding_for(capture) if needed else planner.binding).add(sample)
    forecasts = _plan_forecasts(catalog, subject, samples, options.forecast)
    return Plan(request, catalog, list(wanted), planner.binding, list(planner.tasks.values()), forecasts)


class _Planner:
    def __init__(self, lake: Lake, catalog: Catalog, options: Options, subject: Subject) -> None:
        self._lake, self._catalog, self._options, self._subject = lake, catalog, options, subject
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
                self._add_task(capture_id, key, prompt, shares, self._options.gini is not False)
                offer(capture_id, prompt, shares)
            capture_id = serving[prompt_id]
            task = self.tasks.get(capture_id)
            binding = task.binding if task else self.binding_for(self._catalog.captures[capture_id])
            binding.add(sample, Entry(key=key, capture=capture_id))

    def binding_for(self, capture: Capture) -> Binding:
        """Where the keys of a stored capture go: with a pass to remake it, if it lacks what they need."""
        gini = capture.gini or bool(self._options.gini)
        if capture.tensors and gini == capture.gini:
            return self.binding
        if capture.id not in self.tasks:
            self._add_task(
                capture.id,
                capture.first_key,
                Prompt.stored(self._lake, self._catalog, capture),
                capture.serves_prefixes,
                gini,
            )
        return self.tasks[capture.id].binding

    def _add_task(self, capture_id: str, key: Key, prompt: Prompt, serves_prefixes: bool, gini: bool) -> None:
        runtime, binding = self._subject.runtime, self._new_binding()
        self.tasks[capture_id] = CaptureTask(runtime, capture_id, key, prompt, serves_prefixes, gini, binding)

    def _new_binding(self) -> Binding:
        return Binding(self._subject.model, self._options.tag)


def _share(samples: list[Sample], shard: Shard) -> list[Sample]:
    """Equal samples go to one shard, and the division does not depend on what the lake holds."""
    ours = set(shard.take(dict.fromkeys(sample.content for sample in samples)))
    return [sample for sample in samples if sample.content in ours]


def _check_lengths(samples: list[Sample], n: int) -> None:
    sizes = [
        (2 * sample.family.channels * len(sample.data), sample)
        for sample in samples
        if sample.family.channels
    ]
    nodes, sample = min(sizes, key=lambda size: size[0], default=(n, None))
    if sample and nodes < n:
        raise AttnlakeError(
            f"{sample}, has {len(sample.data):,} states, too few for n = {n}. "
            f"The largest n that fits is {nodes}: pass, say, --lengths {_lengths_up_to(nodes)}."
            + " If the series is longer, raise --window."
            * (sample.family.kind == "series")
        )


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
    return sample.family.channels == 1 and sample.family.kind != "shuffled"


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
    missing: dict[tuple[str, tuple[int, ...]], list[tuple[Sample, Slot]]] = defaultdict(list)
    for sample in filter(_can_forecast, samples):
        slot = Slot(
            table="forecasts", model=subject.name, family=sample.family.name, realization=sample.realization
        )
        done = catalog.covered(slot, FORECAST_VERSION)
        if todo := tuple(t for t in times if t < len(sample.data) and t not in done):
            missing[sample.content, todo].append((sample, slot))
    loaded = subject.checkpoint.model
    if missing and loaded is not None and loaded.get_output_embeddings() is None:
        raise AttnlakeError(
            f"{subject.name} has no language-model head to forecast with. Load it with AutoModelForCausalLM, "
            "or leave the forecasts out."
        )
    numbers = subject.encoder.number_tokens() if missing else []
    tasks = []
    for (_, todo), group in missing.items():
        sample = group[0][0]
        prompt = subject.prompt(sample, 2 * todo[-1])
        fits = prompt.nodes_within(subject.architecture.positions - max(map(len, numbers)) + 1) // 2
        if todo[-1] > fits:
            raise AttnlakeError(
                f"A forecast at t = {todo[-1]} takes more than the {subject.architecture.positions:,} "
                f"positions of {subject.name}. The largest t that fits {sample} is {fits}: shorten "
                "--forecast."
            )
        targets = {t: int(sample.data[t][0]) for t in todo}
        tasks.append(
            ForecastTask(
                subject.runtime, prompt.prefix(2 * todo[-1]), numbers, targets, [s for _, s in group]
            )
        )
    return tasks
