"""Running a command in a process whose memory is capped, so that a test can fail without harming others."""

import re
import sys
import tempfile
from contextlib import redirect_stderr
from pathlib import Path

import pytest

import lakes

_SPARE_BYTES = 1500 * 10**6


def run(*arguments):
    """Return the command's exit status and what it wrote to standard error."""
    if sys.platform != "linux":
        pytest.skip("Only Linux can cap a process's memory.")
    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as errors:
        process = lakes.start(_run_capped, errors.name, *arguments)
        status = lakes.finish(process)
        process.kill()
        return status, errors.read()


def _run_capped(errors, *arguments):
    import resource

    in_use = 1024 * int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    resource.setrlimit(resource.RLIMIT_DATA, (in_use + _SPARE_BYTES, in_use + _SPARE_BYTES))
    with Path(errors).open("w", encoding="utf-8") as file, redirect_stderr(file):
        lakes.command(*arguments)
