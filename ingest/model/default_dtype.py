"""The dtypes to try for a new name, if the user gave none and the model cannot run in float32."""

from dataclasses import dataclass

from attnlake.ingest.model.architecture import Architecture
from attnlake.ingest.model.loading import WeightsSize
from attnlake.ingest.model.memory import WEIGHTS_SHARE
from attnlake.store.definitions.settings import Dtype
from attnlake.store.wording import format_bytes

_NARROW: tuple[Dtype, ...] = ("float16", "bfloat16")
"""The 16-bit dtypes, with the more exact one first."""


@dataclass(frozen=True)
class Fallback:
    """The dtypes to try for a model that cannot run in float32, in order, and what to tell the user."""

    dtypes: tuple[Dtype, ...]
    reason: str
    """The reason that float32 is ruled out, as the end of a sentence."""
    way_to_float32: str
    """A way for the user to have float32 after all, as the start of a sentence."""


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
