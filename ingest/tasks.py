"""What a worker does: the captures of one Zarr group, or one sample's forecasts."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

import numpy as np
import polars as pl

from attnlake.ingest.inputs.sample import Sample
from attnlake.ingest.prompts import Prompt
from attnlake.ingest.worker import Runtime, holding
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.definitions.arrays import LayerArray
from attnlake.store.definitions.records import Capture, Entry, Model, Provenance, Record, Source, Tag
from attnlake.store.draft import Draft, drafting
from attnlake.store.errors import AttnlakeError, abridge
from attnlake.store.files.parts import NewPart
from attnlake.store.files.sizes import GROUP_BYTES, GROUP_CAPTURES, SMALL_CAPTURE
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
        return [sample.part() for sample in self.samples.values() if not catalog.covered(sample.slot)]


@dataclass(frozen=True)
class CaptureTask:
    runtime: Runtime
    id: str
    first_key: Key
    prompt: Prompt
    serves_prefixes: bool
    arrays: frozenset[LayerArray]
    size: int
    """About how many bytes its tensors will take."""
    binding: Binding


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

    @property
    def runs(self) -> list[RunId]:
        return [RunId(self.model.name, *source.id) for source in self.sources]


def group_captures(tasks: Iterable[CaptureTask]) -> list[list[CaptureTask]]:
    """Small captures of like length share a Zarr group. A large one has its own."""
    groups: list[list[CaptureTask]] = []
    filling: dict[object, list[CaptureTask]] = {}
    for task in sorted(tasks, key=lambda task: -task.prompt.n):
        group = filling.get(sort := (task.arrays, task.prompt.channels), [])
        longest = group[0] if group else task
        is_full = len(group) >= min(GROUP_CAPTURES, GROUP_BYTES // longest.size)
        if not group or is_full or longest.size > SMALL_CAPTURE or 2 * task.prompt.n < longest.prompt.n:
            groups.append(group := [])
            filling[sort] = group
        group.append(task)
    return groups


def run_captures(lake: Lake, tasks: list[CaptureTask], advance: Callable[[], None]) -> int:
    """Writes and commits one group. Returns the count of underflowed rows."""
    catalog = lake.catalog()
    # Another process may have made some since this one planned.
    todo = [
        task for task in tasks if not ((done := catalog.captures.get(task.id)) and done.holds(task.arrays))
    ]
    for _ in range(len(tasks) - len(todo)):
        advance()
    nodes = {task.id: task.prompt.nodes() for task in tasks}
    with drafting(lake) as draft:
        captures = _capture_group(lake, draft, todo, nodes, advance) if todo else []
        catalog = lake.catalog()
        records = [record for task in tasks for record in task.binding.records()]
        parts = [part for task in tasks for part in task.binding.lacking_parts(catalog)]
        parts += [NewPart(tables.NODES, id_, frame) for id_, frame in nodes.items()]
        draft.commit([*records, *captures], parts)
    return sum(capture.provenance.underflowed_rows for capture in captures)


def _capture_group(
    lake: Lake,
    draft: Draft,
    tasks: list[CaptureTask],
    nodes: dict[str, pl.DataFrame],
    advance: Callable[[], None],
) -> list[Capture]:
    from attnlake.ingest.model.capture import capture
    from attnlake.ingest.model.loading import library_versions
    from attnlake.store.files.group_writer import GroupWriter, node_values

    model, folder = tasks[0].binding.model, draft.tensor_folder(tasks[0].first_key)
    with holding(tasks[0].runtime) as held:
        network, layers, provenances = held.probe.network, choose_layers(model, held.probe.layers), []
        with GroupWriter(lake.storage, folder, layers, [task.prompt.n for task in tasks]) as writer:
            write = partial(writer.write, precision=model.precision)
            for task in tasks:
                underflowed = capture(network, task.prompt, layers, model.pool, task.arrays, write)
                provenances.append(
                    Provenance(
                        time=datetime.now(UTC).isoformat(timespec="seconds"),
                        device=str(network.device),
                        attention_path=network.attention_path,
                        versions=library_versions(),
                        underflowed_rows=underflowed,
                    )
                )
                advance()
            placed = writer.finish([node_values(nodes[task.id]) for task in tasks])
    return [
        Capture(
            id=task.id,
            first_key=task.first_key,
            n=task.prompt.n,
            lead=task.prompt.lead,
            channels=task.prompt.channels,
            serves_prefixes=task.serves_prefixes,
            layers=layers,
            optional=tuple(sorted(array.name for array in task.arrays if array.is_optional)),
            tensors=tensors,
            provenance=provenance,
        )
        for task, tensors, provenance in zip(tasks, placed, provenances, strict=True)
    ]


def run_forecast(task: ForecastTask) -> tuple[list[NewPart], list[Model | Source]]:
    """The rows, and what they were made from."""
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
            "log_probabilities": list(logs - masses[:, None]),
            "numeric_mass": np.exp(masses),
        }
    )
    parts = [
        NewPart(tables.FORECASTS, run, frame, tuple(task.targets), FORECAST_VERSION) for run in task.runs
    ]
    return parts, [task.model, *task.sources]


def choose_layers(model: Model, available: tuple[int, ...]) -> tuple[int, ...]:
    if unknown := sorted(set(model.layers or ()) - set(available)):
        raise AttnlakeError(
            f"{model.name} has no attention in layer {abridge(unknown)}. "
            f"Give --layers some of: {abridge(available, most=40)}."
        )
    return model.layers or available
