"""This module encodes one file of a sharded Zarr array, a chunk at a time.

Zarr can only write a shard from all its values at once, and then holds several copies of them.
"""

from typing import Any

import numpy as np
from numcodecs import CRC32C, Blosc
from numpy.typing import NDArray
from zarr.codecs import BloscCodec, Crc32cCodec

COMPRESSORS = (BloscCodec(cname="lz4", clevel=1, shuffle="noshuffle"), Crc32cCodec())
"""The codecs named in an array's metadata, which must match what `ShardFile.add` does."""

_ABSENT = np.iinfo(np.uint64).max


class ShardFile:
    """The bytes of one shard: its chunks in order, and then an index of their offsets and sizes."""

    def __init__(self, chunks: int) -> None:
        self._index = np.full((chunks, 2), _ABSENT, "<u8")
        self._chunks: list[NDArray[np.uint8]] = []
        self._size = 0

    def add(self, chunk: NDArray[Any]) -> None:
        encoded = CRC32C().encode(Blosc("lz4", clevel=1, shuffle=Blosc.NOSHUFFLE).encode(chunk))
        self._index[len(self._chunks)] = self._size, len(encoded)
        self._chunks.append(encoded)
        self._size += len(encoded)

    def finish(self) -> bytes:
        """Return the file's bytes, and release the chunks."""
        chunks, self._chunks = self._chunks, []
        return b"".join(part.data for part in (*chunks, CRC32C().encode(self._index)))
