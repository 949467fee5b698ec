"""What a plan will cost, and whether the disk can take it."""

import shutil
from dataclasses import dataclass

from attnlake.ingest.capturing import BATCH_TOKENS
from attnlake.ingest.plan import Plan
from attnlake.store.definitions import kinds
from attnlake.store.definitions.arrays import HEAD_ATTENTION
from attnlake.store.errors import AttnlakeError
from attnlake.store.lake import Lake
from attnlake.store.wording import format_bytes

_LIBRARIES = 600 * 10**6
"""What Python, torch and the rest take before any model is loaded."""
_STATE_BYTES, _NODE_BYTES, _MODE_BYTES, _GRAPH_BYTES, _HEAD_BYTES = 2, 16, 8, 130, 40
"""In the tables."""
_FORECAST_BYTES = 4000
_KEY_BYTES, _CAPTURE_BYTES = 150, 3000
"""In the catalog."""
_LIVE_STATES = 24
"""Roughly how many arrays the size of the hidden states a layer holds at once."""
_LIVE_BLOCKS = 7
"""Float32 arrays the size of a block of rows: logits, weights, their renormalised and pooled forms, and
the sort, whose indices count twice."""
_LIVE_HEADS = 4
"""Copies of all a layer's heads: one being made, and one on its way to the disk in three forms."""


@dataclass(frozen=True)
class Estimate:
    """The work that an ingest has left to do, or has just done."""

    keys: int = 0
    new_keys: int = 0
    captures: int = 0
    forecast_passes: int = 0
    """The prompts that have forecasts to make. Most of them use their capture's pass."""
    tokens: int = 0
    disk_bytes: int = 0
    """Of the tensors, the catalog, and the tables that `compute` will add."""
    memory_bytes: int = 0
    """A rough peak for one worker, weights included."""

    def __str__(self) -> str:
        return (
            f"{self.captures:,} captures for {self.keys:,} keys ({self.new_keys:,} of them new), "
            f"{self.tokens:,} tokens; forecasts of {self.forecast_passes:,} prompts\n"
            f"Disk: about {format_bytes(self.disk_bytes)}. Memory: about {format_bytes(self.memory_bytes)}."
        )


def estimate(plans: list[Plan]) -> Estimate:
    # The steps of a study are planned apart, so two may hold the same capture.
    tasks = {task.id: task for plan in plans for task in plan.captures}
    disk = {name: size for plan in plans for name, size in _disk(plan).items()}
    return Estimate(
        keys=len({key for plan in plans for key in plan.keys}),
        new_keys=len({entry.key for plan in plans for entry in plan.new_entries}),
        captures=len(tasks),
        forecast_passes=sum(len(plan.forecasts) for plan in plans),
        tokens=sum(len(task.prompt.ids) for task in tasks.values()),
        disk_bytes=sum(disk.values()),
        memory_bytes=max(map(_memory, plans)),
    )


def check_room(lake: Lake, needed: int) -> None:
    if folder := lake.storage.folder:
        free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
        if needed > free:
            raise AttnlakeError(
                f"This takes about {format_bytes(needed)}, and the disk has {format_bytes(free)} free. Make "
                "room with `attnlake prune`, or ask for less: --precision half, --layers, fewer "
                "--realizations."
            )


def _disk(plan: Plan) -> dict[object, int]:
    """Bytes, under the name of whatever takes them."""
    if not (plan.captures or plan.new_entries or plan.forecasts):
        return {}
    model, shape = plan.request.subject.model, plan.request.subject.architecture
    layers = len(model.layers or shape.attention_layers)
    sizes: dict[object, int] = {}
    for task in plan.captures:
        sizes[task.id] = task.size + _NODE_BYTES * task.prompt.n + _CAPTURE_BYTES
        head_arrays = sum("head" in array.axes for array in task.arrays)
        for entry in (*task.binding.entries, *task.binding.kept):
            sizes[task.id, entry.key.n, "heads"] = head_arrays * layers * max(shape.heads) * _HEAD_BYTES
    for entry in plan.new_entries:
        sizes[entry.capture, entry.key.n] = layers * (_MODE_BYTES * entry.key.n + _GRAPH_BYTES)
        sizes[entry.key] = _KEY_BYTES
    for sample in plan.request.samples:
        if sample.source.id not in plan.catalog.sources:
            sizes[sample.source.id] = _STATE_BYTES * len(sample.data) * max(1, sample.family.channels)
    for forecast in plan.forecasts:
        sizes |= {(run, t): _FORECAST_BYTES for run in forecast.runs for t in forecast.targets}
    return sizes


def _memory(plan: Plan) -> int:
    prompts = [task.prompt for task in plan.captures] + [task.prompt for task in plan.forecasts]
    if not prompts:
        return 0
    import torch

    from attnlake.ingest.model.attention import block_rows
    from attnlake.ingest.model.cpu import rows_to_widen
    from attnlake.ingest.model.scores import LOGITS_AT_ONCE

    subject, prompt = plan.request.subject, max(prompts, key=lambda prompt: len(prompt.tokens))
    shape = subject.architecture
    is_narrow = subject.model.dtype != "float32"
    # A forecast's shortcut is checked in float32, on the whole prompt and with a cache.
    value_bytes = 2 if is_narrow and not plan.forecasts else 4
    is_text = any(task.prompt.channels == kinds.NO_CHANNELS for task in plan.captures)
    batch = min(BATCH_TOKENS, sum(len(task.prompt.ids) for task in plan.captures)) if is_text else 0
    states = max(batch, len(prompt.ids)) * shape.width * value_bytes
    waiting = 4 * batch * shape.width * shape.blocks
    logits = 3 * 4 * LOGITS_AT_ONCE if plan.forecasts or any(task.scored for task in plan.captures) else 0
    cache = 2 * shape.blocks * states if plan.forecasts else 0
    tokens, heads = len(prompt.ids), shape.heads_per_key
    on_cpu = subject.device == "cpu"
    rows_at_once = block_rows(heads, tokens, on_cpu) * (torch.get_num_threads() if on_cpu else 1)
    block = heads * tokens * min(tokens, rows_at_once)
    pooling = 4 * _LIVE_BLOCKS * block + 12 * prompt.n**2
    if any(HEAD_ATTENTION in task.arrays for task in plan.captures):
        pooling += 4 * _LIVE_HEADS * max(shape.heads) * prompt.n**2
        waiting += 4 * batch * min(prompt.n, batch) * sum(shape.heads)
    weights = subject.weights.bytes_in(subject.model.dtype)
    if is_narrow:  # Every check in float32 widens a piece of a weight at a time.
        weights += 4 * rows_to_widen(shape.width) * shape.width
    return _LIBRARIES + weights + _LIVE_STATES * states + cache + pooling + waiting + logits
