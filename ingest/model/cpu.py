"""Making a pass quick on a CPU.

Float32 products go through oneDNN on AMD processors, where torch's default, MKL, leaves AVX-512 unused.
16-bit products are made in float32 where the processor has no instructions for them.
"""

import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_PREFERS_ONEDNN = (
    hasattr(torch.ops.mkldnn, "_linear_pointwise")
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and "Intel" not in torch.cpu.get_capabilities().get("cpu_name", "")
)
_INSTRUCTIONS = {
    torch.bfloat16: ("avx512_bf16", "amx_bf16", "bf16"),
    torch.float16: ("avx512_fp16", "amx_fp16", "fp16_arith"),
}
_EMULATED = {
    dtype for dtype, names in _INSTRUCTIONS.items() if not any(map(torch.cpu.get_capabilities().get, names))
}
_FEWEST_ROWS = 32
_WIDENED_AT_ONCE = 2**21


def linear(x: Tensor, weights: Tensor) -> Tensor:
    """Return x @ weightsᵀ for each prompt. The shapes are (prompt, head, row, in) and (prompt, out, in)."""
    if len(x) == 1 and _suits(x, weights):
        return _linear(x, weights[0])
    return (x.flatten(1, 2) @ weights.mT).view(*x.shape[:3], -1)


def in_blocks(work: Callable[[int, int], None], rows: int, step: int, side_by_side: bool) -> None:
    """Call `work(first, last)` on blocks of at most `step` rows.

    Torch divides each operation among the cores, which leaves all but one idle during NumPy's. So if there
    are blocks enough, each core takes whole blocks instead.
    """
    threads = torch.get_num_threads() if side_by_side and torch.backends.openmp.is_available() else 1
    firsts = range(0, rows, step)[::-1]  # Later rows have more keys, and so should start sooner.
    lasts = [min(first + step, rows) for first in firsts]
    is_worth_sharing = threads > 1 and len(firsts) > 2 * threads
    apply = _lone_threads(threads, os.getpid()).map if is_worth_sharing else map
    # Another thread does not inherit this one's mode.
    in_mode = torch.inference_mode() if torch.is_inference_mode_enabled() else torch.no_grad()
    list(apply(in_mode(work), firsts, lasts))


@functools.cache
def _lone_threads(count: int, _process: int) -> ThreadPoolExecutor:
    """Return a pool of threads in each of which torch uses one core. A forked process needs its own."""
    pool, all_started = ThreadPoolExecutor(count), threading.Barrier(count)

    def start(_: int) -> None:
        torch.get_num_threads()  # A thread's first call into torch would undo the next.
        torch.set_num_threads(1)
        all_started.wait()

    list(pool.map(start, range(count)))
    torch.set_num_threads(count)  # The latest setting is also what new threads get.
    return pool


class Linears(TorchFunctionMode):
    """A context in which a model's linear layers use this module's products, where those are quicker."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.linear and not kwargs and _is_matrix(args[1]):
            x, weight = args[:2]
            if _suits(x, weight):
                return _linear(*args)
            if x.is_cpu and x.dtype == weight.dtype and x.dtype in _EMULATED and _has_rows(x):
                return widened_linear(*args)
        return func(*args, **kwargs or {})


def rows_to_widen(width: int) -> int:
    """Return how many rows of a 16-bit weight to make float32 at a time. So few stay in a CPU's cache."""
    return max(1, _WIDENED_AT_ONCE // width)


def widened_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Apply a linear layer whose 16-bit weight becomes float32 a piece at a time.

    The result has the dtype of `x`. This works on any device.
    """
    wide, result = x.float(), x.new_empty(*x.shape[:-1], len(weight))
    step = rows_to_widen(weight.shape[1])
    for start in range(0, len(weight), step):
        piece = slice(start, start + step)
        operands = wide, weight[piece].float(), None if bias is None else bias[piece].float()
        product = _linear if _suits(*operands[:2]) else torch.nn.functional.linear
        result[..., piece] = product(*operands)
    return result


def _is_matrix(weight: Tensor) -> bool:
    """Return whether a weight is a plain matrix. A quantized subclass has its own way to multiply."""
    return type(weight) in (Tensor, torch.nn.Parameter) and weight.dim() == 2


def _has_rows(x: Tensor) -> bool:
    return x.numel() >= _FEWEST_ROWS * x.shape[-1]


def _suits(x: Tensor, weight: Tensor) -> bool:
    plain = x.is_cpu and x.dtype == weight.dtype == torch.float32
    return _PREFERS_ONEDNN and plain and _has_rows(x)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return result
