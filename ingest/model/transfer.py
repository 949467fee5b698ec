"""Moving tensors to and from a GPU, without making it or the model's thread wait."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from attnlake.store.definitions.arrays import Array, LayerArray


def to_device(values: Tensor, device: torch.device) -> Tensor:
    """Move a tensor to a device. A plain `to` would first wait for all the GPU's queued work."""
    return values.to(device, non_blocking=values.is_cpu and device.type == "cuda")


class LayerTransfer:
    """One layer's arrays, while they are being copied to the CPU."""

    def __init__(self, number: int, arrays: Mapping[LayerArray, Tensor]) -> None:
        self.number = number
        self._arrays = {array: _to_cpu(values) for array, values in arrays.items()}
        self._sums = [_to_cpu(values.sum()) for values in arrays.values()]
        gpus = {values.device for values in arrays.values() if values.is_cuda}
        self._copies = [torch.cuda.current_stream(gpu).record_event() for gpu in gpus]

    @property
    def is_done(self) -> bool:
        return all(copy.query() for copy in self._copies)

    def wait(self) -> dict[LayerArray, Array] | None:
        """Wait for the copies and return the arrays, or return None if any value is not finite."""
        for copy in self._copies:
            copy.synchronize()
        if not all(total.isfinite() for total in self._sums):
            return None
        return {array: np.asarray(values.numpy(), np.float32) for array, values in self._arrays.items()}


def _to_cpu(values: Tensor) -> Tensor:
    """Start a copy to the CPU. A copy from CUDA must not be read until the stream has finished it."""
    return values.to("cpu", non_blocking=values.is_cuda)
