"""Moving tensors to and from a GPU, without making it or the model's thread wait."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from attnlake.store.definitions.arrays import Array, LayerArray


def sent(values: Tensor, device: torch.device) -> Tensor:
    """A plain `to` would first wait for all that the GPU has been given."""
    return values.to(device, non_blocking=values.is_cpu and device.type == "cuda")


class Arriving:
    """One layer's arrays, on their way from wherever they were made."""

    def __init__(self, number: int, arrays: Mapping[LayerArray, Tensor]) -> None:
        self.number = number
        self._arrays = {array: _fetched(values) for array, values in arrays.items()}
        self._sums = [_fetched(values.sum()) for values in arrays.values()]
        gpus = {values.device for values in arrays.values() if values.is_cuda}
        self._copies = [torch.cuda.current_stream(gpu).record_event() for gpu in gpus]

    @property
    def is_here(self) -> bool:
        return all(copy.query() for copy in self._copies)

    def wait(self) -> dict[LayerArray, Array] | None:
        """None if any value is not finite."""
        for copy in self._copies:
            copy.synchronize()
        if not all(total.isfinite() for total in self._sums):
            return None
        return {array: np.asarray(values.numpy(), np.float32) for array, values in self._arrays.items()}


def _fetched(values: Tensor) -> Tensor:
    """From CUDA it goes to pinned memory, and must not be read until the copy is done."""
    return values.to("cpu", non_blocking=values.is_cuda)
