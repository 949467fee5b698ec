"""Making a pass quick on a CPU.

Float32 products go through oneDNN, since torch's default, MKL, leaves AVX-512 unused on AMD processors.
"""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_AVAILABLE = (
    hasattr(torch.ops.mkldnn, "_linear_pointwise") and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
_FEWEST_ROWS = 32


def linear(x: Tensor, weights: Tensor) -> Tensor:
    """x @ weightᵀ for each prompt: (prompt, head, row, in) and (prompt, out, in)."""
    if len(x) == 1 and _suits(x, weights):
        return _linear(x, weights[0])
    return (x.flatten(1, 2) @ weights.mT).view(*x.shape[:3], -1)


class Linears(TorchFunctionMode):
    """Within it, a model's linear layers go the same way."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.linear and not kwargs and _suits(*args[:2]):
            return _linear(*args)
        return func(*args, **kwargs or {})


def _suits(x: Tensor, weight: Tensor) -> bool:
    plain = x.is_cpu and x.dtype == weight.dtype == torch.float32
    return _AVAILABLE and plain and x.numel() >= _FEWEST_ROWS * x.shape[-1]


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return result
