"""Solving one graph on a CPU: the energy in each mode, and the normalized Laplacian's low spectrum."""

import numpy as np

from attnlake.compute.spectral import fourier, graph, lapack
from attnlake.compute.spectral.graph import Floats, Laplacian

LOW_MODES = 11

_HUB = 16
_LANCZOS_FROM = 360
_LANCZOS_STEPS = 400
_ACCURACY = 1e-5


def modal_spectrum(
    weights: Floats, signal: Floats, laplacian: Laplacian = graph.laplacian
) -> tuple[Floats, Floats]:
    """Return the Laplacian's eigenvalues, ascending, and the energy in each mode: E[m] = ‖u_mᵀ X‖².

    The eigenvectors are U = QZ, where Z is the tridiagonal problem's. Q is applied to Z or to X,
    whichever has fewer columns.

    >>> values, energies = modal_spectrum(np.ones((2, 2), np.float32), np.array([[3], [1]], np.float32))
    >>> values.round(5).tolist(), energies.round(4).tolist()
    ([0.0, 2.0], [8.0, 2.0])
    """
    # Early nodes can be hubs of a degree near n/2, whose rounding would mix the other, close modes.
    # LAPACK reduces the last node first, so the order is reversed; and a hub gets float64 after that.
    flipped = np.array(signal[::-1], np.float32, order="C")
    try:
        reduced = lapack.Tridiagonal(laplacian(weights[::-1, ::-1]))
        has_hub = reduced.diagonal.max() > _HUB
        values, vectors = lapack.tridiagonal_eigh(reduced.diagonal, reduced.off_diagonal, double=has_hub)
    except np.linalg.LinAlgError:
        return dense_modal_spectrum(weights, signal, laplacian)
    if not np.isfinite(values).all():
        return dense_modal_spectrum(weights, signal, laplacian)
    is_wide = signal.shape[1] > len(signal)
    coefficients = (
        reduced.from_reduced(vectors) @ flipped if is_wide else vectors @ reduced.to_reduced(flipped)
    )
    return values.clip(min=0), graph.row_energies(coefficients)


def dense_modal_spectrum(
    weights: Floats, signal: Floats, laplacian: Laplacian = graph.laplacian
) -> tuple[Floats, Floats]:
    """Return the eigenvalues and modal energies in float64, for graphs on which float32 does not converge."""
    values, basis = fourier.fourier_basis(weights, laplacian)
    return values.astype(np.float32), fourier.modal_energy(basis, signal).astype(np.float32)


def low_spectrum(weights: Floats) -> Floats:
    """Return the smallest eigenvalues of the normalized Laplacian, ascending, with their multiplicities.

    >>> low_spectrum(np.ones((3, 3), np.float32) - np.eye(3, dtype=np.float32)).round(5).tolist()
    [0.0, 1.5, 1.5]
    """
    top = _lanczos(graph.normalized_adjacency(weights), LOW_MODES) if len(weights) >= _LANCZOS_FROM else None
    if top is None:
        reduced = lapack.Tridiagonal(graph.normalized_adjacency(weights))
        top = lapack.tridiagonal_eigenvalues(reduced.diagonal, reduced.off_diagonal)
    return np.clip(1 - top[::-1][:LOW_MODES], 0, 2).astype(np.float32)


def _lanczos(matrix: Floats, count: int) -> Floats | None:
    """Return the largest eigenvalues, ascending, or None if some may be missing. Overwrite `matrix`."""
    steps = min(_LANCZOS_STEPS, len(matrix) // 2)
    basis = np.empty((steps + 1, len(matrix)), np.float32)
    diagonal, off_diagonal = np.empty((2, steps), np.float32)
    start = np.random.default_rng(0).standard_normal(len(matrix), np.float32)
    basis[0] = start / np.linalg.norm(start)
    for size in range(1, steps + 1):
        known, vector = basis[:size], matrix @ basis[size - 1]
        overlaps = known @ vector
        vector -= overlaps @ known
        vector -= (known @ vector) @ known  # Once is not enough in float32.
        norm = np.sqrt(vector @ vector)
        diagonal[size - 1], off_diagonal[size - 1] = overlaps[-1], norm
        if norm < _ACCURACY:
            return None
        basis[size] = vector / norm
        if size >= 3 * count and size % 8 == 0:
            values, vectors = lapack.tridiagonal_eigh(diagonal[:size], off_diagonal[: size - 1])
            if (norm * np.abs(vectors[-count:, -1])).max() < _ACCURACY:
                found = vectors[-count + 1 :] @ known
                return values[-count:] if _nothing_missed(matrix, found, values[-count] + _ACCURACY) else None
    return None


def _nothing_missed(matrix: Floats, found: Floats, bound: float) -> bool:
    """Return whether S has no more eigenvalues above the bound than V, the vectors found, has rows.

    Lanczos sees a repeated eigenvalue only once. None was missed if bound·I − S + 2VᵀV is positive definite.
    """
    np.subtract((2 * found.T) @ found, matrix, out=matrix)
    matrix.flat[:: len(matrix) + 1] += bound
    return lapack.is_positive_definite(matrix)
