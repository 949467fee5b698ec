"""A capture's Zarr group: written a layer at a time, and read back only if every byte checks."""

import zlib
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import zarr
from numpy.typing import NDArray
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import FsspecStore, LocalStore

from attnlake.store.definitions import arrays
from attnlake.store.definitions.arrays import Array, Layer, LayerArray
from attnlake.store.definitions.records import Capture, Tensors
from attnlake.store.definitions.settings import Precision
from attnlake.store.errors import AttnlakeError, DamageError, abridge
from attnlake.store.files.storage import Storage


class TensorWriter:
    """Writes each layer on a second thread while the model works on the next. Use it in a `with`."""

    def __init__(self, storage: Storage, folder: str, layers: tuple[int, ...], precision: Precision) -> None:
        self._storage, self._folder, self._layers = storage, folder, layers
        self._dtype = np.float16 if precision == "half" else np.float32
        self._group = zarr.create_group(_zarr_store(storage, folder), attributes={"layers": list(layers)})
        self._stacks: dict[str, zarr.Array[Any]] = {}
        self._rows: dict[str, list[Array]] = defaultdict(list)
        self._written = 0
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def __enter__(self) -> "TensorWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()

    def write(self, layer: Layer) -> None:
        self._wait()
        self._writing = self._thread.submit(self._write, layer)

    def finish(self, nodes: pl.DataFrame) -> Tensors:
        self._wait()
        if self._written != len(self._layers):
            raise AttnlakeError(
                "The model skipped an attention layer on this prompt, so it cannot be stored."
            )
        small: dict[str, NDArray[Any]] = {name: np.stack(rows) for name, rows in self._rows.items()}
        for array in arrays.NODE_ARRAYS:
            small[array.name] = np.array(nodes[array.column].drop_nulls().to_list(), array.dtype)
        for name, values in small.items():
            if values.size:
                self._create(name, values.shape, values.shape, values.dtype)[...] = values
        self._storage.flush(self._folder)
        size = sum(info.size for info in self._storage.files(self._folder).values())
        return Tensors(
            folder=self._folder, size=size, metadata_crc=_metadata_crc(self._storage, self._folder)
        )

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _write(self, layer: Layer) -> None:
        for array, values in layer.arrays.items():
            if array.is_scaled:
                scale = self._scale(values)
                self._rows[array.scale_name].append(scale)
                values = values / scale[:, None]
            if array.is_matrix:
                self._write_matrix(array.name, layer.number, values)
            else:
                self._rows[array.name].append(values)
        self._written += 1

    def _scale(self, values: Array) -> Array:
        """A power of two for each node: exact, and the same for a prefix as for the whole prompt."""
        ones = np.ones(len(values), np.float32)
        if self._dtype == np.float32:
            return ones
        _, exponents = np.frexp(np.abs(values).max(axis=1))
        return np.asarray(np.ldexp(ones, np.maximum(exponents - 15, -100)))

    def _write_matrix(self, name: str, layer: int, values: Array) -> None:
        if name not in self._stacks:
            shape = values.shape
            self._stacks[name] = self._create(name, (len(self._layers), *shape), (1, *shape), self._dtype)
        self._stacks[name][self._layers.index(layer)] = values.astype(self._dtype, copy=False)

    def _create(
        self, name: str, shape: tuple[int, ...], chunks: tuple[int, ...], dtype: Any
    ) -> zarr.Array[Any]:
        # A lost chunk reads as the fill value, so that must be something no capture holds.
        fill = {"f": np.nan, "i": -1}.get(np.dtype(dtype).kind, "")
        return self._group.create_array(
            name,
            shape=shape,
            chunks=chunks,
            dtype=dtype,
            fill_value=fill,
            compressors=[BloscCodec(cname="lz4", clevel=1, shuffle="noshuffle"), Crc32cCodec()],
            chunk_key_encoding={"name": "default", "separator": "."},
            config={"write_empty_chunks": True},
        )


class TensorReader:
    def __init__(self, storage: Storage, capture: Capture) -> None:
        if capture.tensors is None:
            raise AttnlakeError(
                f"The tensors of {capture} were pruned or set aside. "
                "Capture them again by repeating the ingest with --restore."
            )
        self._storage, self._capture, self._tensors = storage, capture, capture.tensors
        self._rows: dict[str, Array] = {}

    def read(self, array: LayerArray, layer: int) -> Array:
        index = self._index(layer)
        values = self._read(array.name, index) if array.is_matrix else self._all_rows(array.name)[index]
        if array.is_scaled:
            return values * self._all_rows(array.scale_name)[index, :, None]
        return values

    def layer(self, layer: int, wanted: frozenset[LayerArray]) -> Layer:
        """With those of the arrays that the capture has."""
        return Layer(layer, {array: self.read(array, layer) for array in wanted & self._capture.arrays})

    def check(self) -> None:
        """Read every byte."""
        for layer in self._capture.layers:
            self.layer(layer, self._capture.arrays)
        for array in arrays.NODE_ARRAYS:
            if not (array.needs_numbers and self._capture.is_text):
                self._chunk(array.name, ...)
        if sum(info.size for info in self._storage.files(self._tensors.folder).values()) < self._tensors.size:
            raise self._damage("a file is missing")

    def _index(self, layer: int) -> int:
        if layer not in self._capture.layers:
            layers = abridge(self._capture.layers, most=40)
            raise AttnlakeError(f"Layer {layer} was not captured. Choose from: {layers}.")
        return self._capture.layers.index(layer)

    @cached_property
    def _group(self) -> zarr.Group:
        storage, folder = self._storage, self._tensors.folder
        if _metadata_crc(storage, folder) != self._tensors.metadata_crc:
            raise self._damage("a zarr.json is missing or changed")
        return zarr.open_group(_zarr_store(storage, folder), mode="r", zarr_format=3)

    def _all_rows(self, name: str) -> Array:
        if name not in self._rows:
            self._rows[name] = self._read(name, ...)
        return self._rows[name]

    def _chunk(self, name: str, index: Any) -> NDArray[Any]:
        try:
            return np.asarray(self._group[name][index])
        except (ValueError, RuntimeError, KeyError) as error:
            raise self._damage(f"a chunk of {name} fails its checksum") from error

    def _read(self, name: str, index: Any) -> Array:
        values = self._chunk(name, index)
        if np.isnan(values.flat[0]):
            raise self._damage(f"a chunk of {name} is missing")
        return values.astype(np.float32, copy=False)

    def _damage(self, reason: str) -> DamageError:
        return DamageError.of(f"The {self._capture} in {self._tensors.folder}", reason)


def _zarr_store(storage: Storage, folder: str) -> FsspecStore | LocalStore:
    if storage.filesystem:
        return FsspecStore.from_url(storage.url(folder), storage.filesystem.storage_options)
    return LocalStore(storage.url(folder))


def _metadata_crc(storage: Storage, folder: str) -> int:
    names = [name for array in arrays.LAYER_ARRAYS for name in array.stored_names]
    names += [array.name for array in arrays.NODE_ARRAYS]
    paths = [f"{folder}/zarr.json", *(f"{folder}/{name}/zarr.json" for name in names)]
    return zlib.crc32(b"".join(document or b"" for document in storage.read_many(paths)))
