"""Replacing `lake.duckdb` without a lock."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from attnlake.store.catalog.state import Catalog
from attnlake.store.files import paths
from attnlake.store.keys import digest
from attnlake.store.lake import Lake

_ATTEMPTS = 5
"""Each commit that overtakes a refresh has a writer, who refreshes in turn."""


def refresh(lake: Lake, views: str, build: Callable[[Path, Catalog], None]) -> None:
    """Have `build` make the file anew, unless it shows this catalog, at this place, with these views."""
    folder, storage = lake.storage.folder, lake.storage
    if folder is None or lake.id is None or not storage.writable:
        return
    target, log = Path(storage.url(paths.DATABASE)), Path(storage.url(f"{paths.DATABASE}.wal"))

    def stamp(catalog: Catalog, file: Path) -> bytes:
        # The file's own identity is in the stamp, so another process's replacement voids it.
        stat = file.stat()
        return digest(
            lake.location, views, catalog.position.model_dump(), stat.st_ino, stat.st_mtime_ns
        ).encode()

    for _ in range(_ATTEMPTS):
        catalog = lake.catalog()
        if target.exists() and storage.read(paths.DATABASE_STAMP) == stamp(catalog, target):
            return
        with tempfile.TemporaryDirectory() as elsewhere:  # DuckDB cannot write under a folder named with `?`.
            build(Path(elsewhere, paths.DATABASE), catalog)
            data = Path(elsewhere, paths.DATABASE).read_bytes()
        draft = paths.scratch_file()
        try:
            storage.write(draft, data)
            built = stamp(catalog, folder / draft)
            # A client's write-ahead log would corrupt the new file, and `build` has kept what it held.
            log.unlink(missing_ok=True)
            (folder / draft).replace(target)
            storage.replace(paths.DATABASE_STAMP, built)
        finally:
            storage.remove(draft)
