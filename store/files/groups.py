"""What the writer and the reader of a Zarr group agree on.

A group holds one capture or many, all with the same layers and arrays. The first axis of a layer array goes
through the captures, and within each through its layers: each step along it is a *slab*. Captures that are
shorter than the longest are padded with zeros.
"""

import zlib
from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray
from zarr.storage import FsspecStore, LocalStore

from attnlake.store.definitions.arrays import LayerArray, NodeArray
from attnlake.store.files.storage import Storage

Slab = dict[LayerArray, NDArray[Any]]
"""One layer of one capture as it is stored: scaled, with its scales, and in the stored types."""

NodeValues = dict[NodeArray, NDArray[Any]]


def zarr_store(storage: Storage, folder: str) -> FsspecStore | LocalStore:
    if storage.filesystem:
        return FsspecStore.from_url(storage.url(folder), storage.filesystem.storage_options)
    return LocalStore(storage.url(folder))


def metadata_crc(storage: Storage, folder: str, arrays: Iterable[str]) -> int:
    files = [f"{folder}/zarr.json", *(f"{folder}/{name}/zarr.json" for name in arrays)]
    return zlib.crc32(b"".join(document or b"" for document in storage.read_many(files)))
