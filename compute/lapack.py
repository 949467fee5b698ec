"""The LAPACK routines of the hot path, called in place and without the GIL.

`scipy.linalg.lapack` has no `sormtr`, copies its arguments, and does not promise to release the GIL.
The same routines are exported as C pointers for Cython, and ctypes releases it around each call, so
that one thread for each core can share a process and its tensors.
"""

import ctypes
import functools
from typing import Any

import numpy as np
from scipy.linalg import cython_lapack

from attnlake.store.tensors import Array

_BLOCK = 64


def tridiagonalize(matrix: Array, signal: Array | None = None) -> tuple[Array, Array]:
    """The diagonal and off-diagonal of T = QᵀMQ. Destroys `matrix`, and turns `signal` into QᵀX."""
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
    n, dtype = len(diagonal), np.float64 if double else np.float32
    values, spare, vectors = (
        diagonal.astype(dtype),
        np.append(off_diagonal, 0).astype(dtype),
        np.empty((n, n), dtype),
    )
    work, integers = np.empty(1 + 4 * n + n * n, dtype), np.empty(3 + 5 * n, np.int32)
    _call(
        "dstedc" if double else "sstedc",
        "I",
        n,
        values,
        spare,
        vectors,
        n,
        work,
        len(work),
        integers,
        len(integers),
    )
    return values.astype(np.float32, copy=False), vectors.astype(np.float32, copy=False)


def is_positive_definite(matrix: Array) -> bool:
    """Destroys `matrix`."""
    try:
        _call("spotrf", "L", len(matrix), matrix, len(matrix))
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
    _routine(name, len(pointers) + 1)(*pointers, ctypes.byref(info))
    if info.value:
        raise np.linalg.LinAlgError(f"{name} failed with info = {info.value}")


@functools.cache
def _routine(name: str, arguments: int) -> Any:
    capsule = cython_lapack.__pyx_capi__[name]
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(get_pointer(capsule, get_name(capsule)))
