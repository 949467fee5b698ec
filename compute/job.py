"""Applying analyses to a lake: a task for each layer of a capture, and a commit for each capture."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from attnlake.compute.analyses import Analysis, Row
from attnlake.store.catalog import Catalog
from attnlake.store.draft import commit
from attnlake.store.errors import AttnlakeError, DamageError, abridge
from attnlake.store.lake import Lake
from attnlake.store.leftovers import reclaim
from attnlake.store.records import Capture, Entry, Slot
from attnlake.store.tables import Rows, frame_of
from attnlake.store.tasks import Runner, Shard

if TYPE_CHECKING:
    from attnlake.store.tensors import Layer, TensorReader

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


@dataclass(frozen=True)
class _Task:
    capture: str
    reader: "TensorReader"
    layer: int
    measures: dict[int, tuple[Callable[["Layer"], Row], tuple[int, ...]]]
    """Under each analysis's place in the work: its function and its lengths."""


def add_lengths(lake: Lake, lengths: tuple[int, ...]) -> None:
    """Make keys of every n that a stored prompt's capture covers."""
    catalog, entries = lake.catalog(), []
    runs: dict[tuple[str, str, int], list[Entry]] = defaultdict(list)
    for entry in catalog.keys.values():
        runs[entry.key[:3]].append(entry)
    uncovered: dict[int, set[str]] = defaultdict(set)
    for (_, family, _), known in runs.items():
        # A capture is known to match a prompt only as far as that prompt's own keys go.
        usable = [
            entry
            for entry in known
            if catalog.families[family].kind != "shuffled"
            and (capture := catalog.captures[entry.capture]).serves_prefixes
            and capture.tensors
        ]
        for n in set(lengths) - {entry.key.n for entry in known}:
            if longer := min((e for e in usable if e.key.n > n), key=lambda e: e.key.n, default=None):
                entries.append(Entry(key=longer.key._replace(n=n), capture=longer.capture))
            else:
                uncovered[n].add(family)
    if uncovered:
        message = (
            f"No stored tensors cover n = {abridge(sorted(uncovered))} for "
            f"{abridge(sorted(set.union(*uncovered.values())))}. Capture those with `attnlake ingest "
            "--lengths`."
        )
        if uncovered.keys() - {entry.key.n for entry in [*entries, *catalog.keys.values()]}:
            raise AttnlakeError(message)
        log.warning(message)
    commit(lake, entries)


def compute(
    lake: Lake,
    chosen: list[Analysis],
    runner: Runner,
    shard: Shard,
    entries: Iterable[Entry] | None = None,
    recompute: bool = False,
) -> Computed:
    """Fill in what is missing. A damaged capture is passed over, and reported once the rest are done."""
    for analysis in chosen:
        lake.catalog().rivals(analysis.tables[0], analysis.version, replace=recompute)
    works = {work.capture.id: work for work in _plan(lake.catalog(), chosen, shard, entries, recompute)}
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
                commit(lake, rows=_tables(works[id_], finished, recompute))
    live = lake.catalog().paths  # What was pruned meanwhile is gone, not damaged.
    if errors := [str(error) for id_, error in damage.items() if works[id_].capture.path in live]:
        raise DamageError(
            "\n".join([*errors, f"The other {len(works) - len(damage):,} captures were computed."])
        )
    done = [work for id_, work in works.items() if id_ not in damage]
    return Computed(
        len(done), sum(len(work.layers) * len(set().union(*work.lengths.values())) for work in done)
    )


def _plan(
    catalog: Catalog, chosen: list[Analysis], shard: Shard, entries: Iterable[Entry] | None, recompute: bool
) -> list[_Work]:
    wanted: dict[str, set[int]] = defaultdict(set)
    for entry in catalog.keys.values() if entries is None else entries:
        wanted[entry.capture].add(entry.key.n)
    works, pruned = [], []
    for capture in shard.take(catalog.captures.values()):
        lengths = {
            analysis: tuple(sorted(missing))
            for analysis in chosen
            if analysis.applies_to(capture)
            and (missing := wanted[capture.id] - (set() if recompute else analysis.done(catalog, capture)))
        }
        if lengths and capture.tensors:
            works.append(_Work(capture, lengths))
        elif lengths:
            pruned.append(capture.first_key.family)
    if pruned:
        log.warning(
            "%d captures (%s) have work pending but no tensors. Repeat their ingest with --restore.",
            *(len(pruned), abridge(sorted(set(pruned)))),
        )
    # Largest first, so that no core is left alone with a large graph at the end.
    return sorted(works, key=lambda work: -max(map(max, work.lengths.values())))


def _tasks(lake: Lake, works: Iterable[_Work]) -> Iterator[_Task]:
    for work in works:
        reader = lake.tensors(work.capture)
        for layer in reversed(work.layers):  # The last layer has the most to do.
            measures = {
                index: (analysis.measure, lengths)
                for index, (analysis, lengths) in enumerate(work.lengths.items())
                if layer in analysis.layers(work.capture)
            }
            yield _Task(work.capture.id, reader, layer, measures)


def _run(task: _Task) -> tuple[str, dict[int, list[Row]] | DamageError]:
    """Reads the layer once for all its lengths."""
    try:
        layer = task.reader.layer(task.layer)
    except DamageError as error:
        return task.capture, error
    return task.capture, {
        index: [
            {"capture_id": task.capture, "n": n, "layer": task.layer, **measure(layer.prefix(n))}
            for n in lengths
        ]
        for index, (measure, lengths) in task.measures.items()
    }


def _tables(work: _Work, results: dict[int, list[Row]], replace: bool) -> Iterator[Rows]:
    for index, (analysis, lengths) in enumerate(work.lengths.items()):
        for table in analysis.tables:
            frame = frame_of(table, results[index]).sort("n", "layer")
            yield Rows(
                Slot(table=table, capture=work.capture.id),
                frame,
                lengths,
                analysis.version_for(work.capture),
                replace,
            )
