"""Running a 16-bit model in float32, without a second copy of it."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from attnlake.ingest.model import cpu

NARROW = (torch.float16, torch.bfloat16)

_aten = torch.ops.aten
_STACKED_PRODUCTS = (_aten.bmm.default, _aten._grouped_mm.default)
"""The operations that multiply by the weights of all a layer's experts, as (expert, in, out)."""
_COLUMNS_MULTIPLE = 16
"""Grouped products need each row of a piece to start at an aligned address."""


class Float32Mode(TorchDispatchMode):
    """A context in which activations are float32, and a weight is widened only while it is used.

    A matrix is widened in pieces: the whole head of a model with 8 billion parameters would take 2 GB.
    """

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is _aten.embedding.default:
            return _widened(func(*args, **kwargs or {}))
        if torch.is_inference_mode_enabled():  # Otherwise torch has already decomposed `linear` and the like.
            with self:
                if (result := func.decompose(*args, **kwargs or {})) is not NotImplemented:
                    return result
        if func is _aten.mm.default and _is_mixed(*args):
            return cpu.widened_linear(args[0], args[1].T)
        if func is _aten.addmm.default and _is_mixed(*args[1:]) and args[0].dim() == 1 and not kwargs:
            return cpu.widened_linear(args[1], args[2].T, bias=args[0])
        if func in _STACKED_PRODUCTS and _is_mixed(*args[:2]):
            rest, options = tree_map(_widened, (args[2:], kwargs or {}))
            products = [func(args[0], piece.float(), *rest, **options) for piece in _columns(args[1])]
            return torch.cat(products, -1)
        dtypes = [
            t.dtype for t in tree_leaves((args, kwargs)) if isinstance(t, Tensor) and t.is_floating_point()
        ]
        # An operation on weights alone, such as moving them to a device, must leave them as they are.
        weights_alone = dtypes and all(dtype in NARROW for dtype in dtypes)
        if not (weights_alone or func.is_view):
            args, kwargs = tree_map(_widened, (args, kwargs))
        return func(*args, **kwargs or {})


def _is_mixed(activations: Tensor, weights: Tensor) -> bool:
    return activations.dtype == torch.float32 and weights.dtype in NARROW


def _columns(weights: Tensor) -> tuple[Tensor, ...]:
    """Split a stack of matrices by columns, into pieces that are small enough to widen."""
    columns = cpu.rows_to_widen(max(1, weights[..., :1].numel()))
    return torch.split(weights, max(1, columns // _COLUMNS_MULTIPLE) * _COLUMNS_MULTIPLE, -1)


def _widened(value: Any) -> Any:
    if isinstance(value, Tensor) and value.dtype in NARROW:
        return value.float()
    return torch.float32 if isinstance(value, torch.dtype) and value in NARROW else value
