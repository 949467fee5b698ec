"""Solving many graphs of one size at once, in NumPy or in torch."""

from types import ModuleType
from typing import Any

from attnlake.compute.spectral.spectra import LOW_MODES


def solve(library: ModuleType, attention: Any, hidden: Any, is_normalized: bool) -> tuple[Any, Any, Any]:
    """Return each graph's eigenvalues, modal energies and low normalized spectrum, as in `spectra.py`.

    `attention` is (graph, node, node) and `hidden` is (graph, node, feature), both in float64.

    >>> import numpy as np
    >>> found = solve(np, np.ones((1, 2, 2)), np.array([[[3.0], [1.0]]]), is_normalized=False)
    >>> [each.round(6).tolist() for each in found]
    [[[0.0, 2.0]], [[8.0, 2.0]], [[0.0, 1.0]]]
    """
    identity = library.eye(attention.shape[-1], dtype=attention.dtype, device=attention.device)
    weights = (attention + attention.mT) / 2
    edges = weights * (1 - identity)
    laplacian = identity * edges.sum(-1)[:, None] - edges
    degrees = weights.sum(-1)
    scale = library.where(degrees > 0, degrees, 1) ** -0.5
    normalized = laplacian * scale[:, None] * scale[:, :, None]
    values, basis = library.linalg.eigh(normalized if is_normalized else laplacian)
    energies = library.square(basis.mT @ hidden).sum(-1)
    low = library.linalg.eigvalsh(normalized)[:, :LOW_MODES]
    return values.clip(0, None), energies, low.clip(0, 2)
