"""Solving a stack of graphs on a GPU."""

import re
import threading
from collections.abc import Sequence

import numpy as np
import torch

from attnlake.compute.spectral import stacks
from attnlake.store.definitions.arrays import Array
from attnlake.store.errors import AttnlakeError

_FULL_MEMORY = re.compile("out of memory|ALLOC_FAILED")
"""The driver and cuSOLVER report a full GPU as a plain RuntimeError, unlike torch's own allocator."""
_one_stack_at_a_time = threading.Lock()
"""One stack fills the GPU. Meanwhile the other threads read, and run analyses that need no eigensolve."""


def solve(
    attention: Sequence[Array], hidden: Sequence[Array], is_normalized: bool, device: str
) -> list[Array]:
    """Return each graph's eigenvalues, modal energies and low normalized spectrum, solved on `device`."""
    if device.startswith("cuda") and int(device.partition(":")[2] or 0) >= torch.cuda.device_count():
        raise AttnlakeError(f"PyTorch finds no {device} device here. Pass --device cpu, or leave it out.")
    with _one_stack_at_a_time:
        stacked = [torch.from_numpy(np.stack(arrays)) for arrays in (attention, hidden)]
        try:
            # In float64: no TF32 setting can reach it, and cuSOLVER's float32 solver can stop early.
            on_device = [each.to(device).double() for each in stacked]
            found = stacks.solve(torch, on_device[0], on_device[1], is_normalized)
            return [each.cpu().numpy() for each in found]
        except torch.linalg.LinAlgError as error:  # type: ignore[attr-defined]
            raise np.linalg.LinAlgError from error
        except RuntimeError as error:
            if not _FULL_MEMORY.search(str(error)):
                raise
            raise AttnlakeError(
                f"{device} ran out of memory. Finished work is kept: free the GPU, or pass --device cpu."
            ) from error
