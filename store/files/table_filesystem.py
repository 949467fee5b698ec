"""An fsspec filesystem through which DuckDB can read a lake's tables, and can do nothing else.

DuckDB opens a file several times in each query, and on a remote lake each time would cost requests. The files
never change and the catalog knows their sizes, so there a table's small files are fetched together and kept.
"""

import io
from collections.abc import Collection
from datetime import UTC, datetime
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

    def _open(self, path: str, **_: Any) -> Any:
        self.info(path)  # This refuses every file that is not a table's.
        if self._storage.folder:
            return Path(self._storage.url(path)).open("rb")
        if path in self._kept:
            return io.BytesIO(self._kept[path])
        return self._storage.filesystem.open(
            self._storage.url(path), size=self._sizes[path], cache_type="none"
        )
