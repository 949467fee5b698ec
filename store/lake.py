"""A lake, as its readers see it."""

import functools
import json
import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from attnlake.store.catalog.log import Log
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.arrays import ATTENTION, HIDDEN, Array, LayerArray
from attnlake.store.definitions.records import Capture, Slot
from attnlake.store.errors import AttnlakeError, abridge, suggest
from attnlake.store.files import paths
from attnlake.store.files.local import LocalStorage
from attnlake.store.files.parts import read_part
from attnlake.store.files.s3 import S3Storage
from attnlake.store.files.storage import Storage
from attnlake.store.keys import Key

if TYPE_CHECKING:
    from attnlake.store.files.tensors import TensorReader

Location = str | os.PathLike[str]

_HARMLESS = {paths.SCRATCH, ".DS_Store", "lost+found"}


class Lake:
    """A lake in a folder or at `s3://bucket/path`. Opening one never creates it; `Lake.create` does."""

    def __init__(self, location: Location, *, must_exist: bool = True) -> None:
        self.storage = _open_storage(location)
        self.log = Log(self.storage)
        self.id = self._read_marker()
        if self.id is None:
            if must_exist:
                raise AttnlakeError(
                    f"There is no lake at {self.location}. "
                    "Name one with --lake, or make one with `attnlake run` or `attnlake ingest`."
                )
            self._check_vacant()

    @classmethod
    def create(cls, location: Location) -> "Lake":
        """Open the lake there, making it first if the place is new or empty."""
        lake = cls(location, must_exist=False)
        lake.prepare_to_write()
        return lake

    @property
    def location(self) -> str:
        return self.storage.location

    def attention(self, model: str, family: str, realization: int, n: int, layer: int) -> Array:
        """The head-mean attention between a key's nodes: (n, n), causal, each row summing to 1."""
        return self._array(ATTENTION, Key(model, family, realization, n), layer)

    def hidden(self, model: str, family: str, realization: int, n: int, layer: int) -> Array:
        """The hidden states of a key's nodes as they enter the layer: (n, d)."""
        return self._array(HIDDEN, Key(model, family, realization, n), layer)

    def catalog(self) -> Catalog:
        return self.log.read()

    def capture(self, key: Key) -> Capture:
        catalog = self.catalog()
        if entry := catalog.keys.get(key):
            return catalog.captures[entry.capture]
        raise AttnlakeError(f"The lake has no key ({key}): {_nearest(key, list(catalog.keys))}")

    def tensors(self, capture: Capture) -> "TensorReader":
        # Zarr is slow to import, and SQL does not need it.
        from attnlake.store.files.tensors import TensorReader

        return TensorReader(self.storage, capture)

    def rows(self, catalog: Catalog, slot: Slot) -> pl.DataFrame:
        """Those of a slot that has some."""
        return pl.concat(read_part(self.storage, part) for part in catalog.slots[slot])

    def prepare_to_write(self) -> None:
        if self.id is None:
            marker = {"format_version": paths.FORMAT_VERSION, "id": uuid.uuid4().hex}
            self.storage.create(paths.MARKER, json.dumps(marker).encode() + b"\n")
            self.id = self._read_marker()
        if not self.storage.writable:
            raise AttnlakeError(f"The lake at {self.location} is read-only. Work on a copy of it.")

    def _array(self, array: LayerArray, key: Key, layer: int) -> Array:
        return array.prefix(self.tensors(self.capture(key)).read(array, layer), key.n).copy()

    def _read_marker(self) -> str | None:
        data = self.storage.read(paths.MARKER)
        if data is None:
            return None
        try:
            marker = json.loads(data)
            newer = marker["format_version"] > paths.FORMAT_VERSION
        except (ValueError, KeyError, TypeError) as error:
            raise AttnlakeError(
                f"{self.storage.url(paths.MARKER)} is damaged, or is not attnlake's. If this is a lake, "
                f'replace the file with {{"format_version": {paths.FORMAT_VERSION}}}.'
            ) from error
        if newer:
            raise AttnlakeError(
                f"The lake at {self.location} has format version {marker['format_version']}, and this "
                f"attnlake reads up to {paths.FORMAT_VERSION}. Upgrade attnlake."
            )
        return str(marker.get("id", ""))

    def _check_vacant(self) -> None:
        if self.storage.folder and self.storage.folder.is_file():
            raise AttnlakeError(f"{self.location} is a file. Give --lake a new or empty folder.")
        others = sorted(set(self.storage.names("")) - _HARMLESS)
        self.id = self._read_marker()  # Another process may just have made the lake.
        if others and self.id is None:
            raise AttnlakeError(
                f"{self.location} is not a lake and holds other things ({abridge(others, 3)}). "
                "Give --lake a new or empty folder."
            )

    def __reduce__(self) -> tuple[Callable[..., "Lake"], tuple[str, str | None]]:
        return _reopen, (self.location, self.id)

    def __repr__(self) -> str:
        return f"Lake({self.location!r})"


def _open_storage(location: Location) -> Storage:
    text = os.fspath(location)
    if text.startswith("s3://"):
        return S3Storage(text)
    if "://" in text or not text:
        raise AttnlakeError(f"{text!r} is no place for a lake. Give a folder or s3://bucket/path.")
    return LocalStorage(Path(text))


def _nearest(key: Key, keys: list[Key]) -> str:
    """The first field of the key that nothing matches, and what it could be."""
    for field, value in key._asdict().items():
        choices = sorted({getattr(other, field) for other in keys})
        if value not in choices:
            break
        keys = [other for other in keys if getattr(other, field) == value]
    if field in ("model", "family"):
        return f"no such {field}. {suggest(str(value), choices)}"
    message = f"no such {field}. It has {abridge(choices, 20)}."
    if field == "n":
        message += " `attnlake compute --lengths` adds shorter ones."
    return message


@functools.lru_cache(maxsize=4)
def _reopen(location: str, _id: str | None) -> Lake:
    """One object for each lake in a worker, so that a task reads only the commits since the last one."""
    return Lake(location)
