"""Computing a capture's tables from its layers as the pass makes them, so that no tensor need be stored."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from attnlake.compute.job import CaptureWork, Results, measure_layers, parts_of
from attnlake.compute.methods import FurtherTables, Method, methods_of
from attnlake.compute.runners import local
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.analyses import Analysis
from attnlake.store.definitions.arrays import Layer
from attnlake.store.definitions.records import Capture
from attnlake.store.files.parts import NewPart

_WAITING_BYTES = 2**27
"""The layers that wait are measured once they take this much memory."""
_TASK_BYTES, _TASK_LAYERS = 2**21, 128


@dataclass(frozen=True)
class TablesInPass:
    """The ingest's `Measurer`. It holds only settings, so that a task can carry it to a cluster."""

    further: FurtherTables
    workers: int | None = None

    def analyses(self, catalog: Catalog) -> list[Analysis]:
        return self.further.with_due(catalog)

    def measuring(
        self, catalog: Catalog, captures: Sequence[Capture], lengths: Mapping[str, Collection[int]]
    ) -> "_Measuring":
        chosen = methods_of(self.analyses(catalog))
        works = [CaptureWork(each, _missing(catalog, chosen, each, lengths[each.id])) for each in captures]
        return _Measuring(works, self.workers)


def _missing(
    catalog: Catalog, chosen: list[Method], capture: Capture, lengths: Collection[int]
) -> dict[Method, tuple[int, ...]]:
    """Return the lengths at which each method that suits the capture lacks rows."""
    found, is_stored = {}, capture.id in catalog.captures
    for method in (method for method in chosen if method.analysis.suits(capture)):
        analysis, missing = method.analysis, set(lengths)
        if is_stored:
            slots = (table.slot(capture.id, analysis.detail) for table in analysis.tables)
            missing -= set.intersection(*(catalog.covered(s, analysis.version_for(capture)) for s in slots))
        if missing:
            found[method] = tuple(sorted(missing))
    return found


class _Measuring:
    """The measuring of some captures, whose layers are added in order, one capture after another."""

    def __init__(self, works: list[CaptureWork], workers: int | None) -> None:
        self._works, self._workers = works, workers
        self.arrays = frozenset(
            array
            for work in works
            for method in work.lengths
            for array in method.analysis.reads
            if array in work.capture.arrays
        )
        self._owners = (work for work in works for _ in work.capture.layers)
        self._results: dict[str, Results] = defaultdict(lambda: defaultdict(list))
        self._tasks: list[list[tuple[CaptureWork, Layer]]] = []
        self._task_bytes = self._waiting_bytes = 0

    def add(self, layer: Layer) -> None:
        work = next(self._owners)
        response = work.capture.response_nodes
        layer = replace(
            layer, response=slice(response.start, response.stop), final_layer=work.capture.final_layer
        )
        if not self._tasks or self._task_bytes > _TASK_BYTES or len(self._tasks[-1]) == _TASK_LAYERS:
            self._tasks.append([])
            self._task_bytes = 0
        self._tasks[-1].append((work, layer))
        size = sum(values.nbytes for values in layer.arrays.values())
        self._task_bytes, self._waiting_bytes = self._task_bytes + size, self._waiting_bytes + size
        if self._waiting_bytes > _WAITING_BYTES:
            self._measure_waiting()

    def parts(self) -> list[NewPart]:
        self._measure_waiting()
        assert not self.arrays or next(self._owners, None) is None, "The pass left out a layer."
        return [part for work in self._works for part in parts_of(work, self._results[work.capture.id])]

    def _measure_waiting(self) -> None:
        tasks, self._tasks, self._waiting_bytes = self._tasks, [], 0
        with local(self._workers, None) as runner:  # Only meanwhile, since it takes the model's BLAS threads.
            for id_, results in itertools.chain.from_iterable(
                runner.run("compute", _measure, tasks, len(tasks))
            ):
                for index, rows in results.items():
                    self._results[id_][index] += rows


def _measure(task: list[tuple[CaptureWork, Layer]]) -> list[tuple[str, Results]]:
    results = measure_layers([(layer, work.measures(layer.number)) for work, layer in task])
    return [(work.capture.id, own) for (work, _), own in zip(task, results, strict=True)]
