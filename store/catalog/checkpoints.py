"""Whole catalogs as Parquet, so that a reader need not replay the commits up to them.

A checkpoint is a folder whose manifest is written last. One that is damaged is passed over.
"""

import io
import re
import zlib
from collections.abc import Iterator

import polars as pl

from attnlake.store.catalog import forms, reading
from attnlake.store.catalog.envelope import Envelope
from attnlake.store.catalog.shelf import Checkpointed, Shelf
from attnlake.store.catalog.state import Catalog, Position
from attnlake.store.definitions.records import Family, Frozen, Model
from attnlake.store.files import paths
from attnlake.store.files.storage import Storage

_MANIFEST = "manifest.json"
_FILES = {form.name for form in (forms.SOURCES, forms.CAPTURES, forms.KEYS, forms.TAGS, forms.PARTS)}
_KEPT = 2


class _Manifest(Frozen):
    """All of a catalog that is small."""

    position: Position
    models: dict[str, Model]
    families: dict[str, Family]
    functions: dict[str, str]
    retired: dict[str, float]
    abandoned: frozenset[str]
    set_aside: dict[str, int]
    table_names: tuple[str, ...]
    crcs: dict[str, int]
    """Of each Parquet file, under its stem."""


def folders(storage: Storage) -> list[str]:
    """Newest first, unfinished ones too."""
    names = [name for name in storage.names(paths.CHECKPOINTS) if re.match(r"\d{8}-", name)]
    return [f"{paths.CHECKPOINTS}/{name}" for name in sorted(names, reverse=True)]


def write(storage: Storage, catalog: Catalog) -> None:
    folder, crcs = paths.checkpoint_folder(catalog.position.commits), {}
    parts = [forms.PARTS.frame([]), *(catalog.tables[name].frame for name in sorted(catalog.tables))]
    frames = {
        forms.SOURCES.name: catalog.sources.frame,
        forms.CAPTURES.name: catalog.captures.frame,
        forms.KEYS.name: catalog.keys.frame,
        forms.TAGS.name: catalog.tags.frame,
        forms.PARTS.name: pl.concat(parts),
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


def sound(storage: Storage) -> Iterator[Catalog]:
    """Newest first."""
    return filter(None, (read(storage, folder) for folder in folders(storage)))


def read(storage: Storage, folder: str) -> Catalog | None:
    """None if it is unfinished or damaged. Its bytes are read now, since a later one may remove them."""
    envelope = Envelope.opened(storage.read(f"{folder}/{_MANIFEST}"))
    if envelope is None:
        return None
    manifest, rows = reading.parse(_Manifest, envelope), {}
    if manifest.crcs.keys() != _FILES:
        return None
    files = storage.read_many([f"{folder}/{name}.parquet" for name in manifest.crcs])
    for (name, crc), data in zip(manifest.crcs.items(), files, strict=True):
        if data is None or zlib.crc32(data) != crc:
            return None
        rows[name] = pl.scan_parquet(data)
    paths.require_units([*manifest.retired, *manifest.abandoned, *manifest.set_aside])
    reading.check_column(rows[forms.CAPTURES.name], "folder")
    reading.check_column(rows[forms.PARTS.name], "path")
    return Catalog(
        sources=Shelf(Checkpointed(forms.SOURCES, rows[forms.SOURCES.name])),
        captures=Shelf(Checkpointed(forms.CAPTURES, rows[forms.CAPTURES.name])),
        keys=Shelf(Checkpointed(forms.KEYS, rows[forms.KEYS.name])),
        tags=Shelf(Checkpointed(forms.TAGS, rows[forms.TAGS.name])),
        tables={
            name: Shelf(Checkpointed(forms.PARTS, rows[forms.PARTS.name].filter(table=name)))
            for name in manifest.table_names
        },
        **{name: value for name, value in manifest if name not in ("table_names", "crcs")},
    )


def damaged(storage: Storage) -> list[str]:
    # In this order: a removal takes the manifest first.
    return [
        folder
        for folder in folders(storage)
        if read(storage, folder) is None and _is_finished(storage, folder)
    ]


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
