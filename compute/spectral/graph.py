"""Attention as a graph, and the summaries of a signal's energy over modes."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Laplacian = Callable[[Floats], Floats]

_TIED = 1e-6


def symmetrize(attention: Floats) -> Floats:
    """Return the edge weights W = (A + Aᵀ)/2, with self-loops kept."""
    weights = attention + attention.T
    weights *= 0.5
    return weights


def laplacian(weights: Floats) -> Floats:
    """Return the combinatorial Laplacian L = D − W.

    >>> laplacian(np.array([[3.0, 1.0], [1.0, 0.0]]))
    array([[ 1., -1.],
           [-1.,  1.]])
    """
    matrix = np.negative(weights, order="C")
    np.fill_diagonal(matrix, 0)  # A heavy self-loop would cancel, and take the small weights' digits with it.
    np.fill_diagonal(matrix, -matrix.sum(axis=1))
    return matrix


def normalized_adjacency(weights: Floats) -> Floats:
    """Return S = D^(−1/2) W D^(−1/2), so that the normalized Laplacian is I − S.

    A node with no weight at all counts as a self-loop: a component of its own.
    """
    degrees = weights.sum(axis=1)
    scale = 1 / np.sqrt(np.where(degrees > 0, degrees, 1))
    matrix: Floats = np.multiply(weights, scale, order="C")
    matrix *= scale[:, None]
    isolated = np.flatnonzero(degrees <= 0)
    matrix[isolated, isolated] = 1
    return matrix


def normalized_laplacian(weights: Floats) -> Floats:
    return np.eye(len(weights), dtype=weights.dtype) - normalized_adjacency(weights)


def hub(attention: Floats) -> tuple[float, int]:
    """Return the largest mean weight that one node gets from the rows i > ⌊n/2⌋, and that node, from 1.

    >>> hub(np.array([[1.0, 0.0], [0.25, 0.75]]))
    (0.75, 2)
    """
    received = attention[len(attention) // 2 :].mean(axis=0, dtype=np.float64)
    return float(received.max()), int(received.argmax()) + 1


def upper_half(n: int) -> Doubles:
    """Return how much each of n modes counts as a high frequency. The middle one of an odd n counts half.

    >>> upper_half(4).tolist(), upper_half(3).tolist()
    ([0.0, 0.0, 1.0, 1.0], [0.0, 0.5, 1.0])
    """
    return np.clip(np.arange(1, n + 1) - n / 2, 0, 1)


def high_frequency_ratio(energies: Floats) -> float | None:
    """Return the share of the energy in the upper half of the modes, or None if there is no energy.

    >>> high_frequency_ratio(np.array([5.0, 2.0, 1.0]))
    0.25
    """
    total = energies.sum(dtype=np.float64)
    return float(upper_half(len(energies)) @ energies / total) if total else None


def spectral_entropy(energies: Floats | Doubles) -> float | None:
    """Return −Σ p ln p over the modes' shares p of the energy, or None if there is no energy.

    >>> spectral_entropy(np.array([2.0, 2.0, 0.0])) == float(np.log(2))
    True
    """
    total = energies.sum(dtype=np.float64)
    return float(entr(energies.astype(np.float64) / total).sum()) if total else None


def effective_support(energies: Floats | Doubles) -> float | None:
    """Return the exponential of the spectral entropy, which is about how many modes carry the energy."""
    entropy = spectral_entropy(energies)
    return None if entropy is None else float(np.exp(entropy))


def row_energies(coefficients: Floats) -> Floats:
    return np.asarray(np.einsum("mf,mf->m", coefficients, coefficients))


def ambiguity_from_ties(eigenvalues: Floats, energies: Floats) -> tuple[float, float]:
    """Return how far the choice of eigenvectors can move the high-frequency ratio and the entropy.

    Modes whose eigenvalues float32 cannot tell apart may divide their energy in any way.

    >>> np.round(ambiguity_from_ties(np.array([0, 0.5, 0.5, 2]), np.array([2, 1, 0, 1])), 3).tolist()
    [0.25, 0.173]
    """
    is_apart = np.diff(eigenvalues, prepend=-1) > _TIED * min(eigenvalues[-1], 2)
    tie_of, firsts = np.cumsum(is_apart) - 1, np.flatnonzero(is_apart)
    shares = np.bincount(tie_of, energies) / (energies.sum(dtype=np.float64) or 1)
    counted = upper_half(len(energies))
    of_ratio = float(shares @ (np.maximum.reduceat(counted, firsts) - counted[firsts]))
    of_entropy = float(shares @ np.log(np.bincount(tie_of)))
    return of_ratio, of_entropy


def lookback(attention: Floats, width: int) -> Floats:
    """Return the mean weight that the `width` rows after a boundary give to all the nodes before it.

    There is one for each boundary that has `width` nodes on both sides.

    >>> lookback(np.array([[1, 0, 0], [0.5, 0.5, 0], [0.25, 0, 0.75]]), 1)
    array([0.5 , 0.25])
    """
    boundaries = np.arange(width, len(attention) - width + 1)
    before = np.cumsum(attention, axis=1, dtype=np.float64)
    return np.array([before[node : node + width, node - 1].mean() for node in boundaries])
