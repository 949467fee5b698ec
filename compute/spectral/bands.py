"""The part of a signal that lies in a band of modes, and the bases that serve as controls for it."""

import numpy as np
from scipy.fft import dct

from attnlake.compute.spectral.fourier import band_pass
from attnlake.compute.spectral.graph import Doubles, Floats


def band_modes(low: float, high: float, n: int) -> slice:
    """Return the modes m with max(1, round(low·n)) < m ≤ round(high·n), as a slice. No band has the mean.

    >>> band_modes(0, 0.25, 80), band_modes(0.5, 1, 5)
    (slice(1, 20, None), slice(2, 5, None))
    """
    return slice(max(1, round(low * n)), round(high * n))


def permuted(basis: Doubles) -> Doubles:
    """Return the same modes on shuffled nodes."""
    return basis[np.random.default_rng(0).permutation(len(basis))]


def positional(basis: Doubles) -> Doubles:
    """Return the orthonormal DCT-II basis of the same size, as (node, mode)."""
    return np.asarray(dct(np.eye(len(basis)), type=2, norm="ortho", axis=0).T)


def band_of_size(basis: Doubles, signal: Floats, modes: slice, size: float) -> Doubles:
    """Return the signal's part in the modes, scaled to a Frobenius norm of `size`. Zero stays zero.

    >>> band_of_size(np.eye(2), np.array([[3.0], [4.0]]), slice(1, 2), 1.0).tolist()
    [[0.0], [1.0]]
    """
    part = band_pass(basis, signal, modes)
    return np.asarray(part * size / (np.linalg.norm(part) or 1))
