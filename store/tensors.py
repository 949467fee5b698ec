"""A capture's Zarr group: written a layer at a time, and read back only if every byte checks."""

import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import zarr
from numpy.typing import NDArray
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import FsspecStore, LocalStore

from attnlake.store.errors import AttnlakeError, DamageError, abridge
from attnlake.store.records import Capture, Precision, Tensors
from attnlake.store.storage import Storage

Array = NDArray[np.float32]

_ARRAYS = ("attention", "hidden", "hidden_scale", "gini", "sink_mass", "node_text", "node_kind", "states")


@dataclass(frozen=True)
class Layer:
    """One layer of one capture, pooled to nodes."""

    number: int
    attention: Array
    """(node, node): the head mean, before symmetrising."""
    hidden: Array
    """(node, feature): the states entering the layer."""
    gini: Array | None
    sink_mass: Array

    def prefix(self, n: int) -> "Layer":
        gini = None if self.gini is None else self.gini[:n]
        return Layer(self.number, self.attention[:n, :n], self.hidden[:n], gini, self.sink_mass[:n])


class TensorWriter:
    """Writes each layer on a second thread while the model works on the next. Use it in a `with`."""

    def __init__(self, storage: Storage, folder: str, layers: tuple[int, ...], precision: Precision) -> None:
        self._storage, self._folder, self._layers = storage, folder, layers
        self._dtype = np.float16 if precision == "half" else np.float32
        self._group = zarr.create_group(_zarr_store(storage, folder), attributes={"layers": list(layers)})
        self._stacks: dict[str, zarr.Array[Any]] = {}
        self._rows: dict[str, list[Array]] = {"hidden_scale": [], "gini": [], "sink_mass": []}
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
        if len(self._rows["sink_mass"]) != len(self._layers):
            raise AttnlakeError(
                "The model skipped an attention layer on this prompt, so it cannot be stored."
            )
        small: dict[str, NDArray[Any]] = {name: np.stack(rows) for name, rows in self._rows.items() if rows}
        small["node_text"] = np.array(nodes["text"].to_list(), np.dtypes.StringDType())
        small["node_kind"] = np.array(nodes["kind"].to_list(), np.dtypes.StringDType())
        small["states"] = nodes["state"].drop_nulls().to_numpy().astype(np.int16)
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
        scale = np.ones(len(layer.hidden), np.float32)
        if self._dtype == np.float16:
            # A power of two for each node: exact, and the same for a prefix as for the whole prompt.
            scale = np.ldexp(scale, np.maximum(np.frexp(np.abs(layer.hidden).max(axis=1))[1] - 15, -100))
        for name, values in (("attention", layer.attention), ("hidden", layer.hidden / scale[:, None])):
            if name not in self._stacks:
                shape = values.shape
                self._stacks[name] = self._create(name, (len(self._layers), *shape), (1, *shape), self._dtype)
            self._stacks[name][self._layers.index(layer.number)] = values.astype(self._dtype, copy=False)
        for name, row in (("hidden_scale", scale), ("gini", layer.gini), ("sink_mass", layer.sink_mass)):
            if row is not None:
                self._rows[name].append(row)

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

    def attention(self, layer: int) -> Array:
        return self._read("attention", self._index(layer))

    def hidden(self, layer: int) -> Array:
        index = self._index(layer)
        return self._read("hidden", index) * self._rows["hidden_scale"][index, :, None]

    def layer(self, layer: int) -> Layer:
        index = self._index(layer)
        gini = self._rows["gini"][index] if self._capture.gini else None
        return Layer(layer, self.attention(layer), self.hidden(layer), gini, self._rows["sink_mass"][index])

    def check(self) -> None:
        """Read every byte."""
        for layer in self._capture.layers:
            self.layer(layer)
        for name in ("node_text", "node_kind", "states")[: 3 if self._capture.channels else 2]:
            self._chunk(name, ...)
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

    @cached_property
    def _rows(self) -> dict[str, Array]:
        names = ("hidden_scale", "sink_mass", "gini")[: 3 if self._capture.gini else 2]
        return {name: self._read(name, ...) for name in names}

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
    paths = [f"{folder}/zarr.json", *(f"{folder}/{name}/zarr.json" for name in _ARRAYS)]
    return zlib.crc32(b"".join(document or b"" for document in storage.read_many(paths)))
