"""An fsspec filesystem through which DuckDB reads a remote lake's tables.

DuckDB opens a file several times in each query, and each time would cost requests. The files never
change and the catalog knows their sizes, so a table's small files are fetched together, checked and kept.
"""

import io
import threading
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from fsspec import AbstractFileSystem

from attnlake.store.definitions.records import Part
from attnlake.store.files.parts import SMALL_FILE, checked
from attnlake.store.files.storage import Storage


class RemoteTables(AbstractFileSystem):  # type: ignore[misc]
    protocol = "attnlake"
    cachable = False

    def __init__(self, storage: Storage, parts: Iterable[Part]) -> None:
        super().__init__()
        self._storage, self._parts = storage, {part.path: part for part in parts}
        self._kept: dict[str, bytes] = {}
        self._lock = threading.Lock()

    def url(self, path: str) -> str:
        return f"{self.protocol}://{path}"

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        if part := self._parts.get(self._strip_protocol(path)):
            return {"name": part.path, "size": part.size, "type": "file"}
        raise FileNotFoundError(path)

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)

    def _open(self, path: str, **_: Any) -> Any:
        part = self._parts[path]
        if part.size > SMALL_FILE:
            return self._storage.filesystem.open(self._storage.url(path), size=part.size, cache_type="none")
        with self._lock:
            if path not in self._kept:
                table = [
                    p
                    for p in self._parts.values()
                    if p.slot.table == part.slot.table and p.size <= SMALL_FILE
                ]
                fetched = zip(table, self._storage.read_many([p.path for p in table]), strict=True)
                self._kept |= {p.path: checked(p, data) for p, data in fetched}
        return io.BytesIO(self._kept[path])
