"""The class `Lake` opens or creates a lake, reads its tensors and rows, and commits changes to it."""

import copy
import errno
import functools
import json
import os
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

import polars as pl

from attnlake.store.catalog.log import CommitLog
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.arrays import ATTENTION, FINAL_HIDDEN, HIDDEN, Array, LayerArray
from attnlake.store.definitions.records import (
    Capture,
    Change,
    Command,
    Entry,
    InputFile,
    Part,
    Record,
    Slot,
    Tag,
)
from attnlake.store.definitions.tables import NODES
from attnlake.store.errors import AttnlakeError, DamageError, OvertakenError
from attnlake.store.files import paths
from attnlake.store.files.local import LocalStorage
from attnlake.store.files.parts import read_parts
from attnlake.store.files.raw_attention import raw_attention
from attnlake.store.files.storage import Storage
from attnlake.store.keys import Key, RunId, place_of_head
from attnlake.store.runner import Result
from attnlake.store.wording import abridge, suggest

if TYPE_CHECKING:
    from attnlake.store.files.group_reader import GroupReader

Location = str | os.PathLike[str]
AnyRecord = TypeVar("AnyRecord", bound=Record)

_ATTEMPTS = 10
_ALLOWED_IN_EMPTY_FOLDER = {paths.SCRATCH, ".DS_Store", "lost+found"}


