"""The reader of a Zarr group, which checks every byte that it reads."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.storage import StorePath

from attnlake.store.definitions import arrays
from attnlake.store.definitions.arrays import Array, Layer, LayerArray
from attnlake.store.definitions.records import Capture, Tensors
from attnlake.store.errors import AttnlakeError, DamageError
from attnlake.store.files.groups import NodeValues, Slab, metadata_crc, read_metadata, zarr_store
from attnlake.store.files.storage import Storage
from attnlake.store.files.zarr_metadata import ArrayMetadata, GroupMetadata
from attnlake.store.wording import abridge

_STRETCH_BYTES, _STRETCH_SLABS = 2**21, 128
_PLAIN_NAME = re.compile(r"[\w-]{1,255}", re.ASCII)


class CaptureLayer(NamedTuple):
    capture: Capture
    layer: int

    @property
    def slab(self) -> int:
        """The index of this layer along the first axis of the group's arrays."""
        layers = self.capture.layers
        if self.layer not in layers:
            final = self.capture.final_layer
            raise AttnlakeError(
                f"Layer {self.layer} was not captured. Choose from: {abridge(layers, 40)}. The last block's "
                "output "
                + (
                    f"is the hidden states of layer {final}."
                    if final
                    else "is kept by an ingest with --score."
                )
            )
        return _tensors(self.capture).place * len(layers) + layers.index(self.layer)

    def index_in(self, array: LayerArray) -> int | None:
        """Return this layer's index along an array's first axis, or None if it has no slice of the array."""
        if not array.with_last_layer:
            return self.slab
        return _tensors(self.capture).place if self.layer == self.capture.layers[-1] else None


def layers_of(captures: Iterable[Capture]) -> list[CaptureLayer]:
    return [CaptureLayer(capture, layer) for capture in captures for layer in capture.layers]


