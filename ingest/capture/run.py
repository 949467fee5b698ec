"""Making the captures of one Zarr group, in batches of passes, and committing them together."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import numpy as np
import polars as pl

from attnlake.ingest.capture.forward_pass import CaptureRequest, CaptureResult, capture
from attnlake.ingest.capture.lens import LensReader
from attnlake.ingest.capture.readouts import HeadReader
from attnlake.ingest.capture.shortcuts import can_batch, check_scores
from attnlake.ingest.capture.task import CaptureTask, KeyInBatch, choose_layers
from attnlake.ingest.capture.value_graph import check_value_graph
from attnlake.ingest.model.loader import ModelLoader
from attnlake.ingest.model.network import Network
from attnlake.store.definitions import kinds, tables
from attnlake.store.definitions.arrays import FINAL_HIDDEN, VALUE_ATTENTION, Layer
from attnlake.store.definitions.records import Capture, Provenance, Tensors
from attnlake.store.draft import Draft, drafting
from attnlake.store.errors import AttnlakeError
from attnlake.store.files.group_writer import GroupWriter, node_values
from attnlake.store.files.parts import NewPart
from attnlake.store.files.sizes import GROUP_BYTES, GROUP_CAPTURES, SMALL_CAPTURE
from attnlake.store.lake import Lake
from attnlake.store.memory import release_freed_memory
from attnlake.store.versions import library_versions
from attnlake.store.wording import abridge

BATCH_TOKENS = 1024
"""A CPU is no quicker with larger batches, and a batch's layers all wait in memory until its pass ends."""
_WRITERS_FOR_A_GPU = 8


