"""The two eigenproblems of a graph in torch, for a GPU."""

import torch

from attnlake.compute.spectral import graph, spectra
from attnlake.store.definitions.arrays import Array
from attnlake.store.errors import AttnlakeError


def eigensolve(
    weights: Array, signal: Array, device: str, laplacian: graph.Laplacian = graph.laplacian
) -> tuple[Array, Array, Array]:
    """The Laplacian's eigenvalues, the modal energies, and the low normalized spectrum."""
    if device.startswith("cuda") and int(device.partition(":")[2] or 0) >= torch.cuda.device_count():
        raise AttnlakeError(f"PyTorch finds no {device} device here. Pass --device cpu, or leave it out.")

    def load(array: Array) -> torch.Tensor:
        # In float64: no TF32 setting can reach it, and cuSOLVER's float32 solver can stop early.
        return torch.tensor(array, device=device).double()

    try:
        values, basis = torch.linalg.eigh(load(laplacian(weights)))
        low = (
            1 - torch.linalg.eigvalsh(load(graph.normalized_adjacency(weights))).flip(0)[: spectra.LOW_MODES]
        )
    except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
        return *spectra.dense_modal_spectrum(weights, signal, laplacian), spectra.low_spectrum(weights)
    energies = (basis.T @ load(signal)).square().sum(1)
    results = [result.float().cpu().numpy() for result in (values.clamp(min=0), energies, low.clamp(0, 2))]
    return results[0], results[1], results[2]
