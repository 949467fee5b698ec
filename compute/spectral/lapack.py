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

from attnlake.compute.spectral.graph import Array

_BLOCK = 64
_ARGUMENT = re.compile(rb"(char|int|\w+cython_lapack_[sd]) \*")

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def tridiagonalize(matrix: Array, signal: Array | None = None) -> tuple[Array, Array]:
    """The diagonal and off-diagonal of T = QᵀMQ. Destroys `matrix`, and turns `signal` into QᵀX."""
    if not (_routine("ssytrd") and _routine("sormtr")):
        reduced, reflectors = scipy.linalg.hessenberg(matrix.astype(np.float64), calc_q=True)
        if signal is not None:
            signal[:] = reflectors.T @ signal
        return np.diag(reduced).astype(np.float32), np.diag(reduced, -1).astype(np.float32)
    n = len(matrix)
    diagonal, off_diagonal, tau = np.empty((3, n), np.float32)
    width = n if signal is None else max(n, signal.shape[1])
    work = np.empty(_BLOCK * (width + _BLOCK + 1), np.float32)
    _call("ssytrd", "U", n, matrix, n, diagonal, off_diagonal, tau, work, len(work))
    if signal is not None:
        # LAPACK reads a C-ordered X as Xᵀ, and XᵀQ is (QᵀX)ᵀ.
        features = signal.shape[1]
        _call("sormtr", "R", "U", "N", features, n, matrix, n, tau, signal, features, work, len(work))
    return diagonal, off_diagonal[:-1]


def tridiagonal_eigh(diagonal: Array, off_diagonal: Array, double: bool = False) -> tuple[Array, Array]:
    """Ascending eigenvalues, and the eigenvectors as rows; found in float64 if `double`."""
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
    return values.astype(np.float32, copy=False), vectors.astype(np.float32, copy=False)


def is_positive_definite(matrix: Array) -> bool:
    """Destroys `matrix`."""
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
    """None unless it is exported, and takes only characters, reals and 32-bit integers."""
    capsule = getattr(cython_lapack, "__pyx_capi__", {}).get(name)
    if capsule is None:
        return None
    signature = _capsule_name(capsule)
    arguments = signature.removeprefix(b"void (").removesuffix(b")").split(b", ")
    if not all(map(_ARGUMENT.fullmatch, arguments)):
        return None
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arguments))(_capsule_pointer(capsule, signature))
