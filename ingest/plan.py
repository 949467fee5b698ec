"""Deciding the fewest passes that serve all the keys asked for. Planning writes nothing."""

import logging
import math
from dataclasses import dataclass

from attnlake.ingest.assignment import Assignment, lengths_up_to
from attnlake.ingest.forecast_plan import note_missing_forecasts, plan_forecasts
from attnlake.ingest.inputs.exchange import Exchange
from attnlake.ingest.inputs.gather import gather
from attnlake.ingest.inputs.replacement import Replacement
from attnlake.ingest.inputs.sample import Sample
from attnlake.ingest.replay import check_replay
from attnlake.ingest.step import Step
from attnlake.ingest.subject import Subject
from attnlake.ingest.tasks import Binding, CaptureTask, ForecastTask
from attnlake.ingest.whole import whole_keys
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import Entry
from attnlake.store.errors import AttnlakeError
from attnlake.store.files.parts import NewPart
from attnlake.store.keys import Key
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner
from attnlake.store.wording import abridge

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class Request:
    """One step of a study, with its inputs read and its model found."""

    step: Step
    samples: list[Sample]
    subject: Subject
    replacement: Replacement
    """What `--replace` must do to the lake before the step runs."""


@dataclass(frozen=True)
class Plan:
    request: Request
    catalog: Catalog
    """The one that it was made from."""
    keys: list[Key]
    """All that were asked for, new or not."""
    binding: Binding
    """What needs no pass: keys that existing captures serve, and tags."""
    nodes: list[NewPart]
    """Of captures whose nodes a repair has set aside."""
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
    gathered, replacement = gather(lake, catalog, step)
    samples = _share(gathered, runner)
    _check_lengths(samples, max(step.lengths))
    _note_what_is_read(samples, step)
    catalog = replacement.applied_to(catalog)
    subject = Subject(step, catalog, runner)
    if any(isinstance(sample.data, Exchange) and sample.data.is_chat for sample in samples):
        subject.bind_chat_template(catalog)
    everything = Binding(subject.model, step.tags, samples={sample.source.id: sample for sample in samples})
    catalog.check_names(everything.records())
    _note_changed_fields(catalog, samples)
    check_replay(lake, catalog, subject)
    if step.forecast:
        note_missing_forecasts([s for s in samples if not s.family.kind.is_whole], step.forecast)
    return Request(step, samples, subject, replacement)


def keys_of(catalog: Catalog, request: Request) -> dict[Key, Sample]:
    """All that it asks for, longest first."""
    step, samples, subject = request.step, request.samples, request.subject
    cut = [sample for sample in samples if not sample.family.kind.is_whole]
    wanted = {Key(subject.name, *sample.source.id, n): sample for n in step.lengths[::-1] for sample in cut}
    if whole := [sample for sample in samples if sample.family.kind.is_whole]:
        wanted |= whole_keys(catalog, subject, whole, step.options["unfit"])
    return wanted


def make_plan(lake: Lake, catalog: Catalog, request: Request) -> Plan:
    step, samples, subject = request.step, request.samples, request.subject
    wanted = keys_of(catalog, request)
    assignment = Assignment(lake, catalog, step, subject)
    assignment.assign({key: sample for key, sample in wanted.items() if key not in catalog.keys})
    assignment.keep({entry: sample for key, sample in wanted.items() if (entry := catalog.keys.get(key))})
    assignment.score()
    forecasts = plan_forecasts(catalog, subject, samples, step.forecast)
    return Plan(
        request,
        catalog,
        list(wanted),
        assignment.binding,
        assignment.nodes,
        list(assignment.tasks.values()),
        forecasts,
    )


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
        f"The largest n that fits is {fits}: pass, say, --lengths {lengths_up_to(fits)}."
    )
    if not shortest.family.kind.is_generated:
        message += " If the series is longer, raise --window."
    raise AttnlakeError(message)


def _note_what_is_read(samples: list[Sample], step: Step) -> None:
    """A window is usually far longer than the part of it that the model reads."""
    n = max(step.lengths)
    own = (sample.family for sample in samples if not sample.family.kind.is_generated)
    for family in dict.fromkeys(family for family in own if not family.kind.is_whole):
        read = f"{n:,} tokens" if family.kind.is_text else f"{math.ceil(n / 2 / family.channels):,} values"
        log.info(
            "The model reads the first %s of each window of %r, at n = %d. --lengths sets how many.",
            read,
            family.name,
            n,
        )


def _note_changed_fields(catalog: Catalog, samples: list[Sample]) -> None:
    if changed := [f"({sample.origin})" for sample in samples if sample.has_other_fields(catalog)]:
        log.warning(
            "The fields of %s records differ from those in the lake, and replace them: %s.",
            f"{len(changed):,}",
            abridge(changed, 3),
        )
