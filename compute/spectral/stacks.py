"""Solving many graphs of one size at once."""

import numpy as np

from attnlake.compute.spectral.graph import Doubles
from attnlake.compute.spectral.spectra import LOW_MODES


def solve(attention: Doubles, hidden: Doubles, is_normalized: bool) -> tuple[Doubles, Doubles, Doubles]:
    """Return each graph's eigenvalues, modal energies and low normalized spectrum, as in `spectra.py`.

    `attention` is (graph, node, node) and `hidden` is (graph, node, feature).

    >>> found = solve(np.ones((1, 2, 2)), np.array([[[3.0], [1.0]]]), is_normalized=False)
    >>> [each.round(6).tolist() for each in found]
    [[[0.0, 2.0]], [[8.0, 2.0]], [[0.0, 1.0]]]
    """
    identity = np.eye(attention.shape[-1])
    weights = (attention + attention.mT) / 2
    edges = weights * (1 - identity)
    laplacian = identity * edges.sum(-1)[:, None] - edges
    degrees = weights.sum(-1)
    scale = np.where(degrees > 0, degrees, 1) ** -0.5
    normalized = laplacian * scale[:, None] * scale[:, :, None]
    values, basis = np.linalg.eigh(normalized if is_normalized else laplacian)
    energies = np.square(basis.mT @ hidden).sum(-1)
    low = np.linalg.eigvalsh(normalized)[:, :LOW_MODES]
    return values.clip(0, None), energies, low.clip(0, 2)
