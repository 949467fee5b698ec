"""An fsspec filesystem through which DuckDB can read a lake's tables, and can do nothing else.

DuckDB opens a file several times in each query, and on a remote lake each time would cost requests. The files
never change and the catalog knows their sizes, so there a table's small files are fetched together and kept.
"""

import io
import threading
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from fsspec import AbstractFileSystem

from attnlake.store.definitions.records import TableFile
from attnlake.store.files.parts import check_files, checked_bytes
from attnlake.store.files.storage import Storage

_SMALL_FILE = 2**22


class TableFilesystem(AbstractFileSystem):  # type: ignore[misc]
    protocol = "attnlake"
    cachable = False

    def __init__(self, storage: Storage) -> None:
        super().__init__()
        self._storage = storage
        self._sizes: dict[str, int] = {}
        self._kept: dict[str, bytes] = {}

    def add(self, files: Collection[TableFile]) -> None:
        """Check the files, and serve them from now on."""
        small = [file for file in files if self._storage.filesystem and file.size <= _SMALL_FILE]
        check_files(self._storage, set(files) - set(small))
        fetched = zip(small, self._storage.read_many([file.path for file in small]), strict=True)
        self._kept |= {file.path: checked_bytes(file, data) for file, data in fetched}
        self._sizes |= {file.path: file.size for file in files}

    def url(self, path: str) -> str:
        return f"{self.protocol}://{path}"

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        name = self._strip_protocol(path)
        if name not in self._sizes:
            raise FileNotFoundError(path)
        return {"name": name, "size": self._sizes[name], "type": "file"}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)

    def _open(self, path: str, **_: Any) -> "_SharedFile":
        return _SharedFile(partial(self._read, path), self.info(path)["size"])

    def _read(self, path: str, start: int, end: int) -> bytes:
        if path in self._kept:
            return self._kept[path][start:end]
        if self._storage.filesystem:
            return bytes(self._storage.filesystem.cat_file(self._storage.url(path), start=start, end=end))
        with Path(self._storage.url(path)).open("rb") as file:
            file.seek(start)
            return file.read(end - start)


class _SharedFile(io.RawIOBase):
    """An open file with a position for each thread.

    DuckDB's threads each seek and then read in one open file. With one position, they would get each
    other's bytes.
    """

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read, self._size = read, size
        self._positions: dict[int, int] = {}

    def tell(self) -> int:
        return self._positions.get(threading.get_ident(), 0)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self.tell(), io.SEEK_END: self._size}[whence]
        self._positions[threading.get_ident()] = origin + offset
        return origin + offset

    def read(self, size: int = -1) -> bytes:
        start = self.tell()
        end = self.seek(self._size if size < 0 else min(start + size, self._size))
        return self._read(start, end) if end > start else b""
