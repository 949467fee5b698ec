"""The LAPACK routines of the hot path, called in place and without the GIL.

`scipy.linalg.lapack` has no `sormtr`, copies its arguments, and does not promise to release the GIL.
The same routines are exported as C pointers for Cython, and ctypes releases it around each call, so
that one thread for each core can share a process and its tensors. Where SciPy does not export one
as expected, its public functions do the same work more slowly.
"""

import ctypes
import functools
import re
from typing import Any

import numpy as np
import scipy.linalg
from scipy.linalg import cython_lapack

from attnlake.compute.spectral.graph import Floats

_BLOCK = 64
_ARGUMENT = re.compile(rb"(char|int|\w+cython_lapack_[sd]) \*")

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Tridiagonal:
    """The tridiagonal form T = QᵀMQ of a symmetric M. M is overwritten with the reflectors of Q."""

    def __init__(self, matrix: Floats) -> None:
        n = len(matrix)
        self._tau: Floats | None = None  # While it is None, `_q` is Q itself and not its reflectors.
        if _routine("ssytrd") and _routine("sormtr"):
            self.diagonal, off_diagonal, tau = np.empty((3, n), np.float32)
            self._q, self._tau = matrix, tau
            work = np.empty(_BLOCK * n, np.float32)
            _call("ssytrd", "U", n, matrix, n, self.diagonal, off_diagonal, tau, work, len(work))
            self.off_diagonal = off_diagonal[:-1]
        else:
            reduced, self._q = scipy.linalg.hessenberg(matrix.astype(np.float64), calc_q=True)
            self.diagonal, self.off_diagonal = (np.diag(reduced, k).astype(np.float32) for k in (0, -1))

    def to_reduced(self, signal: Floats) -> Floats:
        """Return QᵀX, for X as (node, feature). X is overwritten."""
        # LAPACK reads a C-ordered X as Xᵀ, and XᵀQ is (QᵀX)ᵀ.
        return self._multiply("R", signal)

    def from_reduced(self, vectors: Floats) -> Floats:
        """Return Qz for each row z. The rows are overwritten."""
        return self._multiply("L", vectors)

    def _multiply(self, side: str, other: Floats) -> Floats:
        if self._tau is None:
            return (self._q.T @ other if side == "R" else other @ self._q.T).astype(np.float32)
        columns, rows = other.shape
        work = np.empty(_BLOCK * (max(rows, columns) + _BLOCK + 1), np.float32)
        reflectors = self._q, len(self._q), self._tau
        _call("sormtr", side, "U", "N", rows, columns, *reflectors, other, rows, work, len(work))
        return other


def tridiagonal_eigenvalues(diagonal: Floats, off_diagonal: Floats) -> Floats:
    """Return the eigenvalues, ascending. They are computed in float64."""
    values, spare = diagonal.astype(np.float64), np.append(off_diagonal, 0).astype(np.float64)
    if not _routine("dsterf"):
        return np.asarray(scipy.linalg.eigvalsh_tridiagonal(values, spare[:-1]), np.float32)
    _call("dsterf", len(values), values, spare)
    return values.astype(np.float32)


def tridiagonal_eigh(diagonal: Floats, off_diagonal: Floats, double: bool = False) -> tuple[Floats, Floats]:
    """Return the eigenvalues, ascending, and the eigenvectors as rows. `double` computes in float64."""
    name, dtype = ("dstedc", np.float64) if double else ("sstedc", np.float32)
    if _routine(name):
        n = len(diagonal)
        values, spare = diagonal.astype(dtype), np.append(off_diagonal, 0).astype(dtype)
        vectors = np.empty((n, n), dtype)
        work, integers = np.empty(1 + 4 * n + n * n, dtype), np.empty(3 + 5 * n, np.int32)
        _call(name, "I", n, values, spare, vectors, n, work, len(work), integers, len(integers))
        del work  # As large as the vectors, which may be copied next.
    else:
        values, columns = scipy.linalg.eigh_tridiagonal(diagonal.astype(dtype), off_diagonal.astype(dtype))
        vectors = columns.T
    return values.astype(np.float32, copy=False), np.ascontiguousarray(vectors, np.float32)


def is_positive_definite(matrix: Floats) -> bool:
    """Return whether the matrix has a Cholesky factor. The matrix is overwritten."""
    try:
        if _routine("spotrf"):
            _call("spotrf", "L", len(matrix), matrix, len(matrix))
        else:
            scipy.linalg.cholesky(matrix, overwrite_a=True, check_finite=False)
    except np.linalg.LinAlgError:
        return False
    return True


def _call(name: str, *arguments: str | int | np.ndarray[Any, Any]) -> None:
    pointers: list[Any] = []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            if not argument.flags.carray or argument.dtype not in (
                np.float64 if name[0] == "d" else np.float32,
                np.int32,
            ):
                raise TypeError(f"{name} needs writable, contiguous arrays of its own precision.")
            pointers.append(ctypes.c_void_p(argument.ctypes.data))
        else:
            pointers.append(
                argument.encode() if isinstance(argument, str) else ctypes.byref(ctypes.c_int(argument))
            )
    info = ctypes.c_int()
    _routine(name)(*pointers, ctypes.byref(info))
    if info.value:
        raise np.linalg.LinAlgError(f"{name} failed with info = {info.value}")


@functools.cache
def _routine(name: str) -> Any:
    """Return a LAPACK routine, or None unless SciPy exports it with 32-bit integers and plain arguments."""
    capsule = getattr(cython_lapack, "__pyx_capi__", {}).get(name)
    if capsule is None:
        return None
    signature = _capsule_name(capsule)
    arguments = signature.removeprefix(b"void (").removesuffix(b")").split(b", ")
    if not all(map(_ARGUMENT.fullmatch, arguments)):
        return None
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arguments))(_capsule_pointer(capsule, signature))