class Lake:
    """A lake holds the attention, hidden states and results of everything that has been run.

    `location` is a folder or `s3://bucket/path`. Opening never creates a lake; `Lake.create` does. If there
    is no lake at `location`, an `AttnlakeError` is raised, unless `must_exist` is false. In that case a new
    or empty place opens as an empty lake, which is created by the first write.
    """

    def __init__(self, location: Location, *, must_exist: bool = True) -> None:
        self.storage = _open_storage(location)
        self.log = CommitLog(self.storage)
        self.command: Command | None = None
        """The command under which this object's commits go into the history."""
        self._format = paths.FORMAT_VERSION
        self.id = self._read_marker()
        if self.id is None:
            if must_exist:
                raise AttnlakeError(
                    f"There is no lake at {self.location}. "
                    "Name one with --lake, or make one with `attnlake run` or `attnlake ingest`."
                )
            self._require_empty()

    @classmethod
    def create(cls, location: Location) -> "Lake":
        """Open the lake at `location`, a folder or `s3://bucket/path`, and create it if there is none.

        A place that holds other files and no lake is refused.
        """
        lake = cls(location, must_exist=False)
        lake.prepare_to_write()
        return lake

    @property
    def location(self) -> str:
        """The absolute path of the lake's folder, or its `s3://` URL."""
        return self.storage.location

    @property
    def is_current(self) -> bool:
        """Return whether the lake has the format that this release writes."""
        return self._format == paths.FORMAT_VERSION

    def attention(
        self,
        model: str,
        family: str,
        realization: int,
        n: int | None = None,
        layer: int | None = None,
        head: int | str | None = None,
        *,
        raw: bool = False,
    ) -> Array:
        """Return one layer's attention between a prompt's nodes, as a causal (n, n) array.

        `model` is the model's name in the lake, `family` the kind of input, `realization` which input of that
        family (from 0), and `n` the prompt's length in nodes, which can be left out if the realization has
        only one. `layer` must be given. It and `head` count from 1. The result is the mean over heads unless
        `head` is given, which needs an ingest with `--heads full`. A name such as `L9H9` gives the layer too.

        Each head's rows leave out the lead and are rescaled to sum to 1. With `raw`, which also needs
        `--heads full`, they are the model's own weights, and sum to 1 minus the lead's share.
        """
        if isinstance(head, str):
            layer, head = _named_head(head, layer)
        key, layer = self._key(RunId(model, family, realization), n), _given_layer(layer)
        if raw:
            return self.retry_if_changed(functools.partial(self._read_raw_attention, key, layer, head))
        return self._read_array(ATTENTION, key, layer, head)

    def hidden(
        self, model: str, family: str, realization: int, n: int | None = None, layer: int | None = None
    ) -> Array:
        """Return the hidden states of a prompt's nodes as they enter a layer: (n, the model's width).

        `model` is the model's name in the lake, `family` the kind of input, `realization` which input of that
        family (from 0), and `n` the prompt's length in nodes, which can be left out if the realization has
        only one. `layer` must be given, and counts from 1. In a model of L blocks, a key that was scored also
        has layer L + 1, which is the last block's output before the final norm.
        """
        return self._read_array(HIDDEN, self._key(RunId(model, family, realization), n), _given_layer(layer))

    def catalog(self) -> Catalog:
        return self.log.read()

    def capture(self, key: Key) -> Capture:
        catalog = self.catalog()
        if entry := catalog.keys.get(key):
            return catalog.captures[entry.capture]
        reason = _why_missing(key, [entry.key for entry in catalog.keys])
        raise AttnlakeError(f"The lake has no key ({key}): {reason}")

    def nodes(self, key: Key) -> pl.DataFrame:
        """Return all the nodes of the key's capture, which may be more than n."""
        slot = NODES.slot(self.capture(key).id)
        seen = self.rows(self.catalog(), [slot])
        if not seen:
            raise AttnlakeError(f"The nodes of ({key}) were set aside by a repair. Repeat their ingest.")
        return seen[slot]

    def tensors(self, capture: Capture) -> "GroupReader":
        # Zarr is slow to import, and SQL does not need it.
        from attnlake.store.files.group_reader import GroupReader

        return GroupReader(self.storage, capture)

    def rows(self, catalog: Catalog, slots: Iterable[Slot]) -> dict[Slot, pl.DataFrame]:
        """Return the rows of each slot that has any. Each file is read once."""
        frames: dict[Slot, list[pl.DataFrame]] = defaultdict(list)
        parts = [part for slot in dict.fromkeys(slots) for part in catalog.parts_of(slot)]
        for part, frame in read_parts(self.storage, parts):
            frames[part.slot].append(frame)
        return {slot: pl.concat(found) for slot, found in frames.items()}

    def commit(self, decide: Callable[[Catalog], Change]) -> Change:
        """Commit the change that `decide` returns for the latest catalog, unless that change is empty.

        A command enters the history with its first commit, so a command that changes nothing has no row.
        """
        change = Change()

        def decide_and_upgrade(catalog: Catalog) -> Change:
            nonlocal change
            if change := decide(catalog):
                self.upgrade()
                if self.command and self.command.id not in catalog.history:
                    return change.model_copy(update={"put": (self.command, *change.put)})
            return change

        self.log.commit(decide_and_upgrade)
        return change

    @contextmanager
    def under_command(self, command: Command) -> Iterator["Lake"]:
        """Yield a copy of this object whose commits belong to the command. Other threads can use this one."""
        recording = copy.copy(self)
        recording.command = command
        try:
            yield recording
        finally:
            self.id, self._format = recording.id, recording._format

    @property
    def is_in_history(self) -> bool:
        """Return whether the running command has changed the lake."""
        return self.command is not None and self.command.id in self.catalog().history

    @property
    def repeats_a_command(self) -> bool:
        """Return whether the running command has changed the lake before, with the same options."""
        earlier = {(row.name, row.options) for row in self.catalog().history.values()}
        return self.command is not None and (self.command.name, self.command.options) in earlier

    def amend_command(self, **fields: object) -> None:
        """Add to the running command's row what has been found out since it began."""
        self.command = self.command and self.command.model_copy(update=fields)

    def add_files(self, files: Iterable[InputFile]) -> None:
        """Add input files to the running command's row."""
        self.amend_command(
            files=tuple(dict.fromkeys([*(self.command.files if self.command else ()), *files]))
        )

    def linked_to_command(self, record: AnyRecord) -> AnyRecord:
        """Return a new key, tag or part with the running command as its maker, unless it has a maker."""
        if self.command and isinstance(record, Entry | Tag | Part) and record.made_by is None:
            return cast(AnyRecord, record.model_copy(update={"made_by": self.command.id}))
        return record

    def prepare_to_write(self) -> None:
        """Create the lake if it does not exist yet, and refuse a read-only lake."""
        if self.id is None:
            if self.storage.filesystem:
                self._check_conditional_writes()
            self.storage.create(paths.MARKER, _marker(uuid.uuid4().hex))
            self.id = self._read_marker()
        if not self.storage.writable:
            raise AttnlakeError(f"The lake at {self.location} is read-only. Work on a copy of it.")

    def upgrade(self) -> None:
        """Mark the lake as having this release's format, before a commit. No other file is rewritten."""
        self.prepare_to_write()
        if not self.is_current:
            self.id = self._read_marker()  # A later release may have been here meanwhile.
            self.storage.replace(paths.MARKER, _marker(self.id))
            self._format = paths.FORMAT_VERSION
            self.log.checkpoint()  # The older commits have no copies.

    def retry_if_changed(self, work: Callable[[], Result]) -> Result:
        """Call `work`, and call it again if another process pruned or compacted what it was using."""
        gone: set[str] = set()
        for _ in range(_ATTEMPTS):
            try:
                return work()
            except OvertakenError:
                continue
            except DamageError as error:
                if error.path is None or error.path in gone or not self.has_dropped(error.path):
                    raise
                gone.add(error.path)
        return work()

    def has_dropped(self, path: str) -> bool:
        """Return whether the catalog has let go of a path, so that a missing file there is no damage."""
        catalog = self.catalog()
        return path not in catalog.sizes and (path in catalog.abandoned or path in catalog.retired)

    def _key(self, run: RunId, n: int | None) -> Key:
        """Return the run's key of length `n`, or its only key if `n` is None."""
        if n is not None:
            return Key(*run, n)
        catalog = self.catalog()
        keys = sorted(entry.key for entry in catalog.keys.where(**run._asdict()))
        if not keys:
            reason = _why_missing(run, [entry.key for entry in catalog.keys])
            raise AttnlakeError(f"The lake has no key ({run}): {reason}")
        if len(keys) > 1:
            choices = abridge([key.n for key in keys], 20)
            raise AttnlakeError(f"The lake has ({run}) at several lengths. Choose n from: {choices}.")
        return keys[0]

    def _read_raw_attention(self, key: Key, layer: int, head: int | None) -> Array:
        capture = self.capture(key)
        averaged = []
        if self.catalog().models[key.model].pool == "mean" and not capture.is_text:
            nodes = self.nodes(key).filter(pl.col("node") <= key.n, pl.col("tokens").list.len() > 1)
            averaged = (nodes["node"] - 1).to_list()
        return raw_attention(self.tensors(capture), capture, key.n, layer, head, averaged)

    def _read_array(self, array: LayerArray, key: Key, layer: int, head: int | None = None) -> Array:
        def read() -> Array:
            capture = self.capture(key)
            reader = self.tensors(capture)
            if head is not None:
                return reader.head(capture, layer, head)[: key.n, : key.n]
            is_final = array is HIDDEN and layer == capture.final_layer
            wanted, number = (FINAL_HIDDEN, capture.layers[-1]) if is_final else (array, layer)
            return reader.layer(capture, number, frozenset([wanted])).prefix(key.n).arrays[wanted]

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

    def _require_empty(self) -> None:
        if self.storage.folder and self.storage.folder.is_file():
            raise AttnlakeError(f"{self.location} is a file. Give --lake a new or empty folder.")
        names = set(self.storage.names("")) - _ALLOWED_IN_EMPTY_FOLDER
        others = sorted(name for name in names if not paths.item_containing(name))
        self.id = self._read_marker()  # Another process may just have made the lake.
        if others and self.id is None:
            raise AttnlakeError(
                f"{self.location} is not a lake and holds other things ({abridge(others, 3)}). "
                "Give --lake a new or empty folder."
            )

    def _check_conditional_writes(self) -> None:
        """Refuse a server that lets two writers create the same file, since it would lose commits."""
        probe = paths.temporary_beside(paths.MARKER)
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

    def __copy__(self) -> "Lake":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> tuple[Callable[..., "Lake"], tuple[str, str | None, Command | None]]:
        return _in_worker, (self.location, self.id, self.command)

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
            raise AttnlakeError("A lake on S3 needs s3fs: pip install s3fs.") from error
        return S3Storage(text)
    if "://" in text or not text:
        raise AttnlakeError(f"{text!r} cannot be the location of a lake. Give a folder or s3://bucket/path.")
    return LocalStorage(Path(text))


