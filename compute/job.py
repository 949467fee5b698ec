"""The compute job, which fills a lake's pending rows from its stored tensors.

A task is one layer of a large capture, or many layers of small captures.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from attnlake.compute.measures import Measure, ResultRow
from attnlake.compute.methods import Method
from attnlake.store.batch import Batch
from attnlake.store.catalog.pending import pending
from attnlake.store.catalog.selection import Selection
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.arrays import Layer, LayerArray
from attnlake.store.definitions.records import Capture
from attnlake.store.definitions.table import Table
from attnlake.store.errors import DamageError
from attnlake.store.files.group_reader import CaptureLayer, GroupReader
from attnlake.store.files.parts import NewPart
from attnlake.store.lake import Lake
from attnlake.store.memory import release_freed_memory
from attnlake.store.runner import Runner
from attnlake.store.upkeep.leftovers import reclaim
from attnlake.store.wording import abridge, counted

_MOST_ERRORS = 20
_LARGE_GRAPH = 1000

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class Computed:
    """The amount of work that `compute` or `map_layers` did."""

    captures: int
    graphs: int
    """The number of (capture, n, layer) triples. Keys with equal prompts share their graphs."""

    def __str__(self) -> str:
        if not self.graphs:
            return "Nothing to compute."
        return f"Computed {counted(self.graphs, 'graph')} of {counted(self.captures, 'capture')}."


@dataclass(frozen=True)
class CaptureWork:
    """One capture's pending work: the lengths at which each method has yet to run."""

    capture: Capture
    lengths: dict[Method, tuple[int, ...]]

    @property
    def layers(self) -> list[int]:
        return sorted({layer for method in self.lengths for layer in method.analysis.layers(self.capture)})

    @property
    def all_lengths(self) -> set[int]:
        return {n for lengths in self.lengths.values() for n in lengths}

    @property
    def graphs(self) -> int:
        return len(self.layers) * len(self.all_lengths)

    def measures(self, layer: int) -> dict[int, "_Calculation"]:
        return {
            index: _Calculation(method.measure, frozenset(method.analysis.reads), lengths)
            for index, (method, lengths) in enumerate(self.lengths.items())
            if layer in method.analysis.layers(self.capture)
        }


@dataclass(frozen=True)
class _Calculation:
    """The part of a `Method` that a worker needs. A whole analysis does not pickle."""

    function: Measure
    reads: frozenset[LayerArray]
    lengths: tuple[int, ...]


@dataclass(frozen=True)
class _LayersTask:
    reader: GroupReader
    stretch: list[CaptureLayer]
    measures: list[dict[int, _Calculation]]
    """The calculations for each layer of the stretch, under their methods' places in the capture's work."""


Todo = Mapping[str, dict[Method, tuple[int, ...]]]
"""The lengths at which each method has yet to run, under each capture's id."""
_BuildFrame = Callable[[Table, Sequence[ResultRow]], pl.DataFrame]
Results = dict[int, list[ResultRow]]
"""The rows of each method, under its place in the capture's work."""
_RowsOrDamage = Results | DamageError


def compute(
    lake: Lake, chosen: list[Method], runner: Runner, selection: Selection, recompute: bool = False
) -> Computed:
    """Add the chosen methods' missing rows."""
    reclaim(lake)
    catalog = lake.catalog()
    todo: Todo = defaultdict(dict)
    analyses = [method.analysis for method in chosen]
    rows = pending(catalog, analyses, selection.rows(catalog), recompute).sort("place", "n")
    for id_, place, ns in rows.group_by("capture_id", "place", maintain_order=True).agg("n").iter_rows():
        todo[id_][chosen[place]] = tuple(ns)
    return carry_out(lake, catalog, todo, runner, replace=recompute)


def carry_out(
    lake: Lake,
    catalog: Catalog,
    todo: Todo,
    runner: Runner,
    replace: bool,
    all_or_nothing: bool = False,
    build_frame: _BuildFrame = Table.frame,
) -> Computed:
    """Compute and commit the rows. Skip a damaged capture, and report it once the rest are done."""
    works = {work.capture.id: work for work in _plan(catalog, todo, runner)}
    if works:
        lake.prepare_to_write()
    done: list[CaptureWork] = []
    damage: dict[str, DamageError] = {}
    with Batch(lake, all_or_nothing) as batch:
        while works:
            broken = {}
            for work, found in _measure(lake, works, runner):
                if isinstance(found, DamageError):
                    broken[work.capture.id] = found
                else:
                    model = catalog.models[work.capture.first_key.model]
                    batch.add(parts_of(work, found, replace, build_frame), [model])
                    done.append(work)
            # Another process may have pruned a capture that failed, or moved it. Try a moved one again.
            now = {id_: lake.catalog().captures.get(id_) for id_ in broken}
            damage |= {id_: error for id_, error in broken.items() if now[id_] == works[id_].capture}
            works = {
                id_: CaptureWork(capture, works[id_].lengths)
                for id_, capture in now.items()
                if capture and capture.tensors and id_ not in damage
            }
        if damage:
            errors = dict.fromkeys(map(str, damage.values()))
            kept = f"Apart from these, {counted(len(done), 'capture was', 'captures were')} computed."
            outcome = "The table was left unchanged." if all_or_nothing else kept
            raise DamageError("\n".join([*list(errors)[:_MOST_ERRORS], outcome]))
    return Computed(captures=len(done), graphs=sum(work.graphs for work in done))


