"""Deciding which forecasts the lake lacks, and which of them can share a pass."""

import logging
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from attnlake.ingest.capture.task import CaptureTask
from attnlake.ingest.forecast.scale import ForecastScale, scaled_past
from attnlake.ingest.forecast.task import FORECAST_VERSION, ForecastTask
from attnlake.ingest.inputs.sample import Sample, States
from attnlake.ingest.model.chosen import ChosenModel
from attnlake.ingest.tokens.encoder import NumberTokens
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import RunId
from attnlake.store.wording import abridge, counted

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class _Context:
    """The states that one pass reads. Each of its forecasts uses the first t of them."""

    states: States
    targets: dict[int, int]
    """The state that follows the first t states, for each t."""
    scale: ForecastScale | None = None


def plan_forecasts(
    catalog: Catalog, model: ChosenModel, samples: list[Sample], times: tuple[int, ...]
) -> list[ForecastTask]:
    """Return the tasks for the forecasts that the lake lacks. Samples with equal data share their tasks."""
    missing: dict[tuple[object, tuple[int, ...]], list[Sample]] = defaultdict(list)
    for sample in (sample for sample in samples if sample.family.has_forecasts and times):
        family = sample.family
        slot = tables.forecast_table(family).slot(RunId(model.name, *sample.source.id))
        done = catalog.covered(slot, FORECAST_VERSION)
        if lacking := tuple(t for t in times if t not in done and _can_be_scored(sample, t)):
            alike = sample.content, sample.observed_digest, family.kind.is_generated, family.scale
            missing[alike, lacking].append(sample)
    if missing:
        model.require_head("forecast with", "the forecasts")
    numbers = model.encoder.number_tokens() if missing else ()
    return [
        _task(model, group, context, numbers)
        for (_, lacking), group in missing.items()
        for context in _contexts(group[0], lacking)
    ]


def share_passes(captures: list[CaptureTask], forecasts: list[ForecastTask]) -> list[CaptureTask]:
    """Give each capture the forecasts whose prompt it begins with, if it commits all their sources."""
    of_source = {forecast.sources[0].id: forecast for forecast in forecasts}

    def forecast_of(task: CaptureTask) -> ForecastTask | None:
        for forecast in filter(None, map(of_source.get, task.keys.samples)):
            context = forecast.prompt.ids
            has_sources = all(source.id in task.keys.samples for source in forecast.sources)
            if has_sources and task.prompt.ids[: len(context)] == context:
                return forecast
        return None

    return [replace(task, sharer=forecast_of(task)) for task in captures]


def note_missing_forecasts(samples: list[Sample], times: tuple[int, ...]) -> None:
    """Warn of the forecasts that were asked for and cannot be made."""
    unfit = {sample.family.name for sample in samples if not sample.family.has_forecasts}
    fit = [sample for sample in samples if sample.family.has_forecasts]
    if unfit:
        log.warning(
            "No forecasts for %s: they need one channel of numbers, in order.", abridge(sorted(unfit))
        )
    if short := {sample.family.name for sample in fit if max(times) >= len(sample.data)}:
        log.warning(
            "Some forecasts for %s are left out: the one after t = %d values needs a longer window. "
            "--forecast chooses the values of t.",
            abridge(sorted(short)),
            max(times),
        )
    if gaps := sum(t < len(each.data) and not _can_be_scored(each, t) for each in fit for t in times):
        log.warning("Left out %s with a missing next value, or no earlier value.", counted(gaps, "forecast"))


def _can_be_scored(sample: Sample, t: int) -> bool:
    """Return whether a real value follows the first t, and some real value is among them."""
    if t >= len(sample.data) or sample.observed is None:
        return t < len(sample.data)
    return not (np.isnan(sample.observed[t, 0]) or np.isnan(sample.observed[:t, 0]).all())


def _contexts(sample: Sample, times: tuple[int, ...]) -> list[_Context]:
    """Return the fewest contexts that serve these t, the longest first."""
    assert isinstance(sample.data, np.ndarray)
    if sample.family.kind.is_generated:
        return [_Context(sample.data, {t: int(sample.data[t, 0]) for t in times})]
    if sample.observed is None:
        raise AttnlakeError(
            f"The lake has only the states of {sample.family.name!r}, whose scale later values may have set. "
            "To forecast it, give its file again with --series."
        )
    contexts: list[_Context] = []
    for t in times:
        states, scale = scaled_past(sample.observed[:t, 0], sample.family.scale)
        targets = {t: scale.state_of(sample.observed[t, 0])}
        last = contexts[-1] if contexts else None
        if last and last.scale == scale and np.array_equal(last.states, states[: len(last.states)]):
            targets = contexts.pop().targets | targets
        contexts.append(_Context(states, targets, scale))
    return contexts[::-1]


def _task(
    model: ChosenModel, samples: list[Sample], context: _Context, numbers: NumberTokens
) -> ForecastTask:
    last, positions = max(context.targets), model.architecture.positions
    prompt = model.prompt(samples[0].with_data(context.states), 2 * last)
    fits = prompt.nodes_within(positions - max(map(len, numbers)) + 1) // 2
    if last > fits:
        raise AttnlakeError(
            f"A forecast at t = {last} takes more than the {positions:,} positions of {model.name}. The "
            f"largest t that fits {samples[0]} is {fits}: shorten --forecast."
        )
    sources, prompt = [sample.source for sample in samples], prompt.prefix(2 * last)
    return ForecastTask(model.name, sources, prompt, numbers, context.targets, context.scale)
