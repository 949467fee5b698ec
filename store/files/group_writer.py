"""Writing a Zarr group, a layer at a time."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import polars as pl
import zarr
from numpy.typing import NDArray

from attnlake.store.definitions.arrays import NODE_ARRAYS, Array, Layer, LayerArray
from attnlake.store.definitions.records import Tensors
from attnlake.store.definitions.settings import Precision
from attnlake.store.errors import AttnlakeError
from attnlake.store.files.groups import NodeValues, Slab, metadata_crc, zarr_store
from attnlake.store.files.shards import COMPRESSORS, Shard
from attnlake.store.files.storage import Storage

_CHUNK_BYTES = 2**16
"""Smaller slabs share a chunk, since Zarr takes as long over a chunk as over this many bytes."""
_SHARD_BYTES = 2**23
"""A shard waits in memory, encoded, until it is whole."""


class GroupWriter:
    """Takes the captures' layers in order, on a second thread while the model goes on. Use it in a `with`."""

    def __init__(
        self, storage: Storage, folder: str, layers: tuple[int, ...], lengths: Sequence[int]
    ) -> None:
        """`lengths` has each capture's n."""
        self._storage, self._folder, self._layers = storage, folder, layers
        self._places, self._n, self._given = len(lengths), max(lengths), 0
        self._group = zarr.create_group(zarr_store(storage, folder), attributes={"layers": list(layers)})
        self._stacks: dict[LayerArray, _Whole | _Sharded] = {}
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def __enter__(self) -> "GroupWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()

    def write(self, layer: Layer, precision: Precision) -> None:
        if layer.number != self._layers[self._given % len(self._layers)]:
            raise _skipped()
        self._wait()
        self._given += 1
        self._writing = self._thread.submit(lambda: self._append(_slab_of(layer, precision)))

    def copy(self, slab: Slab) -> None:
        self._given += 1
        self._append(slab)

    def finish(self, nodes: Sequence[NodeValues]) -> list[Tensors]:
        """Takes something of each capture, and gives something of each."""
        self._wait()
        if self._given != self._places * len(self._layers):
            raise _skipped()
        for array in nodes[0]:
            padded = np.zeros((self._places, array.length(self._n)), array.dtype)
            for row, values in zip(padded, nodes, strict=True):
                row[: len(values[array])] = values[array]
            _create(self._group, array.name, (padded.size,), array.dtype)[...] = padded.ravel()
        self._storage.flush(self._folder)
        names = tuple(sorted([array.name for array in self._stacks] + [array.name for array in nodes[0]]))
        size = sum(info.size for info in self._storage.files(self._folder).values())
        crc = metadata_crc(self._storage, self._folder, names)
        return [
            Tensors(
                folder=self._folder,
                size=size,
                metadata_crc=crc,
                arrays=names,
                place=place,
                places=self._places,
            )
            for place in range(self._places)
        ]

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _append(self, slab: Slab) -> None:
        for array, values in slab.items():
            if array not in self._stacks:
                sizes = zip(array.axes, values.shape, strict=True)
                shape = [self._n if axis == "node" else size for axis, size in sizes]
                self._stacks[array] = self._stack(array, shape, values.dtype)
            self._stacks[array].append(values)

    def _stack(self, array: LayerArray, slab: list[int], dtype: Any) -> "_Whole | _Sharded":
        slabs = self._places * len(self._layers)
        if not array.is_matrix:
            return _Whole(_create(self._group, array.name, (slabs, *slab), dtype))
        slab_bytes = int(np.prod(slab)) * np.dtype(dtype).itemsize
        per_chunk = int(np.clip(_CHUNK_BYTES // slab_bytes, 1, slabs))
        chunks = int(np.clip(_SHARD_BYTES // (per_chunk * slab_bytes), 1, np.ceil(slabs / per_chunk)))
        chunk = [per_chunk, *slab]
        if array.axes[0] == "head" and slab_bytes >= slab[0] * _CHUNK_BYTES:
            chunk[1] = 1
        shard = (per_chunk * chunks, *slab)
        created = _create(self._group, array.name, (slabs, *slab), dtype, tuple(chunk), shard)
        return _Sharded(created, self._storage, f"{self._folder}/{array.name}")


class _Whole:
    """An array of one chunk."""

    def __init__(self, array: zarr.Array[Any]) -> None:
        self._array, self._values, self._given = array, np.zeros(array.shape, array.dtype), 0

    def append(self, slab: NDArray[Any]) -> None:
        self._values[self._given][tuple(map(slice, slab.shape))] = slab
        self._given += 1
        if self._given == len(self._values):
            self._array[...] = self._values


class _Sharded:
    """An array each of whose files is written once and whole: two writes to a shard can lose one."""

    def __init__(self, array: zarr.Array[Any], storage: Storage, folder: str) -> None:
        assert array.shards
        self._array, self._storage, self._folder = array, storage, folder
        self._per_chunk, self._per_file, self._given = array.chunks[0], array.shards[0], 0
        self._chunks_in_file = int(np.prod(array.shards) // np.prod(array.chunks))

    def append(self, slab: NDArray[Any]) -> None:
        array, place = self._array, self._given
        if place % self._per_file == 0:
            self._shard = Shard(self._chunks_in_file)
        if place % self._per_chunk == 0:
            self._waiting = np.zeros((self._per_chunk, *array.shape[1:]), array.dtype)
        self._waiting[place % self._per_chunk][tuple(map(slice, slab.shape))] = slab
        self._given += 1
        is_last = self._given == array.shape[0]
        if is_last or self._given % self._per_chunk == 0:
            for chunk in np.split(self._waiting, array.shape[1] // array.chunks[1], axis=1):
                self._shard.add(chunk)
            del self._waiting
        if is_last or self._given % self._per_file == 0:
            name = array.metadata.encode_chunk_key((place // self._per_file, *[0] * slab.ndim))
            self._storage.write(f"{self._folder}/{name}", self._shard.finish())


def node_values(nodes: pl.DataFrame) -> NodeValues:
    """From a capture's rows of the table `nodes`."""
    columns = {array: nodes[array.column].drop_nulls().to_list() for array in NODE_ARRAYS}
    return {array: np.array(values, array.dtype) for array, values in columns.items() if values}


def _slab_of(layer: Layer, precision: Precision) -> Slab:
    slab: Slab = {}
    for array, values in layer.arrays.items():
        if array.is_scaled:
            slab[array.scale] = _scale(values, precision)
            values = np.asarray(values / slab[array.scale][:, None], np.float32)
        slab[array] = values.astype(array.dtype(precision), copy=False)
    return slab


def _scale(values: Array, precision: Precision) -> Array:
    """A power of two for each node: exact, and the same for a prefix as for the whole prompt."""
    ones = np.ones(len(values), np.float32)
    if precision == "single":
        return ones
    _, exponents = np.frexp(np.abs(values).max(axis=1))
    return np.asarray(np.ldexp(ones, np.maximum(exponents - 15, -100)))


def _create(
    group: zarr.Group,
    name: str,
    shape: tuple[int, ...],
    dtype: Any,
    chunks: tuple[int, ...] | None = None,
    shards: tuple[int, ...] | None = None,
) -> zarr.Array[Any]:
    # A lost chunk reads as the fill value, so that must be something no capture holds.
    fill = {"f": np.nan, "i": -1}.get(np.dtype(dtype).kind, "")
    return group.create_array(
        name,
        shape=shape,
        chunks=chunks or shape,
        shards=shards,
        dtype=dtype,
        fill_value=fill,
        compressors=COMPRESSORS,
        chunk_key_encoding={"name": "default", "separator": "."},
        config={"write_empty_chunks": True},
    )


def _skipped() -> AttnlakeError:
    return AttnlakeError("The model skipped an attention layer on this prompt, so it cannot be stored.")
