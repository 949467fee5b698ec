"""This module replaces `lake.duckdb` without taking a lock."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from attnlake.store.catalog.state import Catalog
from attnlake.store.files import paths
from attnlake.store.files.storage import Storage
from attnlake.store.keys import digest
from attnlake.store.lake import Lake

_ATTEMPTS = 5
"""A refresh may give up after this many tries, since the writer of each later commit refreshes too."""


def refresh(lake: Lake, views: str, build: Callable[[Path, Catalog], list[Path]]) -> None:
    """Rebuild `lake.duckdb` with `build`, unless it already has this catalog, location and views.

    `build` returns the held files that it has copied from. They are deleted once the new file is in place.
    """
    folder, storage = lake.storage.folder, lake.storage
    if folder is None or lake.id is None or not storage.writable:
        return
    target, wal = Path(storage.url(paths.DATABASE)), Path(storage.url(f"{paths.DATABASE}.wal"))

    def stamp(catalog: Catalog, files: list[Path]) -> bytes:
        # The files' own identities are in the stamp, so a change by another process voids it.
        identities = [(each.stat().st_ino, each.stat().st_mtime_ns) for each in files]
        return digest(lake.location, views, catalog.position.model_dump(), identities, wal.exists()).encode()

    for _ in range(_ATTEMPTS):
        catalog = lake.catalog()
        files = [target, *held_files(storage)]
        if target.exists() and storage.read(paths.DATABASE_STAMP) == stamp(catalog, files):
            return
        with tempfile.TemporaryDirectory() as elsewhere:  # DuckDB cannot write under a folder named with `?`.
            copied = build(Path(elsewhere, paths.DATABASE), catalog)
            data = Path(elsewhere, paths.DATABASE).read_bytes()
        draft = paths.scratch_file()
        try:
            storage.write(draft, data)
            # A client's write-ahead log would corrupt the new file, and `build` has kept what it held.
            wal.unlink(missing_ok=True)
            still_held = [file for file in held_files(storage) if file not in copied]
            built = stamp(catalog, [folder / draft, *still_held])
            (folder / draft).replace(target)
            for file in copied:
                file.unlink(missing_ok=True)
            storage.replace(paths.DATABASE_STAMP, built)
        finally:
            storage.remove(draft)


def held_files(storage: Storage) -> list[Path]:
    """Return the replaced databases that a client had open for writing, and may have added to since."""
    names = sorted(name for name in storage.names("") if name.startswith(paths.HELD_DATABASE))
    return [Path(storage.url(name)) for name in names]