def _plan(catalog: Catalog, todo: Todo, runner: Runner) -> list[CaptureWork]:
    ours = [id_ for id_ in runner.share(catalog.captures.frame["capture_id"].to_list()) if id_ in todo]
    works = [CaptureWork(catalog.captures[id_], todo[id_]) for id_ in ours]
    if pruned := [work.capture.first_key.family for work in works if not work.capture.tensors]:
        log.warning(
            "Skipped %s (%s) with pending rows but no tensors. Repeat the ingest with --restore.",
            counted(len(pruned), "capture"),
            abridge(sorted(set(pruned))),
        )
    # Largest first, so that no core is left alone with a large graph at the end.
    return sorted((work for work in works if work.capture.tensors), key=lambda work: -max(work.all_lengths))


def _measure(
    lake: Lake, works: dict[str, CaptureWork], runner: Runner
) -> Iterator[tuple[CaptureWork, _RowsOrDamage]]:
    """Run the tasks, and yield each capture's rows as soon as its last layer is done."""
    tasks = list(_tasks(lake, works))
    waiting = Counter({id_: len(work.layers) for id_, work in works.items()})
    results: dict[str, Results] = defaultdict(lambda: defaultdict(list))
    damage: dict[str, DamageError] = {}
    tasks.reverse()  # Popping frees each task, and a group's cached arrays go with its last task.
    for measured in runner.run("compute", _run, (tasks.pop() for _ in range(len(tasks))), len(tasks)):
        for id_, result in measured:
            if isinstance(result, DamageError):
                damage[id_] = result
            else:
                for index, rows in result.items():
                    results[id_][index] += rows
            waiting[id_] -= 1
            if not waiting[id_]:
                finished = results.pop(id_, {})
                yield works[id_], damage.get(id_, finished)


def _tasks(lake: Lake, works: dict[str, CaptureWork]) -> Iterator[_LayersTask]:
    groups: dict[str, list[CaptureLayer]] = defaultdict(list)
    for work in works.values():
        groups[work.capture.path] += [CaptureLayer(work.capture, layer) for layer in work.layers]
    for wanted in groups.values():
        reader = lake.tensors(wanted[0].capture)
        wanted.sort(key=lambda each: -each.slab)  # The last layer has the most to do.
        for stretch in reader.stretches(wanted):
            yield _LayersTask(
                reader, stretch, [works[capture.id].measures(layer) for capture, layer in stretch]
            )


def _run(task: _LayersTask) -> list[tuple[str, _RowsOrDamage]]:
    """Read each layer once for all its lengths, and measure those that are not damaged."""
    reads = frozenset(
        array for measures in task.measures for each in measures.values() for array in each.reads
    )
    layers = task.reader.layers(task.stretch, reads)
    sound = [
        (layer, own) for layer, own in zip(layers, task.measures, strict=True) if isinstance(layer, Layer)
    ]
    results = iter(measure_layers(sound))
    return [
        (each.capture.id, layer if isinstance(layer, DamageError) else next(results))
        for each, layer in zip(task.stretch, layers, strict=True)
    ]


def measure_layers(layers: Sequence[tuple[Layer, dict[int, _Calculation]]]) -> list[Results]:
    """Make each layer's calculations, and measure the layers of one n together."""
    found: list[Results] = []
    stacks: dict[tuple[Measure, int], list[tuple[Layer, list[ResultRow]]]] = defaultdict(list)
    for layer, measures in layers:
        results: Results = {index: [] for index in measures}
        found.append(results)
        for index, measure in measures.items():
            for n in measure.lengths:
                stacks[measure.function, n].append((layer.only(measure.reads).prefix(n), results[index]))
    for (function, n), stack in stacks.items():
        measured = function([prefix for prefix, _ in stack])
        for (prefix, destination), rows in zip(stack, measured, strict=True):
            destination.extend({"n": n, "layer": prefix.number, **row} for row in rows)
        if n > _LARGE_GRAPH:
            release_freed_memory()
    return found


def parts_of(
    work: CaptureWork, results: Results, replace: bool = False, build_frame: _BuildFrame = Table.frame
) -> Iterator[NewPart]:
    for index, (method, lengths) in enumerate(work.lengths.items()):
        analysis = method.analysis
        version = analysis.version_for(work.capture)
        rows = sorted(results.get(index, []), key=lambda row: (row["n"], row["layer"]))
        for table in analysis.tables:
            yield NewPart(
                table, work.capture.id, build_frame(table, rows), lengths, version, analysis.detail, replace
            )
