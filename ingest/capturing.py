"""What a worker does with the captures of one Zarr group: batches of passes, and then one commit."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from attnlake.ingest.tasks import CaptureTask, choose_layers
from attnlake.ingest.worker import Held, holding
from attnlake.store.definitions import kinds, tables
from attnlake.store.definitions.arrays import Layer
from attnlake.store.definitions.records import Capture, Provenance, Tensors
from attnlake.store.draft import Draft, drafting
from attnlake.store.errors import AttnlakeError
from attnlake.store.files.parts import NewPart
from attnlake.store.files.sizes import GROUP_BYTES, GROUP_CAPTURES, SMALL_CAPTURE
from attnlake.store.lake import Lake
from attnlake.store.memory import release_freed_memory
from attnlake.store.wording import abridge

if TYPE_CHECKING:
    from attnlake.ingest.model.capture import Captured
    from attnlake.ingest.model.network import Ending

BATCH_TOKENS = 1024
"""With more, a CPU is no quicker. A batch's layers all wait in memory until its pass has ended."""
_WRITERS_FOR_A_GPU = 8


def group_captures(tasks: Iterable[CaptureTask]) -> list[list[CaptureTask]]:
    """Small captures of like length share a Zarr group. A large one has its own."""
    groups: list[list[CaptureTask]] = []
    filling: dict[object, list[CaptureTask]] = {}
    for task in sorted(tasks, key=lambda task: -task.prompt.n):
        sort = task.arrays, task.prompt.channels
        group = filling.get(sort, [])
        longest = group[0] if group else task
        is_full = len(group) >= min(GROUP_CAPTURES, GROUP_BYTES // max(1, longest.size))
        if not group or is_full or longest.size > SMALL_CAPTURE or 2 * task.prompt.n < longest.prompt.n:
            group = filling[sort] = []
            groups.append(group)
        group.append(task)
    return groups


def run_captures(lake: Lake, tasks: list[CaptureTask], advance: Callable[[], None]) -> int:
    """Writes and commits one group. Returns the count of underflowed rows."""
    catalog = lake.catalog()
    to_store, to_score = [], []
    for task in tasks:  # Another process may have made some since this one planned.
        stored = catalog.captures.get(task.id)
        if task.arrays and not (stored and stored.holds(task.arrays)):
            to_store.append(task)
        elif task.scored and not catalog.covered(tables.NODE_SCORES.slot(task.id)):
            to_score.append(task)
        else:
            advance()
    with drafting(lake) as draft:
        passes = _Passes(tasks, advance)
        captures = passes.store(lake, draft, to_store) if to_store else []
        if to_score:
            passes.score(to_score)
        catalog = lake.catalog()
        records = [record for task in tasks for record in task.binding.records()]
        parts = [part for task in tasks for part in task.binding.lacking_parts(catalog)]
        draft.commit([*records, *captures], [*parts, *passes.parts])
    return sum(capture.provenance.underflowed_rows for capture in captures)


class _Passes:
    def __init__(self, tasks: list[CaptureTask], advance: Callable[[], None]) -> None:
        self._runtime, self._model, self._advance = tasks[0].runtime, tasks[0].binding.model, advance
        self._nodes = {task.id: task.prompt.nodes() for task in tasks}
        self.parts = [NewPart(tables.NODES, id_, frame) for id_, frame in self._nodes.items()]

    def store(self, lake: Lake, draft: Draft, tasks: list[CaptureTask]) -> list[Capture]:
        from attnlake.store.files.group_writer import GroupWriter, node_values

        release_freed_memory()
        folder, lengths = draft.tensor_folder(tasks[0].first_key), [task.prompt.n for task in tasks]
        with holding(self._runtime) as held:
            layers = choose_layers(self._model, held.probe.layers)
            _check_heads(tasks[0], [held.probe.heads[layer] for layer in layers])
            threads = 1 if held.probe.network.device.type == "cpu" else _WRITERS_FOR_A_GPU
            with GroupWriter(lake.storage, folder, layers, lengths, threads) as writer:
                write = partial(writer.write, precision=self._model.precision)
                provenances = list(self._run(held, tasks, layers, write))
                placed = writer.finish([node_values(self._nodes[task.id]) for task in tasks])
        return [_record(layers, *each) for each in zip(tasks, placed, provenances, strict=True)]

    def score(self, tasks: list[CaptureTask]) -> None:
        with holding(self._runtime) as held:
            list(self._run(held, tasks, (), lambda _: None))

    def _run(
        self, held: Held, tasks: list[CaptureTask], layers: tuple[int, ...], write: Callable[[Layer], None]
    ) -> Iterator[Provenance]:
        from attnlake.ingest.model.capture import Wanted, capture

        if scored := any(task.scored for task in tasks):
            held.check_scores()
        for batch in _batches(tasks, held, scored):
            wanted = Wanted(layers, self._model.pool, batch[0].arrays, any(task.scored for task in batch))
            if not wanted.scores and layers[-1] == held.probe.layers[-1]:  # Or it is quicker to stop early.
                wanted = replace(wanted, ending=_ending(held, batch[0]))
            found = capture(held.probe.network, [task.prompt for task in batch], wanted, write)
            for task in batch:  # Each is let go in turn: it may hold the model's cache.
                yield self._conclude(held, task, found.pop(0))

    def _conclude(self, held: Held, task: CaptureTask, captured: "Captured") -> Provenance:
        if task.scored:
            logs = pl.Series(captured.scores, nan_to_null=True)
            frame = pl.DataFrame({"node": np.arange(1, task.prompt.n + 1), "logprob": logs})
            self.parts.append(NewPart(tables.NODE_SCORES, task.id, frame))
        if captured.output and (forecast := task.forecast):
            found = held.forecaster(forecast.numbers).after(
                captured.output, task.prompt.ids, forecast.contexts
            )
            self.parts += forecast.parts(found)
        self._advance()
        return _provenance(held, captured)


def _ending(held: Held, task: CaptureTask) -> "Ending | None":
    forecast = task.forecast
    return held.forecaster(forecast.numbers).ending(task.prompt.ids, forecast.contexts) if forecast else None


def _check_heads(task: CaptureTask, counts: list[int]) -> None:
    if len(set(counts)) > 1 and any("head" in array.axes for array in task.arrays):
        raise AttnlakeError(
            f"The layers of {task.runtime.name} differ in their number of heads ({abridge(counts, 40)}). "
            "For --heads, choose --layers that have equally many, under a --label of their own."
        )


def _batches(tasks: list[CaptureTask], held: Held, scored: bool) -> Iterator[list[CaptureTask]]:
    """The tasks are longest first, so the prompts of a batch need little padding."""
    start = 0
    while start < len(tasks):
        longest = tasks[start].prompt
        tokens = len(longest.ids)
        size = min(BATCH_TOKENS // tokens, len(tasks) - start)
        may_pad = longest.channels == kinds.NO_CHANNELS and tokens <= held.probe.shared_positions
        if not (size > 1 and may_pad and held.can_batch(scored)):
            size = 1
        yield tasks[start : start + size]
        start += size


def _provenance(held: Held, captured: "Captured") -> Provenance:
    from attnlake.ingest.model.loading import library_versions

    return Provenance(
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        device=str(held.probe.network.device),
        attention_path=held.probe.network.attention_path,
        versions=library_versions(),
        underflowed_rows=captured.underflowed_rows,
    )


def _record(layers: tuple[int, ...], task: CaptureTask, tensors: Tensors, provenance: Provenance) -> Capture:
    prompt = task.prompt
    return Capture(
        id=task.id,
        first_key=task.first_key,
        n=prompt.n,
        lead=prompt.lead,
        channels=prompt.channels,
        serves_prefixes=task.serves_prefixes,
        layers=layers,
        optional=tuple(sorted(array.name for array in task.arrays if array.is_optional)),
        tensors=tensors,
        provenance=provenance,
        response=(prompt.response.start + 1, prompt.response.stop) if prompt.response else None,
    )
