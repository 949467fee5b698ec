"""The textbook graph Fourier transform, in float64: a basis, the energy in each mode, and filtering."""

import numpy as np

from attnlake.compute.spectral import graph
from attnlake.compute.spectral.graph import Doubles, Floats, Laplacian


def fourier_basis(weights: Floats, laplacian: Laplacian = graph.laplacian) -> tuple[Doubles, Doubles]:
    """Return the Laplacian's eigenvalues, ascending, and its orthonormal eigenvectors as (node, mode).

    >>> values, basis = fourier_basis(np.ones((2, 2)))
    >>> values.round(6).tolist(), np.square(basis[:, 0]).round(6).tolist()
    ([0.0, 2.0], [0.5, 0.5])
    """
    values, basis = np.linalg.eigh(laplacian(weights).astype(np.float64))
    return values.clip(min=0), basis


def modal_energy(basis: Doubles, signal: Floats) -> Doubles:
    """Return the energy in each mode: E[m] = ‖u_mᵀ X‖². `signal` is (node, feature).

    >>> modal_energy(np.eye(2), np.array([[3.0], [4.0]])).tolist()
    [9.0, 16.0]
    """
    return np.asarray(np.square(basis.T @ signal).sum(axis=1))


def band_pass(basis: Doubles, signal: Floats, modes: slice) -> Doubles:
    """Return the part of the signal that lies in some modes, counted from 0: U_b U_bᵀ X.

    >>> band_pass(fourier_basis(np.ones((2, 2)))[1], np.array([[3.0], [1.0]]), slice(1)).round(6).tolist()
    [[2.0], [2.0]]
    """
    band = basis[:, modes]
    return np.asarray(band @ (band.T @ signal))
