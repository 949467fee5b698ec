"""The passes that make some captures, in batches and after their shared opening."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from attnlake.ingest.capture.forward_pass import CaptureRequest, CaptureResult, Opening, capture, open_with
from attnlake.ingest.capture.lens import LensReader
from attnlake.ingest.capture.readouts import HeadReader, OpeningSums
from attnlake.ingest.capture.shortcuts import can_batch, can_share_openings, check_scores
from attnlake.ingest.capture.task import CaptureTask, KeyInBatch, choose_layers
from attnlake.ingest.model.loader import ModelLoader
from attnlake.ingest.model.network import Network
from attnlake.store.definitions import kinds, tables
from attnlake.store.definitions.arrays import HEAD_ROWS, Layer, LayerArray
from attnlake.store.files.parts import NewPart

BATCH_TOKENS = 1024
"""A CPU is no quicker with larger batches, and a batch's layers all wait in memory until its pass ends."""
_TOKENS_WITH_OPENING, _TOKENS_WITH_SMALL_ARRAYS = 2 * BATCH_TOKENS, 16 * BATCH_TOKENS
"""The most tokens in a batch if each prompt's opening counts, which costs memory but little time."""


@dataclass(frozen=True)
class _RunOpening:
    made_for: object
    """The opening's id, and what was asked of its pass."""
    opening: Opening
    sums: OpeningSums


class Passes:
    """The passes of some tasks, which have the same opening if any, and the table rows that they give."""

    def __init__(self, loader: ModelLoader, network: Network, advance: Callable[[], None]) -> None:
        self._loader, self._network, self._advance = loader, network, advance
        self.layers = choose_layers(loader.record, network.layers)
        self.parts: list[NewPart] = []

    def run(
        self, tasks: Sequence[CaptureTask], arrays: frozenset[LayerArray], write: Callable[[Layer], None]
    ) -> Iterator[int]:
        """Make the passes, `write` any `arrays` of their layers, and yield each one's underflowed rows."""
        network, layers = self._network, self.layers if arrays else ()
        if scored := any(task.scored for task in tasks):
            network.once(check_scores)
        common = CaptureRequest(layers, self._loader.record.pool, arrays, scored)
        shared = self._opening(tasks, common)
        for batch in self._batches(tasks, common, shared.opening.tokens if shared else 0):
            first, readers = batch[0], self._readers(batch, shared)
            request = replace(
                common,
                scores=any(task.scored for task in batch),
                watchers=[reader.see for reader in readers],
                opening=shared.opening if shared else None,
            )
            # If the last layer is not captured, stopping the pass early is quicker than sharing it.
            if first.sharer and not request.scores and layers[-1:] == network.layers[-1:]:
                request = replace(
                    request, output_request=first.sharer.output_request(network, first.prompt.ids)
                )
            found = capture(network, [task.prompt for task in batch], request, write)
            self.parts += (part for reader in readers for part in reader.parts())
            for task in batch:  # Each result is let go in turn, since it may hold the model's cache.
                yield self._conclude(task, found.pop(0))

    def _opening(self, tasks: Sequence[CaptureTask], request: CaptureRequest) -> _RunOpening | None:
        """Return the tasks' opening, if the model can share one. The last one stays for the next group."""
        network, shared, prompt = self._network, tasks[0].opening, tasks[0].prompt
        if shared is None:
            return None
        # In powers of two, so that a few checks serve all the lengths.
        longest = max(len(task.prompt.ids) for task in tasks)
        checked = max(longest, min(1 << (longest - 1).bit_length(), network.shared_positions))
        if not network.once(can_share_openings, checked, request.scores):
            return None
        made_for = shared, prompt.lead, request
        last: _RunOpening | None = network.remembered.get(_RunOpening)
        if last is None or last.made_for != made_for:
            sums = OpeningSums(prompt.positions(shared.nodes))
            opening = open_with(network, prompt, shared.nodes, replace(request, watchers=[sums.see]))
            last = network.remembered[_RunOpening] = _RunOpening(made_for, opening, sums)
        return last

    def _batches(
        self, tasks: Sequence[CaptureTask], request: CaptureRequest, skipped: int
    ) -> Iterator[Sequence[CaptureTask]]:
        """Divide the tasks into batches. They come longest first, so a batch needs little padding."""
        network, start = self._network, 0
        most = _TOKENS_WITH_SMALL_ARRAYS if request.arrays <= {HEAD_ROWS} else _TOKENS_WITH_OPENING
        while start < len(tasks):
            longest = tasks[start].prompt
            tokens = len(longest.ids)
            size = min(BATCH_TOKENS // (tokens - skipped), most // tokens, len(tasks) - start)
            may_pad = longest.channels == kinds.NO_CHANNELS and tokens <= network.shared_positions
            if not (size > 1 and may_pad and network.once(can_batch, request.scores)):
                size = 1
            yield tasks[start : start + size]
            start += size

    def _readers(
        self, batch: Sequence[CaptureTask], shared: _RunOpening | None
    ) -> list[HeadReader | LensReader]:
        keys = [
            KeyInBatch(place, task.prompt.prefix(reading.entry.key.n), reading)
            for place, task in enumerate(batch)
            for reading in task.readings
        ]
        readers: list[HeadReader | LensReader] = []
        if of_heads := [key for key in keys if key.reading.readouts or key.reading.fields]:
            readers.append(HeadReader(of_heads, self.layers, shared.sums if shared else None))
        if of_lens := [key for key in keys if key.reading.lens]:
            tokenizer, skipped = self._loader.tokenizer(self._network), shared.opening.tokens if shared else 0
            readers.append(LensReader(of_lens, self.layers, self._network, tokenizer, skipped))
        return readers

    def _conclude(self, task: CaptureTask, captured: CaptureResult) -> int:
        if task.scored:
            logs = pl.Series(captured.scores, nan_to_null=True)
            frame = pl.DataFrame({"node": np.arange(1, task.prompt.n + 1), "logprob": logs})
            self.parts.append(NewPart(tables.NODE_SCORES, task.id, frame))
        if captured.output and task.sharer:
            self.parts += task.sharer.parts_after(self._network, task.prompt.ids, captured.output)
        self._advance()
        return captured.underflowed_rows
