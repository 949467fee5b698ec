"""The dtype of a new name for which the user gave none: float32, or else 16 bits that pass the check."""

import gc
import logging
from dataclasses import dataclass, replace

from attnlake.ingest import worker
from attnlake.ingest.examination import CheckInput, Examination
from attnlake.ingest.model.architecture import Architecture
from attnlake.ingest.model.failures import DtypeError
from attnlake.ingest.model.loading import WeightsSize
from attnlake.ingest.model.memory import WEIGHTS_SHARE
from attnlake.ingest.worker import Runtime
from attnlake.store.definitions.settings import Dtype
from attnlake.store.errors import AttnlakeError
from attnlake.store.runner import Runner
from attnlake.store.wording import format_bytes

_NARROW: tuple[Dtype, ...] = ("float16", "bfloat16")
"""The more exact comes first."""

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class Fallback:
    """What to try for a model that cannot run in float32."""

    dtypes: tuple[Dtype, ...]
    """In the order in which to try them."""
    reason: str
    """Why float32 is out, as the end of a sentence."""
    way_to_float32: str
    """How the user could have float32 after all, as the start of a sentence."""


@dataclass(frozen=True)
class _CheckTask:
    runtime: Runtime
    given: CheckInput


def fallback(architecture: Architecture, weights: WeightsSize, device: str, memory: int) -> Fallback | None:
    """Return what to try instead of float32 on a device with `memory` bytes, or None if float32 will do."""
    stored = tuple(dtype for dtype in _NARROW if dtype == architecture.dtype)
    if stored and architecture.keeps_dtype:
        reason = f"its quantized checkpoint loads only in {architecture.dtype}"
        return Fallback(stored, reason, "Use a checkpoint that is not quantized")
    needed = weights.bytes_in("float32")
    if needed <= WEIGHTS_SHARE * memory:
        return None
    reason = (
        f"its weights would take {format_bytes(needed)}, which is over {WEIGHTS_SHARE:.0%} of the "
        f"{format_bytes(memory)} that {device} has"
    )
    others = tuple(dtype for dtype in _NARROW if dtype not in stored)
    return Fallback(stored + others, reason, "Pass --dtype float32 with a --device that has more memory")


def first_that_passes(options: Fallback, runtime: Runtime, given: CheckInput, runner: Runner) -> Dtype:
    """Check the model in each dtype, where it is to run. Refuse it if it passes in none."""
    failures = []
    for dtype in options.dtypes:
        failure = runner.call(_failure, _CheckTask(replace(runtime, dtype=dtype), given))
        if failure is None:
            log.info(
                "%s runs in %s, in which it passes the check. It cannot run in float32, since %s.",
                runtime.name,
                dtype,
                options.reason,
            )
            return dtype
        failures.append(f"In {dtype}, {failure}.")
    raise AttnlakeError(
        f"{runtime.name} cannot run in float32, since {options.reason}, and it does not pass the check in 16 "
        f"bits. {' '.join(failures)} {options.way_to_float32}, or pass --dtype {options.dtypes[0]} to accept "
        "that. `attnlake check` with that --dtype shows the details."
    )


def _failure(task: _CheckTask) -> str | None:
    """Return why the model fails the check, or None if it passes. One that passes stays loaded."""
    try:
        failure = _examine(task)
    except DtypeError:
        failure = "it overflows or cannot be loaded"
    if failure:
        worker.unload()
        gc.collect()  # There is no room for the next dtype's weights beside these.
    return failure


def _examine(task: _CheckTask) -> str | None:
    with worker.holding(task.runtime) as held:
        examination = Examination(held.probe, task.given)
        if not examination.has_float32_reference:
            return "its rounding cannot be measured, since its layers take no float32 values"
        lines = examination.lines(examination.capture())
    failed = [f"{line.topic} ({line.finding})" for line in lines if line.passed is False]
    return f"it fails on {' and '.join(failed)}" if failed else None