def group_captures(tasks: Iterable[CaptureTask]) -> list[list[CaptureTask]]:
    """Divide the tasks into Zarr groups. Small captures of like length share a group."""
    groups: list[list[CaptureTask]] = []
    filling: dict[object, list[CaptureTask]] = {}
    for task in sorted(tasks, key=lambda task: -task.prompt.n):
        form = task.arrays, task.prompt.channels
        group = filling.get(form, [])
        longest = group[0] if group else task
        is_full = len(group) >= min(GROUP_CAPTURES, GROUP_BYTES // max(1, longest.size))
        if not group or is_full or longest.size > SMALL_CAPTURE or 2 * task.prompt.n < longest.prompt.n:
            group = filling[form] = []
            groups.append(group)
        group.append(task)
    return groups


def run_captures(
    lake: Lake, loader: ModelLoader, tasks: list[CaptureTask], advance: Callable[[], None]
) -> int:
    """Capture and commit one Zarr group's prompts. Return the number of attention rows that underflowed."""
    catalog = lake.catalog()
    to_store, to_read = [], []
    for task in tasks:  # Another process may have made some since this one planned.
        stored = catalog.captures.get(task.id)
        is_unscored = task.scored and not catalog.covered(tables.NODE_SCORES.slot(task.id))
        if task.arrays and not (stored and stored.holds(task.arrays)):
            to_store.append(task)
        elif is_unscored or any(reading.lacking(catalog) for reading in task.readings):
            to_read.append(task)
        else:
            advance()
    with drafting(lake) as draft:
        passes = _Passes(loader, tasks, advance)
        captures = passes.store(lake, draft, to_store) if to_store else []
        if to_read:
            passes.read(to_read)
        catalog = lake.catalog()
        records = [record for task in tasks for record in task.keys.records(loader.record)]
        parts = [part for task in tasks for part in task.keys.lacking_parts(catalog)]
        draft.commit([*records, *captures], [*parts, *passes.parts])
    return sum(capture.provenance.underflowed_rows for capture in captures)


class _Passes:
    """The passes of one group, and the table rows that they give."""

    def __init__(self, loader: ModelLoader, tasks: list[CaptureTask], advance: Callable[[], None]) -> None:
        self._loader, self._advance = loader, advance
        self._nodes = {task.id: task.prompt.nodes() for task in tasks}
        self.parts = [NewPart(tables.NODES, id_, frame) for id_, frame in self._nodes.items()]

    def store(self, lake: Lake, draft: Draft, tasks: list[CaptureTask]) -> list[Capture]:
        release_freed_memory()
        folder, lengths = draft.tensor_folder(tasks[0].first_key), [task.prompt.n for task in tasks]
        with self._loader.running() as network:
            layers = choose_layers(self._loader.record, network.layers)
            _check_heads(network, tasks[0], layers)
            if VALUE_ATTENTION in tasks[0].arrays:
                network.once(check_value_graph, layers)
            final_layer = len(network.blocks) + 1 if FINAL_HIDDEN in tasks[0].arrays else None
            threads = 1 if network.device.type == "cpu" else _WRITERS_FOR_A_GPU
            with GroupWriter(lake.storage, folder, layers, lengths, threads) as writer:
                write = partial(writer.write, precision=self._loader.record.precision)
                provenances = list(self._run(network, tasks, layers, write))
                placed = writer.finish([node_values(self._nodes[task.id]) for task in tasks])
        return [_record(layers, final_layer, *each) for each in zip(tasks, placed, provenances, strict=True)]

    def read(self, tasks: list[CaptureTask]) -> None:
        """Make passes that give only table rows."""
        with self._loader.running() as network:
            list(self._run(network, tasks, (), lambda _: None))

    def _run(
        self,
        network: Network,
        tasks: list[CaptureTask],
        layers: tuple[int, ...],
        write: Callable[[Layer], None],
    ) -> Iterator[Provenance]:
        pool = self._loader.record.pool
        if scored := any(task.scored for task in tasks):
            network.once(check_scores)
        for batch in _batches(network, tasks, scored):
            first = batch[0]
            readers = self._readers(network, batch)
            scores, watchers = any(task.scored for task in batch), [reader.see for reader in readers]
            request = CaptureRequest(layers, pool, first.arrays, scores, watchers=watchers)
            # If the last layer is not captured, stopping the pass early is quicker than sharing it.
            if first.sharer and not request.scores and layers[-1:] == network.layers[-1:]:
                request = replace(
                    request, output_request=first.sharer.output_request(network, first.prompt.ids)
                )
            found = capture(network, [task.prompt for task in batch], request, write)
            self.parts += (part for reader in readers for part in reader.parts())
            for task in batch:  # Each result is let go in turn, since it may hold the model's cache.
                yield self._conclude(network, task, found.pop(0))

    def _readers(self, network: Network, batch: list[CaptureTask]) -> list[HeadReader | LensReader]:
        layers = choose_layers(self._loader.record, network.layers)
        keys = [
            KeyInBatch(place, task.prompt.prefix(reading.entry.key.n), reading)
            for place, task in enumerate(batch)
            for reading in task.readings
        ]
        readers: list[HeadReader | LensReader] = []
        if of_heads := [key for key in keys if key.reading.readouts or key.reading.fields]:
            readers.append(HeadReader(of_heads, layers))
        if of_lens := [key for key in keys if key.reading.lens]:
            readers.append(LensReader(of_lens, layers, network, self._loader.tokenizer(network)))
        return readers

    def _conclude(self, network: Network, task: CaptureTask, captured: CaptureResult) -> Provenance:
        if task.scored:
            logs = pl.Series(captured.scores, nan_to_null=True)
            frame = pl.DataFrame({"node": np.arange(1, task.prompt.n + 1), "logprob": logs})
            self.parts.append(NewPart(tables.NODE_SCORES, task.id, frame))
        if captured.output and task.sharer:
            self.parts += task.sharer.parts_after(network, task.prompt.ids, captured.output)
        self._advance()
        return Provenance(
            time=datetime.now(UTC).isoformat(timespec="seconds"),
            device=str(network.device),
            attention_path=network.attention_path,
            versions=library_versions(),
            underflowed_rows=captured.underflowed_rows,
        )


def _check_heads(network: Network, task: CaptureTask, layers: tuple[int, ...]) -> None:
    counts = [network.heads[layer] for layer in layers]
    if len(set(counts)) > 1 and any("head" in array.axes for array in task.arrays):
        raise AttnlakeError(
            f"The layers of {network.name} differ in their number of heads ({abridge(counts, 40)}). "
            "For --heads, choose --layers that have equally many, under a --label of their own."
        )


def _batches(network: Network, tasks: list[CaptureTask], scored: bool) -> Iterator[list[CaptureTask]]:
    """Divide the tasks into batches. They come longest first, so a batch's prompts need little padding."""
    start = 0
    while start < len(tasks):
        longest = tasks[start].prompt
        tokens = len(longest.ids)
        size = min(BATCH_TOKENS // tokens, len(tasks) - start)
        may_pad = longest.channels == kinds.NO_CHANNELS and tokens <= network.shared_positions
        if not (size > 1 and may_pad and network.once(can_batch, scored)):
            size = 1
        yield tasks[start : start + size]
        start += size


def _record(
    layers: tuple[int, ...],
    final_layer: int | None,
    task: CaptureTask,
    tensors: Tensors,
    provenance: Provenance,
) -> Capture:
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
        final_layer=final_layer,
    )
