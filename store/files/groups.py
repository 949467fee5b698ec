"""The layout of a Zarr group, which its writer and its reader share.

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
"""One layer of one capture as it is stored: divided by its scales, and in the stored types."""

NodeValues = dict[NodeArray, NDArray[Any]]


def zarr_store(storage: Storage, folder: str, read_only: bool = False) -> FsspecStore | LocalStore:
    if ours := storage.filesystem:
        # Zarr has an event loop of its own, and so needs its own instance of the filesystem.
        theirs = type(ours)(asynchronous=True, **ours.storage_options)
        return FsspecStore(theirs, read_only, path=storage.url(folder).removeprefix("s3://"))
    return LocalStore(storage.url(folder), read_only=read_only)


def read_metadata(storage: Storage, folder: str, arrays: Iterable[str]) -> list[bytes]:
    """Read the group's `zarr.json`, and then each array's. A missing file is read as no bytes."""
    files = [f"{folder}/zarr.json", *(f"{folder}/{name}/zarr.json" for name in arrays)]
    return [document or b"" for document in storage.read_many(files)]


def metadata_crc(documents: Iterable[bytes]) -> int:
    return zlib.crc32(b"".join(documents))
