"""What a plan will cost, and whether the disk can take it."""

import shutil
from dataclasses import dataclass

from attnlake.ingest.capture.recipe import capture_bytes
from attnlake.ingest.job.plan import Plan
from attnlake.store.definitions.arrays import FINAL_HIDDEN, HEAD_ROWS
from attnlake.store.errors import AttnlakeError
from attnlake.store.lake import Lake
from attnlake.store.wording import counted, format_bytes

_STATE_BYTES, _NODE_BYTES, _MODE_BYTES, _GRAPH_BYTES, _HEAD_BYTES = 2, 16, 8, 130, 40
"""The bytes that each of these takes in the tables."""
_FORECAST_BYTES, _READOUT_BYTES = 4000, 100
_DATABASE_BYTES = 3_500_000
"""The size of `lake.duckdb`, which a new lake gets however little it holds."""
_KEY_BYTES, _CAPTURE_BYTES = 150, 3000
"""The bytes that each of these takes in the catalog."""


@dataclass(frozen=True)
class Estimate:
    """The work that an ingest has left to do, or has just done."""

    keys: int = 0
    new_keys: int = 0
    captures: int = 0
    forecast_passes: int = 0
    """The number of prompts that have forecasts to make. Most of them use their capture's pass."""
    tokens: int = 0
    disk_bytes: int = 0
    """The size of the tensors, the catalog, and the tables that `compute` will add."""
    memory_bytes: int = 0
    """A rough peak for one worker, weights included."""
    first_prompts: tuple[str, ...] = ()
    """After a dry run, the first prompts of each family as the model will read them."""
    answers: int = 0
    """The number of prompts that the model answers. Each counts as a capture whose answer is at its limit."""

    def __str__(self) -> str:
        heading = ["The model will read these first, with any response between ⟦ and ⟧:"]
        shown = [*heading, *self.first_prompts, ""] if self.first_prompts else []
        if self.answers:
            shown.append(
                f"The model will write {counted(self.answers, 'answer')}, counted here at full length."
            )
        return "".join(f"{line}\n" for line in shown) + (
            f"{counted(self.captures, 'capture')} for {counted(self.keys, 'key')} ({self.new_keys:,} of them "
            f"new), {counted(self.tokens, 'token')}; forecasts of {counted(self.forecast_passes, 'prompt')}\n"
            f"Disk: about {format_bytes(self.disk_bytes)}. Memory: about {format_bytes(self.memory_bytes)}."
        )


def estimate(plans: list[Plan]) -> Estimate:
    # The steps of a study are planned apart, so two may hold the same capture.
    tasks = {task.id: task for plan in plans for task in plan.captures}
    disk = {name: size for plan in plans for name, size in _disk(plan).items()}
    answers = {(plan.model.name, task.sample.source.id): task for plan in plans for task in plan.answers}
    answered_tokens = sum(len(task.prompt.lead) + task.longest_n for task in answers.values())
    return Estimate(
        keys=len({key for plan in plans for key in plan.keys}) + len(answers),
        new_keys=len({entry.key for plan in plans for entry in plan.new_entries}) + len(answers),
        captures=len(tasks) + len(answers),
        forecast_passes=sum(len(plan.forecasts) for plan in plans),
        tokens=sum(len(task.prompt.ids) for task in tasks.values()) + answered_tokens,
        disk_bytes=sum(disk.values()),
        memory_bytes=max(map(_memory, plans)),
        answers=len(answers),
    )


def check_room(lake: Lake, needed: int) -> None:
    if folder := lake.storage.folder:
        free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
        if needed > free:
            raise AttnlakeError(
                f"This takes about {format_bytes(needed)}, and the disk has {format_bytes(free)} free. Make "
                "room with `attnlake prune`, or keep only the tables with --keep none, and fewer of those "
                "with --no-spectra. Or ask for less: --precision half, --layers, fewer --realizations."
            )


def _disk(plan: Plan) -> dict[object, int]:
    """Return the bytes that the plan will write, under a name for each thing that takes them."""
    if not (plan.has_passes or plan.new_entries):
        return {}
    model, shape = plan.model.record, plan.model.architecture
    layers = len(model.layers or shape.attention_layers)
    sizes: dict[object, int] = {} if len(plan.catalog.keys) else {"database": _DATABASE_BYTES}
    for task in plan.captures:
        sizes[task.id] = (
            (task.size if task.keeps_tensors else 0) + _NODE_BYTES * task.prompt.n + _CAPTURE_BYTES
        )
        head_arrays = sum("head" in array.axes for array in task.arrays)
        for entry in (*task.keys.new, *task.keys.kept):
            sizes[task.id, entry.key.n, "heads"] = head_arrays * layers * max(shape.heads) * _HEAD_BYTES
        for reading in (reading for reading in task.readings if reading.readouts):
            sizes[task.id, reading.entry.key.n, "readouts"] = layers * max(shape.heads) * _READOUT_BYTES
    arrays = plan.options.arrays | {FINAL_HIDDEN}
    kept_arrays = arrays if plan.recipe.keeps_tensors else frozenset()

    def of_graph(n: int) -> int:
        return _MODE_BYTES * n + _GRAPH_BYTES if plan.recipe.spectra else 0

    for answer in plan.answers:
        n, of_heads = answer.longest_n, max(shape.heads) * (_HEAD_BYTES + _READOUT_BYTES)
        in_layer = of_graph(n) + (of_heads if HEAD_ROWS in arrays else 0)
        of_tables = layers * in_layer + _NODE_BYTES * n + _CAPTURE_BYTES + _KEY_BYTES
        sizes[model.name, answer.sample.source.id] = capture_bytes(model, shape, n, kept_arrays) + of_tables
    for entry in plan.new_entries:
        sizes[entry.capture, entry.key.n] = layers * of_graph(entry.key.n)
        sizes[entry.key] = _KEY_BYTES
    for sample in plan.samples:
        if sample.source.id not in plan.catalog.sources:
            sizes[sample.source.id] = _STATE_BYTES * len(sample.data) * max(1, sample.family.channels)
    for forecast in plan.forecasts:
        sizes |= {(run, t): _FORECAST_BYTES for run in forecast.runs for t in forecast.targets}
    return sizes


def _memory(plan: Plan) -> int:
    if not plan.has_passes:
        return 0
    from attnlake.ingest.job.peak_memory import peak_memory

    return peak_memory(plan)
