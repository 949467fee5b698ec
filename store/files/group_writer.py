"""Writing a Zarr group, a layer at a time."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import polars as pl
import zarr
from numpy.typing import NDArray
from zarr.codecs import BloscCodec, Crc32cCodec

from attnlake.store.definitions.arrays import NODE_ARRAYS, Array, Layer, LayerArray
from attnlake.store.definitions.records import Tensors
from attnlake.store.definitions.settings import Precision
from attnlake.store.errors import AttnlakeError
from attnlake.store.files.groups import NodeValues, Slab, metadata_crc, zarr_store
from attnlake.store.files.storage import Storage

_CHUNK_BYTES = 2**16
"""Smaller slabs share a chunk, since Zarr takes as long over a chunk as over this many bytes."""
_SHARD_BYTES = 2**24
"""A shard waits in memory until it is whole, and Zarr then makes several copies of it."""

_one_shard_at_a_time = threading.Lock()


class GroupWriter:
    """Takes the captures' layers in order, on a second thread while the model goes on. Use it in a `with`."""

    def __init__(
        self, storage: Storage, folder: str, layers: tuple[int, ...], lengths: Sequence[int]
    ) -> None:
        """`lengths` has each capture's n."""
        self._storage, self._folder, self._layers = storage, folder, layers
        self._places, self._n, self._given = len(lengths), max(lengths), 0
        self._group = zarr.create_group(zarr_store(storage, folder), attributes={"layers": list(layers)})
        self._stacks: dict[LayerArray, _Stack] = {}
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
                slabs = self._places * len(self._layers)
                self._stacks[array] = _Stack(self._group, array, (slabs, *shape), values.dtype)
            self._stacks[array].append(values)


class _Stack:
    """One array, each of whose files is written once and whole: two writes to a shard can lose one."""

    def __init__(self, group: zarr.Group, array: LayerArray, shape: tuple[int, ...], dtype: Any) -> None:
        slabs, *rest = shape
        self._per_file, self._done = slabs, 0
        if array.is_matrix:
            slab_bytes = int(np.prod(rest)) * np.dtype(dtype).itemsize
            per_chunk = int(np.clip(_CHUNK_BYTES // slab_bytes, 1, slabs))
            chunks = np.clip(_SHARD_BYTES // (per_chunk * slab_bytes), 1, np.ceil(slabs / per_chunk))
            self._per_file = per_chunk * int(chunks)
            self._array = _create(
                group, array.name, shape, dtype, (per_chunk, *rest), (self._per_file, *rest)
            )
        else:
            self._array = _create(group, array.name, shape, dtype)
        self._start_file()

    def append(self, values: NDArray[Any]) -> None:
        self._waiting[self._filled][tuple(map(slice, values.shape))] = values
        self._filled += 1
        if self._filled == len(self._waiting):
            # Encoding its chunks in turn saves copies. The lock is for Zarr's settings, which are global.
            with _one_shard_at_a_time, zarr.config.set({"async.concurrency": 1}):
                self._array[self._done : self._done + self._filled] = self._waiting
            self._done += self._filled
            self._start_file()

    def _start_file(self) -> None:
        slabs, *rest = self._array.shape
        self._waiting = np.zeros((min(self._per_file, slabs - self._done), *rest), self._array.dtype)
        self._filled = 0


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
        slab[array] = values.astype(np.float16) if array.is_matrix and precision == "half" else values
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
        compressors=[BloscCodec(cname="lz4", clevel=1, shuffle="noshuffle"), Crc32cCodec()],
        chunk_key_encoding={"name": "default", "separator": "."},
        config={"write_empty_chunks": True},
    )


def _skipped() -> AttnlakeError:
    return AttnlakeError("The model skipped an attention layer on this prompt, so it cannot be stored.")
