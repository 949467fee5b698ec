"""Solving one graph's Fourier basis on a GPU."""

import re
import threading

import numpy as np
import torch

from attnlake.compute.spectral.graph import Floats
from attnlake.store.errors import AttnlakeError

_FULL_MEMORY = re.compile("out of memory|ALLOC_FAILED")
"""The driver and cuSOLVER report a full GPU as a plain RuntimeError, unlike torch's own allocator."""
_one_graph_at_a_time = threading.Lock()
"""cuSOLVER gains little from stacks or streams. While one thread waits for it, the others use the CPU."""


def require_device(device: str) -> None:
    if int(device.partition(":")[2] or 0) >= torch.cuda.device_count():
        raise AttnlakeError(f"PyTorch finds no {device} device here. Pass --device cpu, or leave it out.")


def modal_spectrum(laplacian: Floats, signal: Floats, device: str) -> tuple[Floats, Floats]:
    """Return the Laplacian's eigenvalues, ascending, and the signal's energy in each mode."""
    with _one_graph_at_a_time:
        try:
            # In float64: no TF32 setting can reach it, and cuSOLVER's float32 solver can stop early.
            values, basis = torch.linalg.eigh(torch.from_numpy(laplacian).to(device).double())
            energies = (basis.T @ torch.from_numpy(signal).to(device).double()).square().sum(-1)
            return values.clip(min=0).float().cpu().numpy(), energies.float().cpu().numpy()
        except torch.linalg.LinAlgError as error:  # type: ignore[attr-defined]
            raise np.linalg.LinAlgError from error
        except RuntimeError as error:
            if not _FULL_MEMORY.search(str(error)):
                raise
            raise AttnlakeError(
                f"{device} ran out of memory. Finished work is kept: free the GPU, or pass --device cpu."
            ) from error
