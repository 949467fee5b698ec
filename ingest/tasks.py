"""What a plan hands to workers, and the running of one sample's forecasts."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from attnlake.ingest.inputs.sample import Sample
from attnlake.ingest.inputs.series.past import ForecastScale
from attnlake.ingest.prompts import Prompt
from attnlake.ingest.worker import Runtime, holding
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.definitions.arrays import LayerArray
from attnlake.store.definitions.records import Entry, Model, Record, Source, Tag
from attnlake.store.definitions.tables import Table
from attnlake.store.errors import AttnlakeError
from attnlake.store.files.parts import NewPart
from attnlake.store.keys import Key, RunId, SourceId
from attnlake.store.wording import abridge

FORECAST_VERSION = "1"


@dataclass
class Binding:
    """Keys to commit, with the names and data they depend on."""

    model: Model
    tags: Mapping[str, str]
    entries: list[Entry] = field(default_factory=list)
    samples: dict[SourceId, Sample] = field(default_factory=dict)
    kept: list[Entry] = field(default_factory=list)
    """Keys that the lake has. They are offered again, in case they have been removed by then."""

    def add(self, sample: Sample, *entries: Entry) -> None:
        self.samples[sample.source.id] = sample
        self.entries += entries

    def records(self) -> list[Record]:
        samples = self.samples.values()
        tags = [
            Tag(model=self.model.name, family=family, realization=realization, name=name, value=value)
            for family, realization in self.samples
            for name, value in self.tags.items()
        ]
        return [
            self.model,
            *(s.family for s in samples),
            *(s.source for s in samples),
            *tags,
            *self.entries,
            *self.kept,
        ]

    def lacking_parts(self, catalog: Catalog) -> list[NewPart]:
        return [part for sample in self.samples.values() for part in sample.lacking_parts(catalog)]


@dataclass(frozen=True)
class CaptureTask:
    runtime: Runtime
    id: str
    first_key: Key
    prompt: Prompt
    serves_prefixes: bool
    arrays: frozenset[LayerArray]
    """Empty for a pass that only scores."""
    size: int
    """About how many bytes its tensors will take."""
    binding: Binding
    scored: bool = False
    forecast: "ForecastTask | None" = None
    """Its pass makes these too, if the model allows."""


@dataclass(frozen=True)
class ForecastTask:
    runtime: Runtime
    prompt: Prompt
    numbers: list[tuple[int, ...]]
    """The tokens of 000…999."""
    targets: dict[int, int]
    """For each t, the state that follows."""
    model: Model
    sources: list[Source]
    """All that have these states."""
    scale: ForecastScale | None = None
    """That of a user's series. A built-in family is read as it is stored."""

    @property
    def table(self) -> Table:
        return tables.SERIES_FORECASTS if self.scale else tables.FORECASTS

    @property
    def runs(self) -> list[RunId]:
        return [RunId(self.model.name, *source.id) for source in self.sources]

    @property
    def contexts(self) -> list[int]:
        return [self.prompt.positions(2 * t) for t in self.targets]

    def is_done(self, catalog: Catalog) -> bool:
        slots = map(self.table.slot, self.runs)
        return all(catalog.covered(slot, FORECAST_VERSION) >= self.targets.keys() for slot in slots)

    def parts(self, found: Mapping[int, NDArray[np.float64]]) -> list[NewPart]:
        """From each context's log-probabilities."""
        logs = np.stack([found[length] for length in self.contexts])
        masses = np.logaddexp.reduce(logs, axis=1)
        frame = pl.DataFrame(
            {
                "t": list(self.targets),
                "target": list(self.targets.values()),
                "log_probabilities": list(logs - masses[:, None]),
                "numeric_mass": np.exp(masses),
            }
        )
        if self.scale:
            frame = frame.with_columns(**{name: pl.lit(value) for name, value in asdict(self.scale).items()})
        return [NewPart(self.table, run, frame, tuple(self.targets), FORECAST_VERSION) for run in self.runs]


def with_forecasts(captures: list[CaptureTask], forecasts: list[ForecastTask]) -> list[CaptureTask]:
    """Give each capture the forecasts whose context it begins with, and whose sources it commits."""
    of_source = {forecast.sources[0].id: forecast for forecast in forecasts}

    def forecast_of(task: CaptureTask) -> ForecastTask | None:
        for forecast in filter(None, map(of_source.get, task.binding.samples)):
            context = forecast.prompt.ids
            is_bound = all(source.id in task.binding.samples for source in forecast.sources)
            if is_bound and task.prompt.ids[: len(context)] == context:
                return forecast
        return None

    return [replace(task, forecast=forecast_of(task)) for task in captures]


def run_forecast(task: ForecastTask) -> tuple[list[NewPart], list[Model | Source]]:
    """By a pass of their own: the rows, and what they were made from."""
    with holding(task.runtime) as held:
        found = held.forecaster(task.numbers).log_probabilities(task.prompt.ids, task.contexts)
    return task.parts(found), [task.model, *task.sources]


def choose_layers(model: Model, available: tuple[int, ...]) -> tuple[int, ...]:
    if unknown := sorted(set(model.layers or ()) - set(available)):
        raise AttnlakeError(
            f"{model.name} has no attention in layer {abridge(unknown)}. "
            f"Give --layers some of: {abridge(available, most=40)}."
        )
    return model.layers or available
