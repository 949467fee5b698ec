"""A checkpoint is a whole catalog as Parquet files, so that a reader need not replay the commits before it.

Each checkpoint is a folder whose manifest is written last. A damaged checkpoint is ignored.
"""

import io
import re
import zlib
from collections.abc import Iterator

import polars as pl
from pydantic import Field

from attnlake.store.catalog import row_formats
from attnlake.store.catalog.envelope import Envelope
from attnlake.store.catalog.record_index import RecordIndex
from attnlake.store.catalog.state import Catalog, Position
from attnlake.store.definitions.records import Command, Family, Frozen, Model
from attnlake.store.files import paths
from attnlake.store.files.storage import Storage

_MANIFEST = "manifest.json"
_FILES = {"sources", "captures", "keys", "tags", "parts"}
_KEPT = 2


class _Manifest(Frozen):
    """The small fields of a `Catalog`, and the checksums of the files that hold the large ones."""

    position: Position
    models: dict[str, Model]
    families: dict[str, Family]
    history: dict[str, Command] = Field(default_factory=dict)
    functions: dict[str, str]
    retired: dict[str, float]
    abandoned: frozenset[str]
    set_aside: dict[str, int]
    table_names: tuple[str, ...]
    crcs: dict[str, int]
    """The checksum of each Parquet file, under the file's stem."""


def folders(storage: Storage) -> list[str]:
    """Return the folders of all checkpoints, even unfinished ones, newest first."""
    names = [name for name in storage.names(paths.CHECKPOINTS) if re.match(r"\d{8}-", name)]
    return [f"{paths.CHECKPOINTS}/{name}" for name in sorted(names, reverse=True)]


def write(storage: Storage, catalog: Catalog) -> None:
    folder, crcs = paths.checkpoint_folder(catalog.position.commits), {}
    parts = [row_formats.PARTS.frame([]), *(catalog.tables[name].frame for name in sorted(catalog.tables))]
    frames = {
        "sources": catalog.sources.frame,
        "captures": catalog.captures.frame,
        "keys": catalog.keys.frame,
        "tags": catalog.tags.frame,
        "parts": pl.concat(parts),
    }
    try:
        for name, frame in frames.items():
            frame.write_parquet(buffer := io.BytesIO(), row_group_size=2**14)
            storage.write(f"{folder}/{name}.parquet", buffer.getvalue())
            crcs[name] = zlib.crc32(buffer.getvalue())
        manifest = _Manifest(**vars(catalog), table_names=tuple(catalog.tables), crcs=crcs)
        storage.replace(f"{folder}/{_MANIFEST}", bytes(Envelope(manifest.model_dump_json().encode())))
    except OSError:
        storage.remove(folder)
        raise
    _remove_old(storage)


def read_all(storage: Storage) -> Iterator[Catalog]:
    """Yield the catalog of each undamaged checkpoint, newest first."""
    return filter(None, (read(storage, folder) for folder in folders(storage)))


def read(storage: Storage, folder: str) -> Catalog | None:
    """Return a checkpoint's catalog, or None if the checkpoint is unfinished or damaged.

    All its bytes are read at once, because the writer of a later checkpoint may remove the files.
    """
    envelope = Envelope.from_bytes(storage.read(f"{folder}/{_MANIFEST}"))
    if envelope is None:
        return None
    manifest, rows = envelope.parse(_Manifest), {}
    if manifest.crcs.keys() != _FILES:
        return None
    files = storage.read_many([f"{folder}/{name}.parquet" for name in manifest.crcs])
    for (name, crc), data in zip(manifest.crcs.items(), files, strict=True):
        if data is None or zlib.crc32(data) != crc:
            return None
        rows[name] = pl.scan_parquet(data)
    paths.require_own_paths([*manifest.retired, *manifest.abandoned, *manifest.set_aside])
    for name, column in (("captures", "folder"), ("parts", "path")):
        named = rows[name].select(pl.col(column).drop_nulls().unique()).collect()
        paths.require_own_paths(named[column])
    parts = {name: rows["parts"].filter(table=name) for name in manifest.table_names}
    return Catalog(
        sources=RecordIndex(row_formats.SOURCES, rows["sources"]),
        captures=RecordIndex(row_formats.CAPTURES, rows["captures"]),
        keys=RecordIndex(row_formats.KEYS, rows["keys"]),
        tags=RecordIndex(row_formats.TAGS, rows["tags"]),
        tables={name: RecordIndex(row_formats.PARTS, found) for name, found in parts.items()},
        **{name: value for name, value in manifest if name not in ("table_names", "crcs")},
    )


def damaged(storage: Storage) -> list[str]:
    # A removal takes the manifest first. So reading first never mistakes a removal under way for damage.
    unreadable = [folder for folder in folders(storage) if read(storage, folder) is None]
    return [folder for folder in unreadable if _is_finished(storage, folder)]


def _is_finished(storage: Storage, folder: str) -> bool:
    return bool(storage.files(f"{folder}/{_MANIFEST}"))


def _remove_old(storage: Storage) -> None:
    kept = 0
    for folder in folders(storage):
        is_finished = _is_finished(storage, folder)
        if kept >= _KEPT or (not is_finished and paths.writer_is_dead(folder)):
            storage.remove(f"{folder}/{_MANIFEST}")
            storage.remove(folder)
        kept += is_finished
