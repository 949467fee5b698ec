"""One capture, or one sample's forecasts: what a worker does, and writes straight to the lake."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np
import polars as pl

from attnlake.ingest.inputs.sample import Sample
from attnlake.ingest.prompts import Prompt
from attnlake.ingest.worker import Runtime, holding
from attnlake.store.draft import commit, drafting
from attnlake.store.errors import AttnlakeError, abridge
from attnlake.store.lake import Lake
from attnlake.store.records import Capture, Entry, Key, Model, Provenance, Record, Slot, Tag
from attnlake.store.tables import Rows

FORECAST_VERSION = "1"


@dataclass
class Binding:
    """Keys to commit, with the names and data they depend on."""

    model: Model
    tags: dict[str, str]
    entries: list[Entry] = field(default_factory=list)
    samples: dict[tuple[str, int], Sample] = field(default_factory=dict)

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

    def rows(self) -> list[Rows]:
        return [sample.rows() for sample in self.samples.values()]


@dataclass(frozen=True)
class CaptureTask:
    runtime: Runtime
    id: str
    first_key: Key
    prompt: Prompt
    serves_prefixes: bool
    gini: bool
    binding: Binding


@dataclass(frozen=True)
class ForecastTask:
    runtime: Runtime
    prompt: Prompt
    numbers: list[tuple[int, ...]]
    """The tokens of 000…999."""
    targets: dict[int, int]
    """For each t, the state that follows."""
    slots: list[Slot]
    """One for each realization that has these states."""


def run_capture(lake: Lake, task: CaptureTask) -> int:
    """Returns the count of underflowed rows."""
    from attnlake.ingest.model.capture import capture
    from attnlake.ingest.model.loading import library_versions
    from attnlake.store.tensors import TensorWriter

    model, prompt, binding = task.binding.model, task.prompt, task.binding
    done = lake.catalog().captures.get(task.id)
    if done and done.tensors and done.gini >= task.gini:  # By another process, since this one planned.
        commit(lake, binding.records(), binding.rows())
        return 0
    with holding(task.runtime) as held:
        network = held.probe.network
        layers, nodes = choose_layers(model, held.probe.layers), prompt.nodes()
        with drafting(lake) as draft:
            folder = draft.tensor_folder(task.first_key)
            with TensorWriter(lake.storage, folder, layers, model.precision) as writer:
                underflowed = capture(network, prompt, layers, model.pool, task.gini, writer.write)
                tensors = writer.finish(nodes)
            record = Capture(
                id=task.id,
                first_key=task.first_key,
                n=prompt.n,
                lead=prompt.lead,
                channels=prompt.channels,
                serves_prefixes=task.serves_prefixes,
                layers=layers,
                gini=task.gini,
                tensors=tensors,
                provenance=Provenance(
                    time=datetime.now(UTC).isoformat(timespec="seconds"),
                    device=str(network.device),
                    path=network.path,
                    versions=library_versions(),
                    underflowed_rows=underflowed,
                ),
            )
            rows = Rows(Slot(table="nodes", capture=task.id), nodes.with_columns(capture_id=pl.lit(task.id)))
            draft.commit([*binding.records(), record], [*binding.rows(), rows])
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
    rows = [
        Rows(
            slot,
            frame.with_columns(
                model=pl.lit(slot.model), family=pl.lit(slot.family), realization=slot.realization
            ),
            covers=tuple(task.targets),
            version=FORECAST_VERSION,
        )
        for slot in task.slots
    ]
    commit(lake, rows=rows)


def choose_layers(model: Model, available: tuple[int, ...]) -> tuple[int, ...]:
    if unknown := sorted(set(model.layers or ()) - set(available)):
        raise AttnlakeError(
            f"{model.name} has no attention in layer {abridge(unknown)}. "
            f"Give --layers some of: {abridge(available, most=40)}."
        )
    return model.layers or available
