"""Finding how much memory a device has, and telling the user what to do when it is full."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from attnlake.store.errors import AttnlakeError

WEIGHTS_SHARE = 0.8
"""The share of a device's memory that a model's weights may fill. Its passes need the rest."""

_FULL_GPU = re.compile("out of memory|ALLOC_FAILED|Invalid buffer size")
"""Torch has an error class only for CUDA's allocator. MPS, cuBLAS and the driver raise a RuntimeError."""
_FULL_CPU = re.compile(r"can(no|')t allocate memory|not enough memory|bad_alloc", re.IGNORECASE)
_OWN_CONTROL_GROUPS, _CONTROL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def total_memory(device: str) -> int:
    """Return the bytes that a device has. A plain `cuda` counts every GPU, since a model can be spread.

    It is not the free memory, so that a command chooses the same dtype whatever else is running.
    """
    kind, _, index = device.partition(":")
    if kind == "cuda":
        gpus = [int(index)] if index else range(torch.cuda.device_count())
        return sum(torch.cuda.get_device_properties(gpu).total_memory for gpu in gpus)
    if kind == "mps":
        return torch.mps.recommended_max_memory()
    if sys.platform == "win32":  # Windows has no `sysconf`, and its page file grows as needed.
        return sys.maxsize
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_control_group_limits()])


def is_full_memory(error: BaseException) -> bool:
    """Return whether a library raised this error because some device's memory is full."""
    if isinstance(error, AttnlakeError):
        return False
    return _is_full_cpu(error) or bool(_FULL_GPU.search(str(error)))


@contextmanager
def reporting_full_memory(name: str, dtype: str, device: str, has_prompts: bool = False) -> Iterator[None]:
    """Turn a full memory into an error that lists only the remedies which can help.

    `has_prompts` says that the user's prompts are being run, so that shorter ones would need less.
    """
    try:
        yield
    except Exception as error:
        if not is_full_memory(error):
            raise
        device = "cpu" if _is_full_cpu(error) else device
        problem = f"{name} in {dtype} does not fit in the free memory of {device}."
        remedies = ["Stop whatever else uses that memory"]
        if has_prompts:
            problem = f"{name} in {dtype} ran out of memory on {device}. Finished work is kept."
            remedies.append("use shorter prompts (--lengths, --forecast)")
        if dtype == "float32":
            remedies.append("pass a 16-bit --dtype (with a new --label, if the lake has this name)")
        raise AttnlakeError(
            f"{problem} {', '.join(remedies)}, or use a machine or a --device with more memory."
        ) from error


def _is_full_cpu(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_FULL_CPU.search(str(error)))


def _control_group_limits() -> list[int]:
    """Return the limits on memory that Linux sets for this process, as in a container or a Slurm job."""
    limits = []
    with suppress(OSError):
        for line in _OWN_CONTROL_GROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            group = Path(path.lstrip("/"))
            # Version 2 of control groups names no controller, and version 1 has a folder for each.
            file = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controllers)
            for folder in (group, *group.parents) if file else ():
                with suppress(OSError, ValueError):  # The file says "max" where there is no limit.
                    limits.append(int((_CONTROL_GROUPS / controllers / folder / str(file)).read_text()))
    return limits
