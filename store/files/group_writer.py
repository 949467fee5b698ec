"""The writer of a Zarr group, which takes one layer at a time."""

import math
import threading
from collections import defaultdict, deque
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
from attnlake.store.files.groups import NodeValues, Slab, metadata_crc, read_metadata, zarr_store
from attnlake.store.files.shards import COMPRESSORS, ShardFile
from attnlake.store.files.storage import Storage

_CHUNK_BYTES = 2**18
"""Slabs smaller than this share a chunk, since Zarr's overhead for a chunk costs as much as these bytes."""
_SHARD_BYTES = 2**23
"""The size of a shard, whose slabs wait in memory until all of them have arrived."""
_BACKLOG_BYTES = 2**26
"""The model waits while more than this many bytes for each thread are left to write."""


class GroupWriter:
    """A context manager that takes the captures' layers in order, and writes them while the model runs on."""

    def __init__(
        self, storage: Storage, folder: str, layers: tuple[int, ...], lengths: Sequence[int], threads: int = 1
    ) -> None:
        """Start a group in `folder` for as many captures as there are `lengths`, which gives their n."""
        self._storage, self._folder, self._layers = storage, folder, layers
        self._places, self._n, self._slabs_given = len(lengths), max(lengths), 0
        self._group = zarr.create_group(zarr_store(storage, folder), attributes={"layers": list(layers)})
        self._writers: dict[LayerArray, _ArrayWriter] = {}
        self._creating = threading.Lock()
        self._threads, self._backlog_limit = ThreadPoolExecutor(threads), threads * _BACKLOG_BYTES
        self._backlog: deque[Future[None]] = deque()

    def __enter__(self) -> "GroupWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)

    def write(self, layer: Layer, precision: Precision) -> None:
        if layer.number != self._layers[self._slabs_given % len(self._layers)]:
            raise _skipped_layer_error()
        layer_bytes = sum(values.nbytes for values in layer.arrays.values())
        self._wait(at_most_left=self._backlog_limit // layer_bytes)
        place, self._slabs_given = self._slabs_given, self._slabs_given + 1
        self._backlog.append(self._threads.submit(lambda: self._put(place, _slab_of(layer, precision))))

    def copy(self, slab: Slab) -> None:
        self._put(self._slabs_given, slab)
        self._slabs_given += 1

    def finish(self, nodes: Sequence[NodeValues]) -> list[Tensors]:
        """Write each capture's node arrays, finish the group, and return where each capture's tensors are."""
        self._wait(at_most_left=0)
        if self._slabs_given != self._places * len(self._layers):
            raise _skipped_layer_error()
        for array in nodes[0]:
            padded = np.zeros((self._places, array.length(self._n)), array.dtype)
            for row, values in zip(padded, nodes, strict=True):
                row[: len(values[array])] = values[array]
            _create(self._group, array.name, (padded.size,), array.dtype)[...] = padded.ravel()
        self._storage.flush(self._folder)
        names = tuple(sorted([array.name for array in self._writers] + [array.name for array in nodes[0]]))
        size = sum(info.size for info in self._storage.files(self._folder).values())
        crc = metadata_crc(read_metadata(self._storage, self._folder, names))
        first = Tensors(folder=self._folder, size=size, metadata_crc=crc, arrays=names, places=self._places)
        return [first.model_copy(update={"place": place}) for place in range(self._places)]

    def _wait(self, at_most_left: int) -> None:
        while self._backlog and (len(self._backlog) > at_most_left or self._backlog[0].done()):
            self._backlog.popleft().result()

    def _put(self, place: int, slab: Slab) -> None:
        for array, values in slab.items():
            with self._creating:
                if array not in self._writers:
                    sizes = zip(array.axes, values.shape, strict=True)
                    shape = [self._n if axis == "node" else size for axis, size in sizes]
                    self._writers[array] = self._start_array(array, shape, values.dtype)
            self._writers[array].put(place // len(self._layers) if array.with_last_layer else place, values)

    def _start_array(self, array: LayerArray, slab: list[int], dtype: Any) -> "_ArrayWriter":
        slabs = self._places * (1 if array.with_last_layer else len(self._layers))
        folder = f"{self._folder}/{array.name}"
        if not array.is_matrix:
            created = _create(self._group, array.name, (slabs, *slab), dtype)
            return _ArrayWriter(created, self._storage, folder)
        slab_bytes = int(np.prod(slab)) * np.dtype(dtype).itemsize
        per_chunk = int(np.clip(_CHUNK_BYTES // slab_bytes, 1, slabs))
        chunks = int(np.clip(_SHARD_BYTES // (per_chunk * slab_bytes), 1, np.ceil(slabs / per_chunk)))
        chunk = [per_chunk, *slab]
        if array.axes[0] == "head" and slab_bytes >= slab[0] * _CHUNK_BYTES:
            chunk[1] = 1
        shard = (per_chunk * chunks, *slab)
        created = _create(self._group, array.name, (slabs, *slab), dtype, tuple(chunk), shard)
        return _ArrayWriter(created, self._storage, folder)


class _ArrayWriter:
    """A writer that writes each file of an array once and whole, since two writes to a shard can lose one.

    Slabs may come in any order, from any thread. The thread that brings a file's last slab writes the file.
    """

    def __init__(self, array: zarr.Array[Any], storage: Storage, folder: str) -> None:
        self._array, self._storage, self._folder = array, storage, folder
        self._per_file = (array.shards or array.chunks)[0]
        self._waiting: dict[int, dict[int, NDArray[Any]]] = defaultdict(dict)
        self._lock = threading.Lock()

    def put(self, place: int, slab: NDArray[Any]) -> None:
        file, row = divmod(place, self._per_file)
        count = min(self._per_file, self._array.shape[0] - file * self._per_file)
        with self._lock:
            self._waiting[file][row] = slab
            if len(self._waiting[file]) < count:
                return
            slabs = self._waiting.pop(file)
        self._write(file, [slabs[row] for row in range(count)])

    def _write(self, file: int, slabs: list[NDArray[Any]]) -> None:
        array = self._array
        if not array.shards:
            array[...] = self._padded(slabs)
            return
        shard, per_chunk = ShardFile(math.prod(array.shards) // math.prod(array.chunks)), array.chunks[0]
        for start in range(0, len(slabs), per_chunk):
            padded = self._padded(slabs[start : start + per_chunk])
            for chunk in np.split(padded, array.shape[1] // array.chunks[1], axis=1):
                shard.add(chunk)
        name = array.metadata.encode_chunk_key((file, *[0] * (array.ndim - 1)))
        self._storage.write(f"{self._folder}/{name}", shard.finish())

    def _padded(self, slabs: list[NDArray[Any]]) -> NDArray[Any]:
        values = np.zeros((self._array.chunks[0], *self._array.shape[1:]), self._array.dtype)
        for row, slab in zip(values, slabs, strict=False):
            row[tuple(map(slice, slab.shape))] = slab
        return values


def node_values(nodes: pl.DataFrame) -> NodeValues:
    """Build a capture's node arrays from its rows of the table `nodes`."""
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
    """Return a power of two for each node: exact, and the same for a prefix as for the whole prompt."""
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


def _skipped_layer_error() -> AttnlakeError:
    return AttnlakeError("The model skipped an attention layer on this prompt, so the pass cannot be stored.")
