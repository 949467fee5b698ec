"""The part of a signal that lies in a band of modes, and parts of the same size from other bases."""

import numpy as np
from scipy.fft import dct

from attnlake.compute.spectral.fourier import band_pass
from attnlake.compute.spectral.graph import Array, Doubles


def band_modes(low: float, high: float, n: int) -> slice:
    """The modes m with max(1, round(low·n)) < m ≤ round(high·n), counted from 0. The mean is in no band.

    >>> band_modes(0, 0.25, 80), band_modes(0.5, 1, 5)
    (slice(1, 20, None), slice(2, 5, None))
    """
    return slice(max(1, round(low * n)), round(high * n))


def permuted(basis: Doubles) -> Doubles:
    """The same modes on shuffled nodes."""
    return basis[np.random.default_rng(0).permutation(len(basis))]


def positional(basis: Doubles) -> Doubles:
    """The orthonormal DCT-II along the nodes, as (node, mode)."""
    return np.asarray(dct(np.eye(len(basis)), type=2, norm="ortho", axis=0).T)


def band_of_size(basis: Doubles, signal: Array, modes: slice, size: float) -> Doubles:
    """The signal's part in those modes, scaled to that Frobenius norm, unless there is none to scale.

    >>> band_of_size(np.eye(2), np.array([[3.0], [4.0]]), slice(1, 2), 1.0).tolist()
    [[0.0], [1.0]]
    """
    part = band_pass(basis, signal, modes)
    return np.asarray(part * size / (np.linalg.norm(part) or 1))
