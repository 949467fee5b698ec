"""Returning to the system the memory of the large arrays that a job has freed."""

import ctypes
import platform


def release_freed_memory() -> None:
    """Return freed memory to the system. What glibc keeps fragments, and grows with each long prompt."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
