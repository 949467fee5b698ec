"""A lake, as its readers see it."""

import errno
import functools
import json
import os
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from attnlake.store.catalog.log import Log
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.arrays import ATTENTION, HIDDEN, Array, LayerArray
from attnlake.store.definitions.records import Capture, Change, Slot
from attnlake.store.errors import AttnlakeError, DamageError, OvertakenError
from attnlake.store.files import paths
from attnlake.store.files.local import LocalStorage
from attnlake.store.files.parts import read_parts
from attnlake.store.files.storage import Storage
from attnlake.store.keys import Key
from attnlake.store.runner import Result
from attnlake.store.wording import abridge, suggest

if TYPE_CHECKING:
    from attnlake.store.files.group_reader import GroupReader

Location = str | os.PathLike[str]

_ATTEMPTS = 10
_HARMLESS = {paths.SCRATCH, ".DS_Store", "lost+found"}


class Lake:
    """A lake in a folder or at `s3://bucket/path`. Opening one never creates it; `Lake.create` does."""

    def __init__(self, location: Location, *, must_exist: bool = True) -> None:
        self.storage = _open_storage(location)
        self.log = Log(self.storage)
        self._format = paths.FORMAT_VERSION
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

    @property
    def is_current(self) -> bool:
        """Whether it has this release's format."""
        return self._format == paths.FORMAT_VERSION

    def attention(
        self, model: str, family: str, realization: int, n: int, layer: int, head: int | None = None
    ) -> Array:
        """The attention between a key's nodes: (n, n), causal, each row summing to 1.

        It is the head mean, or that of one `head`, from 1, if the key was ingested with `--heads full`.
        """
        key = Key(model, family, realization, n)
        if head is None:
            return self._array(ATTENTION, key, layer)

        def read() -> Array:
            capture = self.capture(key)
            return self.tensors(capture).head(capture, layer, head)

        return self.retry_if_changed(read)[:n, :n].copy()

    def hidden(self, model: str, family: str, realization: int, n: int, layer: int) -> Array:
        """The hidden states of a key's nodes as they enter the layer: (n, d)."""
        return self._array(HIDDEN, Key(model, family, realization, n), layer)

    def catalog(self) -> Catalog:
        return self.log.read()

    def capture(self, key: Key) -> Capture:
        catalog = self.catalog()
        if entry := catalog.keys.get(key):
            return catalog.captures[entry.capture]
        raise AttnlakeError(
            f"The lake has no key ({key}): {_nearest(key, [entry.key for entry in catalog.keys])}"
        )

    def tensors(self, capture: Capture) -> "GroupReader":
        # Zarr is slow to import, and SQL does not need it.
        from attnlake.store.files.group_reader import GroupReader

        return GroupReader(self.storage, capture)

    def rows(self, catalog: Catalog, slots: Iterable[Slot]) -> dict[Slot, pl.DataFrame]:
        """Of those slots that have some. Each file is read once."""
        frames: dict[Slot, list[pl.DataFrame]] = defaultdict(list)
        parts = [part for slot in dict.fromkeys(slots) for part in catalog.parts_of(slot)]
        for part, frame in read_parts(self.storage, parts):
            frames[part.slot].append(frame)
        return {slot: pl.concat(found) for slot, found in frames.items()}

    def commit(self, decide: Callable[[Catalog], Change]) -> Change:
        """Append what `decide` makes of the latest catalog, unless that is nothing."""

        def decide_and_upgrade(catalog: Catalog) -> Change:
            if change := decide(catalog):
                self.upgrade()
            return change

        return self.log.commit(decide_and_upgrade)

    def prepare_to_write(self) -> None:
        if self.id is None:
            if self.storage.filesystem:
                self._check_conditional_writes()
            self.storage.create(paths.MARKER, _marker(uuid.uuid4().hex))
            self.id = self._read_marker()
        if not self.storage.writable:
            raise AttnlakeError(f"The lake at {self.location} is read-only. Work on a copy of it.")

    def upgrade(self) -> None:
        """Before anything of this format is committed. An older lake's files all stay as they are."""
        self.prepare_to_write()
        if not self.is_current:
            self.id = self._read_marker()  # A later release may have been here meanwhile.
            self.storage.replace(paths.MARKER, _marker(self.id))
            self._format = paths.FORMAT_VERSION
            self.log.checkpoint()  # The older commits have no copies.

    def retry_if_changed(self, work: Callable[[], Result]) -> Result:
        """Do the work, and again if another process has pruned or compacted what it was using."""
        gone: set[str] = set()
        for _ in range(_ATTEMPTS):
            try:
                return work()
            except OvertakenError:
                continue
            except DamageError as error:
                if error.path is None or error.path in gone or not self.has_given_up(error.path):
                    raise
                gone.add(error.path)
        return work()

    def has_given_up(self, path: str) -> bool:
        catalog = self.catalog()
        return path not in catalog.sizes and (path in catalog.abandoned or path in catalog.retired)

    def _array(self, array: LayerArray, key: Key, layer: int) -> Array:
        def read() -> Array:
            capture = self.capture(key)
            return self.tensors(capture).layer(capture, layer, frozenset([array])).prefix(key.n).arrays[array]

        return self.retry_if_changed(read).copy()

    def _read_marker(self) -> str | None:
        data = self.storage.read(paths.MARKER)
        if data is None:
            return None
        try:
            marker = json.loads(data)
            self._format = marker["format_version"]
            newer = self._format > paths.FORMAT_VERSION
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
        others = sorted(name for name in set(self.storage.names("")) - _HARMLESS if not paths.unit_of(name))
        self.id = self._read_marker()  # Another process may just have made the lake.
        if others and self.id is None:
            raise AttnlakeError(
                f"{self.location} is not a lake and holds other things ({abridge(others, 3)}). "
                "Give --lake a new or empty folder."
            )

    def _check_conditional_writes(self) -> None:
        """Refuse a server that lets two writers create the same file, since it would lose commits."""
        probe = paths.draft_beside(paths.MARKER)
        try:
            is_safe = self.storage.create(probe, b"first") and not self.storage.create(probe, b"second")
        except OSError as error:
            if error.errno != errno.ENOSYS:  # The server's answer was "not implemented".
                raise
            is_safe = False
        with suppress(PermissionError):  # Credentials that may not delete can still add to a lake.
            self.storage.remove(probe)
        if not is_safe:
            raise AttnlakeError(
                f"No lake was made at {self.location}, because its server does not honour If-None-Match on "
                "writes, so one job could overwrite another's commits. Upgrade the server, or keep the lake "
                "in a folder or on another server."
            )

    def __reduce__(self) -> tuple[Callable[..., "Lake"], tuple[str, str | None]]:
        return _reopen, (self.location, self.id)

    def __repr__(self) -> str:
        return f"Lake({self.location!r})"


def _marker(id_: str | None) -> bytes:
    return json.dumps({"format_version": paths.FORMAT_VERSION, "id": id_}).encode() + b"\n"


def _open_storage(location: Location) -> Storage:
    text = os.fspath(location)
    if text.startswith("s3://"):
        try:
            from attnlake.store.files.s3 import S3Storage
        except ImportError as error:
            raise AttnlakeError("A lake on S3 needs the s3 extra: pip install '.[s3]'.") from error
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
