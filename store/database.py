"""Replacing `lake.duckdb` without a lock."""

from collections.abc import Callable
from pathlib import Path

from attnlake.store import layout
from attnlake.store.catalog import Catalog
from attnlake.store.lake import Lake
from attnlake.store.records import digest

_ATTEMPTS = 5
"""Each commit that overtakes a refresh has a writer, who refreshes in turn."""


def refresh(lake: Lake, views: str, build: Callable[[Path, Catalog], None]) -> None:
    """Have `build` make the file anew, unless it already shows this catalog, at this place, with these views."""
    folder, storage = lake.storage.folder, lake.storage
    if folder is None or lake.id is None or not storage.writable:
        return
    target = folder / layout.DATABASE

    def stamp(catalog: Catalog, file: Path) -> bytes:
        # The file's own identity is in the stamp, so another process's replacement voids it.
        stat = file.stat()
        return digest(
            lake.location, views, catalog.commits, len(catalog.paths), stat.st_ino, stat.st_mtime_ns
        ).encode()

    for _ in range(_ATTEMPTS):
        catalog = lake.catalog()
        if target.exists() and storage.read(layout.DATABASE_STAMP) == stamp(catalog, target):
            return
        draft = folder / layout.scratch_file()
        draft.parent.mkdir(exist_ok=True)
        try:
            build(draft, catalog)
            built = stamp(catalog, draft)
            # A client's write-ahead log belongs to the old file, and would corrupt the new one.
            storage.remove(f"{layout.DATABASE}.wal")
            draft.replace(target)
            draft.write_bytes(built)
            draft.replace(folder / layout.DATABASE_STAMP)
        finally:
            draft.unlink(missing_ok=True)
