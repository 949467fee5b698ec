"""One capture, or one sample's forecasts: what a worker does, and writes straight to the lake."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np
import polars as pl

from attnlake.ingest.inputs.sample import Sample
from attnlake.ingest.prompts import Prompt
from attnlake.ingest.worker import Runtime, holding
from attnlake.store.definitions import tables
from attnlake.store.definitions.arrays import LayerArray
from attnlake.store.definitions.records import Capture, Entry, Model, Provenance, Record, Tag
from attnlake.store.draft import commit, drafting
from attnlake.store.errors import AttnlakeError, abridge
from attnlake.store.files.parts import NewPart
from attnlake.store.keys import Key, RunId, SourceId
from attnlake.store.lake import Lake

FORECAST_VERSION = "1"


@dataclass
class Binding:
    """Keys to commit, with the names and data they depend on."""

    model: Model
    tags: Mapping[str, str]
    entries: list[Entry] = field(default_factory=list)
    samples: dict[SourceId, Sample] = field(default_factory=dict)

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
        return [self.model, *(s.family for s in samples), *(s.source for s in samples), *tags, *self.entries]

    def parts(self) -> list[NewPart]:
        return [sample.part() for sample in self.samples.values()]


@dataclass(frozen=True)
class CaptureTask:
    runtime: Runtime
    id: str
    first_key: Key
    prompt: Prompt
    serves_prefixes: bool
    arrays: frozenset[LayerArray]
    binding: Binding


@dataclass(frozen=True)
class ForecastTask:
    runtime: Runtime
    prompt: Prompt
    numbers: list[tuple[int, ...]]
    """The tokens of 000…999."""
    targets: dict[int, int]
    """For each t, the state that follows."""
    runs: list[RunId]
    """All that have these states."""


def run_capture(lake: Lake, task: CaptureTask) -> int:
    """Returns the count of underflowed rows."""
    from attnlake.ingest.model.capture import capture
    from attnlake.ingest.model.loading import library_versions
    from attnlake.store.files.tensors import TensorWriter

    model, prompt, binding = task.binding.model, task.prompt, task.binding
    done = lake.catalog().captures.get(task.id)
    if done and done.holds(task.arrays):  # By another process, since this one planned.
        commit(lake, binding.records(), binding.parts())
        return 0
    with holding(task.runtime) as held:
        network = held.probe.network
        layers, nodes = choose_layers(model, held.probe.layers), prompt.nodes()
        with drafting(lake) as draft:
            folder = draft.tensor_folder(task.first_key)
            with TensorWriter(lake.storage, folder, layers, model.precision) as writer:
                underflowed = capture(network, prompt, layers, model.pool, task.arrays, writer.write)
                tensors = writer.finish(nodes)
            record = Capture(
                id=task.id,
                first_key=task.first_key,
                n=prompt.n,
                lead=prompt.lead,
                channels=prompt.channels,
                serves_prefixes=task.serves_prefixes,
                layers=layers,
                arrays=task.arrays,
                tensors=tensors,
                provenance=Provenance(
                    time=datetime.now(UTC).isoformat(timespec="seconds"),
                    device=str(network.device),
                    attention_path=network.attention_path,
                    versions=library_versions(),
                    underflowed_rows=underflowed,
                ),
            )
            draft.commit(
                [*binding.records(), record], [*binding.parts(), NewPart(tables.NODES, task.id, nodes)]
            )
    return underflowed


def run_forecast(lake: Lake, task: ForecastTask) -> None:
    from attnlake.ingest.model.forecast import Forecaster

    contexts = [task.prompt.positions(2 * t) for t in task.targets]
    with holding(task.runtime) as held:
        held.forecaster = held.forecaster or Forecaster(held.probe, task.numbers)
        found = held.forecaster.log_probabilities(task.prompt.ids, contexts)
    logs = np.stack([found[length] for length in contexts])
    masses = np.logaddexp.reduce(logs, axis=1)
    frame = pl.DataFrame(
        {
            "t": list(task.targets),
            "target": list(task.targets.values()),
            "log_probabilities": logs - masses[:, None],
            "numeric_mass": np.exp(masses),
        }
    )
    times = tuple(task.targets)
    commit(lake, parts=[NewPart(tables.FORECASTS, run, frame, times, FORECAST_VERSION) for run in task.runs])


def choose_layers(model: Model, available: tuple[int, ...]) -> tuple[int, ...]:
    if unknown := sorted(set(model.layers or ()) - set(available)):
        raise AttnlakeError(
            f"{model.name} has no attention in layer {abridge(unknown)}. "
            f"Give --layers some of: {abridge(available, most=40)}."
        )
    return model.layers or available
