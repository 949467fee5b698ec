"""The versions of the software, which captures and the history record."""

import functools
import platform
from importlib.metadata import PackageNotFoundError, version

_LIBRARIES = "torch transformers tokenizers numpy scipy scikit-learn polars duckdb zarr".split()


@functools.cache
def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
    try:
        return {"attnlake": version("attnlake")} | versions
    except PackageNotFoundError:
        return {"attnlake": "not installed"} | versions