class GroupReader:
    """A reader for the group that holds the given capture, and so for the other captures in that group."""

    def __init__(self, storage: Storage, capture: Capture) -> None:
        self._storage, self._capture, self._tensors = storage, capture, _tensors(capture)
        self._opened: dict[str, zarr.Array[Any]] = {}
        self._whole: dict[str, NDArray[Any]] = {}

    @property
    def unknown_arrays(self) -> set[str]:
        """The names of the group's arrays that a later release added."""
        known = {stored.name for array in arrays.LAYER_ARRAYS for stored in array.as_stored}
        return set(self._tensors.arrays) - known - {array.name for array in arrays.NODE_ARRAYS}

    def stretches(self, wanted: Sequence[CaptureLayer]) -> Iterator[list[CaptureLayer]]:
        """Divide the layers, in order, into runs that lie close together and can be read at once."""
        size = _STRETCH_BYTES if self._tensors.places > 1 else 0
        slab_bytes = 1 + self._tensors.share // len(self._capture.layers)
        reach = min(_STRETCH_SLABS, size // slab_bytes)
        stretch: list[CaptureLayer] = []
        for each in wanted:
            if stretch and abs(each.slab - stretch[0].slab) >= reach:
                yield stretch
                stretch = []
            stretch.append(each)
        if stretch:
            yield stretch

    def layer(self, capture: Capture, layer: int, wanted: frozenset[LayerArray]) -> Layer:
        """Read one layer, with those of the wanted arrays that the capture has."""
        place = CaptureLayer(capture, layer)
        return _layer_of(place, self.slabs([place], wanted)[0], wanted)

    def heads(self, capture: Capture) -> int:
        """Return the number of heads whose own attention is stored."""
        array = arrays.HEAD_ATTENTION
        return self._open(capture, array.name).shape[1] if array in capture.arrays else 0

    def head(self, capture: Capture, layer: int, head: int) -> Array:
        """Read one head's attention, without reading the other heads."""
        slab, array = CaptureLayer(capture, layer).slab, arrays.HEAD_ATTENTION
        if not (heads := self.heads(capture)):
            raise AttnlakeError(f"The {capture} has no per-head attention. Ingest again with --heads full.")
        if head not in range(1, heads + 1):
            raise AttnlakeError(f"There is no head {head!r}. Choose from 1 to {heads}.")
        values = self._read(capture, array.name, (slab, int(head) - 1))
        if np.isnan(values.flat[0]):
            raise _damage(capture, f"a chunk of {array.name} is missing")
        return values[: capture.n, : capture.n].astype(np.float32)

    def layers(
        self, stretch: Sequence[CaptureLayer], wanted: frozenset[LayerArray]
    ) -> list[Layer | DamageError]:
        """Read several layers at once. A damaged layer gives its error, and the others are still read."""
        try:
            slabs = self.slabs(stretch, wanted)
        except DamageError as error:
            return [error] if len(stretch) == 1 else [self.layers([each], wanted)[0] for each in stretch]
        return [_layer_of(each, slab, wanted) for each, slab in zip(stretch, slabs, strict=True)]

    def slabs(self, stretch: Sequence[CaptureLayer], wanted: frozenset[LayerArray]) -> list[Slab]:
        """Read several layers' arrays as they are stored, before their scales are applied."""
        capture = stretch[0].capture
        slabs: list[Slab] = [{} for _ in stretch]
        for array in (stored for asked in wanted & capture.arrays for stored in asked.as_stored):
            places = [each.index_in(array) for each in stretch]
            if not (known := [place for place in places if place is not None]):
                continue
            span = slice(min(known), max(known) + 1)
            if array.is_matrix:
                block = self._read(capture, array.name, span)
            else:
                block = self._read_all(capture, array.name)[span]
            for slab, each, place in zip(slabs, stretch, places, strict=True):
                if place is not None:
                    slab[array] = array.prefix(block[place - span.start], each.capture.n)
                    if np.isnan(slab[array].flat[0]):
                        raise _damage(each.capture, f"a chunk of {array.name} is missing")
        return slabs

    def node_values(self, capture: Capture) -> NodeValues:
        found = {}
        for array in arrays.NODE_ARRAYS:
            if not (array.needs_numbers and capture.is_text):
                rows = self._read_all(capture, array.name).reshape(self._tensors.places, -1)
                found[array] = rows[_tensors(capture).place, : array.length(capture.n)]
        return found

    def damaged(self, captures: Sequence[Capture]) -> dict[str, DamageError]:
        """Read every byte of the captures, and return the error of each damaged capture under its id."""
        try:
            self.node_values(captures[0])
            for name in self.unknown_arrays:
                self._read_all(captures[0], name)
        except DamageError as error:
            return {capture.id: error for capture in captures}
        found = {}
        for stretch in self.stretches(layers_of(captures)):
            for each, layer in zip(stretch, self.layers(stretch, self._capture.arrays), strict=True):
                if isinstance(layer, DamageError):
                    found[each.capture.id] = layer
        return found

    @cached_property
    def _metadata(self) -> dict[str, ArrayMetadata] | str:
        """The metadata of each array, or else what is wrong with the group."""
        names = self._tensors.arrays
        if not all(map(_PLAIN_NAME.fullmatch, names)):
            return "the name of one of its arrays is not a plain name"
        if self._storage.folder:
            self._storage.files(self._tensors.folder)  # This refuses any link, which Zarr would follow.
        documents = read_metadata(self._storage, self._tensors.folder, names)
        if metadata_crc(documents) != self._tensors.metadata_crc:
            return "a zarr.json is missing or changed"
        try:
            GroupMetadata.model_validate_json(documents[0])
            # A record of format 1 names some arrays that its group may lack.
            return {
                name: ArrayMetadata.model_validate_json(document)
                for name, document in zip(names, documents[1:], strict=True)
                if document
            }
        except ValueError:
            return "a zarr.json has a format or a codec that attnlake does not write, and that could run code"

    def _read_all(self, capture: Capture, name: str) -> NDArray[Any]:
        if name not in self._whole:
            values, array = self._read(capture, name, ...), self._opened[name]
            # Text has no fill value that would give a lost chunk away.
            may_hide_loss = values.dtype.kind != "f" or name in self.unknown_arrays
            if may_hide_loss and array.nchunks_initialized < array.nchunks:
                raise _damage(capture, f"a chunk of {name} is missing")
            self._whole[name] = values
        return self._whole[name]

    def _open(self, capture: Capture, name: str) -> zarr.Array[Any]:
        if isinstance(self._metadata, str):
            raise _damage(capture, self._metadata)
        if name not in self._metadata:
            raise _damage(capture, f"the zarr.json of {name} is missing")
        if name not in self._opened:
            place = StorePath(zarr_store(self._storage, self._tensors.folder, read_only=True), name)
            checked = self._metadata[name].model_dump(mode="json", exclude_unset=True)
            try:
                # Zarr is not left to read the file itself, since it may have changed since the check.
                self._opened[name] = zarr.Array.from_dict(place, checked)
            except (ValueError, TypeError, KeyError) as error:
                raise _damage(capture, f"the zarr.json of {name} is not valid") from error
        return self._opened[name]

    def _read(self, capture: Capture, name: str, span: Any) -> NDArray[Any]:
        array = self._open(capture, name)
        try:
            return np.asarray(array[span])
        except (ValueError, RuntimeError, KeyError, FileNotFoundError) as error:
            raise _damage(capture, f"a chunk of {name} fails its checksum") from error


def _layer_of(place: CaptureLayer, slab: Slab, wanted: frozenset[LayerArray]) -> Layer:
    found = {array: slab[array].astype(np.float32, copy=False) for array in wanted & slab.keys()}
    for array in found:
        if array.is_scaled:
            found[array] = found[array] * slab[array.scale][:, None]
    response = place.capture.response_nodes
    return Layer(place.layer, found, slice(response.start, response.stop), place.capture.final_layer)


def _tensors(capture: Capture) -> Tensors:
    if capture.tensors is None:
        raise AttnlakeError(
            f"The tensors of {capture} were pruned or set aside. "
            "Capture them again by repeating the ingest with --restore."
        )
    return capture.tensors


def _damage(capture: Capture, reason: str) -> DamageError:
    return DamageError.of(f"The {capture} in {capture.path}", reason, capture.path)
