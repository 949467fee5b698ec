"""Running a 16-bit model in float32, without a second copy of it."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from attnlake.ingest.model import cpu

NARROW = (torch.float16, torch.bfloat16)


class Float32(TorchDispatchMode):
    """Within it, activations are float32, and each weight is widened only for the operation that uses it."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten.embedding.default:
            return _widened(func(*args, **kwargs or {}))
        is_product = func is torch.ops.aten.mm.default and args[0].dtype == torch.float32
        if is_product and args[1].is_cpu and args[1].dtype in NARROW:
            return cpu.widened_linear(args[0], args[1].T)  # In pieces, which stay in the processor's cache.
        dtypes = [
            t.dtype for t in tree_leaves((args, kwargs)) if isinstance(t, Tensor) and t.is_floating_point()
        ]
        # An operation on weights alone, such as moving them to a device, must leave them as they are.
        weights_alone = dtypes and all(dtype in NARROW for dtype in dtypes)
        if not (weights_alone or func.is_view):
            args, kwargs = tree_map(_widened, (args, kwargs))
        return func(*args, **kwargs or {})


def _widened(value: Any) -> Any:
    if isinstance(value, Tensor) and value.dtype in NARROW:
        return value.float()
    return torch.float32 if isinstance(value, torch.dtype) and value in NARROW else value
