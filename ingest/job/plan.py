"""Planning one step of a study: its inputs, its model, and the passes that the lake lacks."""

import logging
import math

from attnlake.ingest.capture.measurer import Measurer
from attnlake.ingest.capture.plan import plan_captures
from attnlake.ingest.capture.recipe import CaptureRecipe
from attnlake.ingest.capture.task import CaptureTask, KeysToCommit
from attnlake.ingest.capture.whole_prompts import whole_keys
from attnlake.ingest.checks.replay import check_replay
from attnlake.ingest.forecast.plan import note_missing_forecasts, plan_forecasts, share_passes
from attnlake.ingest.forecast.task import ForecastTask
from attnlake.ingest.generate.plan import choose_decodings, plan_answers
from attnlake.ingest.generate.task import AnswerTask
from attnlake.ingest.inputs.exchange import Exchange
from attnlake.ingest.inputs.gather import gather
from attnlake.ingest.inputs.sample import Sample
from attnlake.ingest.model.chosen import ChosenModel
from attnlake.ingest.study.options import IngestOptions
from attnlake.ingest.study.ranges import lengths_up_to
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import Entry, Record
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import Key
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner
from attnlake.store.wording import abridge, counted

log = logging.getLogger("attnlake")


class Plan:
    """What one step asks for, and the work that this leaves to do. Planning writes nothing."""

    keys: dict[Key, Sample]
    """The keys that were asked for, new or not, longest first, apart from those still to be answered."""
    answers: list[AnswerTask]
    captures: list[CaptureTask]
    without_pass: KeysToCommit
    """The keys that stored captures serve."""
    forecasts: list[ForecastTask]

    def __init__(
        self,
        lake: Lake,
        catalog: Catalog,
        options: IngestOptions,
        runner: Runner,
        measurer: Measurer | None = None,
    ) -> None:
        self._lake, self.options, self.recipe = lake, options, CaptureRecipe.of(options, measurer)
        gathered, self.replacement = gather(lake, catalog, options)
        self.samples = samples = _share_of(gathered, runner)
        _check_lengths(samples, max(options.n_values))
        _note_what_is_read(samples, max(options.n_values))
        self.catalog = catalog = self.replacement.applied_to(catalog)
        self.model = ChosenModel(options, catalog, runner)
        if any(isinstance(sample.data, Exchange) and sample.data.is_chat for sample in samples):
            self.model.bind_chat_template(catalog, options.chat_options)
        catalog.check_names(self.names)
        _note_changed_fields(catalog, samples)
        check_replay(lake, catalog, self.model)
        if times := options.forecast_times:
            note_missing_forecasts([sample for sample in samples if not sample.family.kind.is_whole], times)
        self.choose_passes()

    def choose_passes(self) -> None:
        """Work out the keys and their passes. Call this again if the model's trial changes an assumption."""
        options, model = self.options, self.model
        cut = [sample for sample in self.samples if not sample.family.kind.is_whole]
        self.keys = {
            Key(model.name, *each.source.id, n): each for n in options.n_values[::-1] for each in cut
        }
        decodings = choose_decodings(self.catalog, model.name, self.samples, options)
        if whole := [sample for sample in self.samples if sample.family.kind.is_whole]:
            self.keys |= whole_keys(self.catalog, model, whole, options, decodings)
        unanswered = plan_answers(self.catalog, model, self.keys, decodings)
        self.answers = list(unanswered.values())
        self.keys = {key: sample for key, sample in self.keys.items() if key not in unanswered}
        captures, self.without_pass = plan_captures(
            self._lake, self.catalog, options, self.recipe, model, self.keys
        )
        self.forecasts = plan_forecasts(self.catalog, model, self.samples, options.forecast_times)
        self.captures = share_passes(captures, self.forecasts)

    @property
    def names(self) -> list[Record]:
        """Return the records that say what the step's model, families, realizations and tags mean."""
        samples = {sample.source.id: sample for sample in self.samples}
        return KeysToCommit(self.options.tags, samples).names(self.model.record)

    @property
    def new_entries(self) -> list[Entry]:
        return [*self.without_pass.new, *(entry for task in self.captures for entry in task.keys.new)]

    @property
    def has_passes(self) -> bool:
        return bool(self.captures or self.forecasts or self.answers)

    @property
    def needs_trial(self) -> bool:
        """Return whether the model is to run, or is the user's own object and is to get new keys."""
        return self.has_passes or bool(self.model.is_users_object and self.without_pass.new)


def plans_for_keys(lake: Lake, catalog: Catalog, steps: list[IngestOptions], runner: Runner) -> list[Plan]:
    """Plan a study only to learn its keys. It may have been ingested without its forecasts."""
    return [Plan(lake, catalog, step.model_copy(update={"forecast": "none"}), runner) for step in steps]


def _share_of(samples: list[Sample], runner: Runner) -> list[Sample]:
    """Return this shard's samples. Equal samples go to one shard, whatever the lake already holds."""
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


def _note_what_is_read(samples: list[Sample], n: int) -> None:
    """Say how much of each window the model reads, which is usually a small part of it."""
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
            "The fields of %s differ from those in the lake, and replace them: %s.",
            counted(len(changed), "record"),
            abridge(changed, 3),
        )
