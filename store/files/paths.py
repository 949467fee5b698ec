"""Every path in a lake."""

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
OWN_NAMES = {
    MARKER,
    HEAD,
    DATABASE,
    SHARED,
    CATALOG,
    CHECKPOINTS,
    TENSORS,
    TABLES,
    DAMAGED,
    SCRATCH,
}
"""What only the lake may write."""

_FRESH = r"([0-9a-f]{8})-(\d+)-[0-9a-f]{12}"
_PLAIN = re.compile(r"[a-z0-9._/-]+")
_UNIT = re.compile(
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


def draft_beside(file: str) -> str:
    """In the same folder, since BeeGFS before 7.4 links only within one."""
    return str(PurePosixPath(file).with_name(f".{_fresh()}"))


def checkpoint_folder(number: int) -> str:
    return f"{CHECKPOINTS}/{number:08d}-{_fresh()}"


def unit_of(file: str) -> str | None:
    """The tensor folder, table file or scratch file that a file is part of; None if it is not ours."""
    match = _UNIT.match(file)
    return match[0] if match else None


def require_units(named: Iterable[str]) -> None:
    """Refuse any path from the catalog that attnlake cannot have written, since it may lead anywhere."""
    for path in named:
        if unit_of(path) != path or not _PLAIN.fullmatch(path) or ".." in path.split("/"):
            raise AttnlakeError(
                f"The lake's catalog names the path {path!r}, which is none of a lake's own. It has been "
                "edited by hand, so attnlake will not touch it. Ask for a sound copy."
            )


def writer_is_dead(unit: str) -> bool:
    """True only if a process of this very machine named the path, and no longer runs."""
    host, pid = re.findall(_FRESH, unit)[-1]
    if os.name != "posix" or host != _host():
        return False
    try:
        os.kill(int(pid), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _slug(name: str) -> str:
    """A readable, harmless folder name. Two names may share one: the fresh name inside keeps them apart."""
    return re.sub(r"[^a-z0-9._-]+", "_", name.lower())[:60].strip(".") or "_"


def _fresh() -> str:
    return f"{_host()}-{os.getpid()}-{secrets.token_hex(6)}"


@functools.cache
def _host() -> str:
    """Names the space in which a process id means something: containers can share a host name."""
    boot, namespace = Path("/proc/sys/kernel/random/boot_id"), Path("/proc/self/ns/pid")
    details = (boot.read_text(), namespace.stat().st_ino) if boot.exists() and namespace.exists() else ()
    return digest(socket.gethostname(), *details)[:8]
