"""One stand-in GPU: the memory that it has given out, and the copies that it has not finished."""

import threading
import weakref

import torch

_MARK = "stand_in_gpu"


class Gpu:
    def __init__(self, name, memory):
        self.device, self.memory = torch.device(name), memory
        self.used = 0
        self.allocations = 0
        """How many tensors have been made on it. A test can tell from this that the GPU did any work."""
        self._unfinished_copies = []
        self._counting = threading.RLock()

    def take(self, tensor):
        """Put a tensor on this GPU. The mark is on its storage, so its views and parameters have it too."""
        storage = tensor.untyped_storage()
        if self.device.type == "mps" and tensor.dtype in (torch.float64, torch.complex128):
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype: MPS doesn't support float64.")
        if self.used + storage.nbytes() > self.memory:
            if self.device.type == "mps":
                raise RuntimeError("MPS backend out of memory.")
            raise torch.OutOfMemoryError("CUDA out of memory.")
        setattr(storage, _MARK, self)
        self.allocations += 1
        self._count(storage.nbytes())
        weakref.finalize(storage, self._count, -storage.nbytes())

    def delay_copy(self, copy):
        """Make a copy to the CPU hold wrong values until the GPU has been waited for."""
        self._unfinished_copies.append((copy, copy.clone()))
        copy.fill_(torch.nan if copy.is_floating_point() else 1)

    # With these three methods, a GPU serves as its own stream, and as that stream's events.

    def record_event(self):
        return self

    def query(self):
        return not self._unfinished_copies

    def synchronize(self):
        while self._unfinished_copies:
            copy, values = self._unfinished_copies.pop()
            copy.copy_(values)

    def _count(self, change):
        with self._counting:
            self.used += change


def gpu_of(tensor):
    """Return the stand-in GPU that a tensor is on, or None."""
    return getattr(tensor.untyped_storage(), _MARK, None) if tensor.layout == torch.strided else None
