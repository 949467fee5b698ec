"""Applying analyses to a lake: a task for each layer of a capture, and a commit for each capture."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from attnlake.compute.analyses import Analysis, Row
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.arrays import Layer, LayerArray
from attnlake.store.definitions.records import Capture, Entry
from attnlake.store.draft import commit
from attnlake.store.errors import DamageError, abridge
from attnlake.store.files.parts import NewPart
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner
from attnlake.store.upkeep.leftovers import reclaim

if TYPE_CHECKING:
    from attnlake.store.files.tensors import TensorReader

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class Computed:
    captures: int
    graphs: int
    """One for each capture, n and layer; keys with equal prompts share theirs."""

    def __str__(self) -> str:
        return (
            f"Computed {self.graphs:,} graphs of {self.captures:,} captures."
            if self.graphs
            else "Nothing to compute."
        )


@dataclass(frozen=True)
class _Work:
    capture: Capture
    lengths: dict[Analysis, tuple[int, ...]]

    @property
    def layers(self) -> list[int]:
        return sorted({layer for analysis in self.lengths for layer in analysis.layers(self.capture)})

    @property
    def all_lengths(self) -> set[int]:
        return {n for lengths in self.lengths.values() for n in lengths}

    @property
    def graphs(self) -> int:
        return len(self.layers) * len(self.all_lengths)


@dataclass(frozen=True)
class _Measure:
    """What a worker needs of an analysis."""

    function: Callable[[Layer], Iterable[Row]]
    reads: frozenset[LayerArray]
    lengths: tuple[int, ...]

    def rows(self, layer: Layer) -> list[Row]:
        declared = Layer(layer.number, {a: values for a, values in layer.arrays.items() if a in self.reads})
        return [
            {"n": n, "layer": layer.number, **row}
            for n in self.lengths
            for row in self.function(declared.prefix(n))
        ]


@dataclass(frozen=True)
class _Task:
    capture: str
    reader: "TensorReader"
    layer: int
    measures: dict[int, _Measure]
    """Under each analysis's place in the work."""


def compute(
    lake: Lake,
    chosen: list[Analysis],
    runner: Runner,
    entries: Iterable[Entry] | None = None,
    recompute: bool = False,
) -> Computed:
    """Fill in what is missing. A damaged capture is passed over, and reported once the rest are done."""
    for analysis in chosen:
        lake.catalog().rivals(analysis.tables[0], analysis.version, replace=recompute)
    works = {work.capture.id: work for work in _plan(lake.catalog(), chosen, runner, entries, recompute)}
    if works:
        lake.prepare_to_write()
    reclaim(lake)
    waiting = Counter({id_: len(work.layers) for id_, work in works.items()})
    results: dict[str, dict[int, list[Row]]] = defaultdict(lambda: defaultdict(list))
    damage: dict[str, DamageError] = {}
    for id_, result in runner.run("compute", _run, _tasks(lake, works.values()), waiting.total()):
        if isinstance(result, DamageError):
            damage[id_] = result
        else:
            for index, rows in result.items():
                results[id_][index] += rows
        waiting[id_] -= 1
        if not waiting[id_]:
            finished = results.pop(id_, {})
            if id_ not in damage:
                commit(lake, parts=_parts(works[id_], finished, recompute))
    live = lake.catalog().paths  # What was pruned meanwhile is gone, not damaged.
    if errors := [str(error) for id_, error in damage.items() if works[id_].capture.path in live]:
        raise DamageError(
            "\n".join([*errors, f"The other {len(works) - len(damage):,} captures were computed."])
        )
    done = [work for id_, work in works.items() if id_ not in damage]
    return Computed(captures=len(done), graphs=sum(work.graphs for work in done))


def _plan(
    catalog: Catalog, chosen: list[Analysis], runner: Runner, entries: Iterable[Entry] | None, recompute: bool
) -> list[_Work]:
    wanted: dict[str, set[int]] = defaultdict(set)
    for entry in catalog.keys.values() if entries is None else entries:
        wanted[entry.capture].add(entry.key.n)
    works, pruned = [], []
    for capture in runner.share(catalog.captures.values()):
        lengths = {}
        for analysis in chosen:
            missing = wanted[capture.id] - (set() if recompute else analysis.done(catalog, capture))
            if missing and analysis.applies_to(capture):
                lengths[analysis] = tuple(sorted(missing))
        if lengths and capture.tensors:
            works.append(_Work(capture, lengths))
        elif lengths:
            pruned.append(capture.first_key.family)
    if pruned:
        log.warning(
            "%d captures (%s) have work pending but no tensors. Repeat their ingest with --restore.",
            len(pruned),
            abridge(sorted(set(pruned))),
        )
    # Largest first, so that no core is left alone with a large graph at the end.
    return sorted(works, key=lambda work: -max(work.all_lengths))


def _tasks(lake: Lake, works: Iterable[_Work]) -> Iterator[_Task]:
    for work in works:
        reader = lake.tensors(work.capture)
        for layer in reversed(work.layers):  # The last layer has the most to do.
            measures = {
                index: _Measure(analysis.measure, frozenset(analysis.reads), lengths)
                for index, (analysis, lengths) in enumerate(work.lengths.items())
                if layer in analysis.layers(work.capture)
            }
            yield _Task(work.capture.id, reader, layer, measures)


def _run(task: _Task) -> tuple[str, dict[int, list[Row]] | DamageError]:
    """Reads the layer once for all its lengths."""
    reads = frozenset(array for measure in task.measures.values() for array in measure.reads)
    try:
        layer = task.reader.layer(task.layer, reads)
    except DamageError as error:
        return task.capture, error
    return task.capture, {index: measure.rows(layer) for index, measure in task.measures.items()}


def _parts(work: _Work, results: dict[int, list[Row]], replace: bool) -> Iterator[NewPart]:
    for index, (analysis, lengths) in enumerate(work.lengths.items()):
        version = analysis.version_for(work.capture)
        for table in analysis.tables:
            frame = table.frame(results[index]).sort("n", "layer", maintain_order=True)
            yield NewPart(table, work.capture.id, frame, lengths, version, replace=replace)
