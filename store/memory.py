"""These calls tune what glibc's allocator does with the large arrays that a job frees."""

import ctypes
import functools
import platform


@functools.cache
def keep_freed_memory() -> None:
    """Make glibc reuse freed arrays. By default it returns them, and each layer faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
        ctypes.CDLL(None).mallopt(trim_threshold, 2**27)


def release_freed_memory() -> None:
    """Return freed memory to the system. What glibc keeps fragments, and grows with each long prompt."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