def _given_layer(layer: int | None) -> int:
    """Refuse a call without a layer. The parameter has a default only because it follows `n`."""
    if layer is None:
        raise TypeError("The layer is missing. Where n is left out, give the layer by name, as in layer=12.")
    return layer


def _named_head(name: str, layer: int | None) -> tuple[int, int]:
    if (place := place_of_head(name)) is None or layer not in (None, place[0]):
        raise AttnlakeError(
            f"The head cannot be {name!r}. Give a layer and a head from 1, or only a name such as 'L9H9'."
        )
    return place


def _why_missing(key: Key | RunId, keys: list[Key]) -> str:
    """Say which is the first field of the key that matches no stored key, and what it could be."""
    for field, value in key._asdict().items():
        choices = sorted({getattr(other, field) for other in keys})
        if value not in choices:
            break
        keys = [other for other in keys if getattr(other, field) == value]
    if field in ("model", "family"):
        return f"it has no such {field}. {suggest(str(value), choices)}"
    message = f"it has no such {field}. Choose from: {abridge(choices, 20)}."
    if field == "n":
        message += " `attnlake compute --lengths` adds shorter ones."
    return message


def _in_worker(location: str, id_: str | None, command: Command | None) -> Lake:
    lake = copy.copy(_reopen(location, id_))
    lake.command = command
    return lake


@functools.lru_cache(maxsize=4)
def _reopen(location: str, _id: str | None) -> Lake:
    """Keep one `Lake` for each lake in a worker, so that a task reads only the commits since the last."""
    return Lake(location)
