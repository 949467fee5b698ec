"""Summaries of the hidden states that use no graph."""

import numpy as np
from scipy.fft import dct

from attnlake.compute.spectral.graph import Doubles, Floats, effective_support, row_energies


def positional_energies(signal: Floats) -> Floats:
    """Return the energy at each frequency of the orthonormal DCT-II along nodes.

    >>> positional_energies(np.ones((4, 1))).round(6).tolist()
    [4.0, 0.0, 0.0, 0.0]
    """
    return row_energies(dct(signal, type=2, norm="ortho", axis=0))


def singular_energy_shares(signal: Floats) -> Doubles:
    """Return each singular value's share of ‖X‖²_F, descending. X is not centred.

    >>> singular_energy_shares(np.diag([1.0, 3.0])).round(6).tolist()
    [0.9, 0.1]
    """
    x = signal.astype(np.float64)
    squares = np.linalg.eigvalsh(x @ x.T if len(x) < x.shape[1] else x.T @ x)[::-1].clip(min=0)
    return np.asarray(squares / (squares.sum() or 1))


def effective_rank(energy_shares: Doubles) -> float | None:
    """Return the exponential of the entropy of s / Σs, from the singular values' shares of the energy.

    >>> round(effective_rank(np.array([0.5, 0.5, 0.0])), 6)
    2.0
    """
    return effective_support(np.sqrt(energy_shares))


def mean_share(signal: Floats) -> float | None:
    """Return the share of ‖X‖²_F that is in the mean over nodes, or None if there is no energy.

    >>> mean_share(np.array([[3.0], [1.0]]))
    0.8
    """
    total = np.square(signal, dtype=np.float64).sum()
    in_mean = len(signal) * np.square(signal.mean(axis=0, dtype=np.float64)).sum()
    return float(in_mean / total) if total else None
