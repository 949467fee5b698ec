"""One file of a sharded Zarr array, encoded a chunk at a time.

Zarr can only write a shard from all its values at once, and then holds several copies of them.
"""

from typing import Any

import numpy as np
from numcodecs import CRC32C, Blosc
from numpy.typing import NDArray
from zarr.codecs import BloscCodec, Crc32cCodec

COMPRESSORS = (BloscCodec(cname="lz4", clevel=1, shuffle="noshuffle"), Crc32cCodec())
"""What an array's metadata says that `Shard.add` does."""

_ABSENT = np.iinfo(np.uint64).max


class Shard:
    """Its chunks in order, and then an index of their offsets and sizes."""

    def __init__(self, chunks: int) -> None:
        self._index, self._added = np.full((chunks, 2), _ABSENT, "<u8"), 0
        self._data = bytearray()

    def add(self, chunk: NDArray[Any]) -> None:
        encoded = CRC32C().encode(Blosc("lz4", clevel=1, shuffle=Blosc.NOSHUFFLE).encode(chunk))
        self._index[self._added] = len(self._data), len(encoded)
        self._data += encoded.data
        self._added += 1

    def finish(self) -> bytearray:
        self._data += CRC32C().encode(self._index).data
        return self._data
