"""The names of all files and folders in a lake."""

import functools
import os
import re
import secrets
import socket
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import Key, digest

FORMAT_VERSION = 3
MARKER = "lake.json"
HEAD = "lake.head"
DATABASE = "lake.duckdb"
HELD_DATABASE = "lake.duckdb.held-"
DATABASE_STAMP = "lake.duckdb.stamp"
REPORT = "report.html"
SHARED = "lake.shared"
CATALOG = "catalog"
CHECKPOINTS = "checkpoints"
TENSORS = "tensors"
TABLES = "tables"
DAMAGED = "damaged"
SCRATCH = ".scratch"
OWN_NAMES = {MARKER, HEAD, DATABASE, SHARED, CATALOG, CHECKPOINTS, TENSORS, TABLES, DAMAGED, SCRATCH}
"""The names in a lake's folder that no output of a command may overwrite."""

_FRESH = r"([0-9a-f]{8})-(\d+)-[0-9a-f]{12}"
_PLAIN = re.compile(r"[a-z0-9._/-]+")
_ITEM = re.compile(
    rf"(?:{TENSORS}/(?:[^/]+/){{3}}\d+-|{TABLES}/[^/]+/|\{SCRATCH}/|(?:{CATALOG}/)?\.){_FRESH}[^/]*"
)


def commit_file(number: int, suffix: str = "json") -> str:
    return f"{CATALOG}/{number:08d}.{suffix}"


def tensor_folder(key: Key) -> str:
    return f"{TENSORS}/{_slug(key.model)}/{_slug(key.family)}/{key.realization}/{key.n}-{_fresh()}.zarr"


def table_file(table: str) -> str:
    return f"{TABLES}/{_slug(table)}/{_fresh()}.parquet"


def scratch_file() -> str:
    return f"{SCRATCH}/{_fresh()}"


def temporary_beside(file: str) -> str:
    """Return a fresh name in the file's own folder, since BeeGFS before 7.4 links only within a folder."""
    return str(PurePosixPath(file).with_name(f".{_fresh()}"))


def checkpoint_folder(number: int) -> str:
    return f"{CHECKPOINTS}/{number:08d}-{_fresh()}"


def item_containing(file: str) -> str | None:
    """Return the tensor folder, table file or temporary file that a file belongs to, or None for others."""
    match = _ITEM.match(file)
    return match[0] if match else None


def require_own_paths(named: Iterable[str]) -> None:
    """Refuse any path from the catalog that attnlake cannot have written, since it may lead anywhere."""
    for path in named:
        if item_containing(path) != path or not _PLAIN.fullmatch(path) or ".." in path.split("/"):
            raise AttnlakeError(
                f"The lake's catalog names the path {path!r}, which attnlake cannot have written and will "
                "not touch. The catalog has been edited by hand. Ask for an unedited copy of the lake."
            )


def writer_is_dead(path: str) -> bool:
    """Return true only if the path was named by a process on this machine that has since ended."""
    host, pid = re.findall(_FRESH, path)[-1]
    if os.name != "posix" or host != _host():
        return False
    try:
        os.kill(int(pid), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _slug(name: str) -> str:
    """Return a readable, safe folder name. Two names may share one; the fresh names inside differ."""
    return re.sub(r"[^a-z0-9._-]+", "_", name.lower())[:60].strip(".") or "_"


def _fresh() -> str:
    """Return a name that was never used before, and that tells which machine and process chose it."""
    return f"{_host()}-{os.getpid()}-{secrets.token_hex(6)}"


@functools.cache
def _host() -> str:
    """Identify the space in which process ids are unique. Containers can share a host name."""
    boot, namespace = Path("/proc/sys/kernel/random/boot_id"), Path("/proc/self/ns/pid")
    details = (boot.read_text(), namespace.stat().st_ino) if boot.exists() and namespace.exists() else ()
    return digest(socket.gethostname(), *details)[:8]
