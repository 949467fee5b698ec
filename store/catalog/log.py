"""The numbered commits under `catalog/`.

A writer reads the log, decides what is still missing, and creates the next number only if it is
absent. The loser of a race reads on and decides again, so there is no lock to hold or to leave behind.

Every commit is kept twice, so that one damaged file loses nothing: at first in a copy beside it, and later
in a checkpoint.
"""

import itertools
import logging
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from attnlake.store.catalog import checkpoints
from attnlake.store.catalog.envelope import Envelope
from attnlake.store.catalog.reading import read_change
from attnlake.store.catalog.state import Catalog, Position
from attnlake.store.definitions.records import Change
from attnlake.store.errors import DamageError
from attnlake.store.files import paths
from attnlake.store.files.storage import Storage

COPY, VOID, SEAM = "copy", "void", "seam"
"""The suffixes beside a commit: its second copy; leave it out while it is unsound; take it though it follows
another commit than the one before it."""

_LONGEST_TAIL = 10_000
"""Within a job, this many records since the last checkpoint bring on the next."""
_COMMIT_COST = 10
"""Reading a commit takes as long as reading this many records in it."""

log = logging.getLogger("attnlake")


class Log:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._lock = threading.RLock()
        self._catalog: Catalog | None = None
        self._tail = 0
        self._is_short = False

    def read(self) -> Catalog:
        """The catalog as of now. Only commits not seen before are read."""
        with self._lock:
            last = self.head()
            if self._catalog is None or not self._skips_rightly(self._catalog.position):
                # Listed once, for a gap that the head does not yet reach over.
                last, self._tail = max([last, *self.listed()]), 0
                self._catalog = next(filter(self._fits, checkpoints.sound(self.storage)), None) or Catalog()
            try:
                self._catalog = self._read_on(self._catalog, last)
            except DamageError:
                self._catalog = None
                raise
            return self._catalog

    def commit(self, decide: Callable[[Catalog], Change]) -> Change:
        """Append what `decide` makes of the latest catalog, unless that is nothing."""
        while change := decide(catalog := self.read_whole()):
            number = catalog.position.commits + 1
            body = change.model_copy(update={"time": time.time()}).model_dump_json().encode()
            line = bytes(Envelope(body, catalog.position.crc))
            if self.storage.create(paths.commit_file(number), line):
                with suppress(OSError):
                    self.storage.write(paths.HEAD, b"%08d\n" % number * 2)
                    self.storage.replace(paths.commit_file(number, COPY), line)
                if self._tail + change.size >= _LONGEST_TAIL:
                    self.checkpoint(_LONGEST_TAIL)
                break
        return change

    def read_whole(self) -> Catalog:
        """For writers, who would give a missing commit's number to another, and delete its files."""
        with self._lock:
            catalog = self.read()
            if self._is_short:
                raise DamageError(self._shortfall(catalog))
            return catalog

    def checkpoint(self, tail: int = 1) -> None:
        """Write one, if at least that many records have come since the last. A full disk only puts it off."""
        with self._lock, suppress(OSError):
            self.read_whole()
            if self._tail < tail:
                return
            self.forget()  # Another process may have written one.
            catalog = self.read_whole()
            if self._tail >= tail:
                checkpoints.write(self.storage, catalog)
                self.forget()
                for number in self.listed(COPY):
                    if number <= catalog.position.commits and self.envelope(number, copy=False):
                        self.storage.remove(paths.commit_file(number, COPY))

    def forget(self) -> None:
        """Read the next catalog afresh."""
        with self._lock:
            self._catalog = None

    def head(self) -> int:
        """A lost tail would look like a shorter log, so writers note how far it reaches.

        The note may lag, never lead, and is written twice so that a torn one is known and ignored.
        """
        head = re.fullmatch(rb"(\d{8}\n)\1", self.storage.read(paths.HEAD) or b"")
        return int(head[1]) if head else 0

    def listed(self, suffix: str = r"\w+") -> set[int]:
        names = (re.fullmatch(rf"(\d{{8}})\.{suffix}", name) for name in self.storage.names(paths.CATALOG))
        return {int(name[1]) for name in names if name}

    def envelope(self, number: int, copy: bool = True) -> Envelope | None:
        """A commit if it is sound, or else its copy if that is."""
        found = Envelope.opened(self.storage.read(paths.commit_file(number)))
        if found or not copy:
            return found
        return Envelope.opened(self.storage.read(paths.commit_file(number, COPY)))

    def _read_on(self, catalog: Catalog, last: int) -> Catalog:
        position, changes = catalog.position, []
        known = range(position.commits + 1, last + 1)
        further = (self.storage.read(paths.commit_file(n)) for n in itertools.count(known.start + len(known)))
        lines = [*self.storage.read_many([paths.commit_file(number) for number in known])]
        lines += itertools.takewhile(lambda line: line is not None, further)
        was_short, self._is_short = self._is_short, False
        for number, line in enumerate(lines, known.start):
            if envelope := Envelope.opened(line) or self.envelope(number):
                if not follows(envelope, position.crc) and not self._has(number, SEAM):
                    raise foreign_commit(number)
                changes.append(read_change(envelope))
                position = Position(commits=number, crc=envelope.crc, skipped=position.skipped)
            elif self._has(number, VOID):
                position = Position(commits=number, skipped=(*position.skipped, number))
            elif max(self.listed(), default=0) < number:
                self._is_short = True  # What there is adds up to the lake as it once was.
                break
            else:
                raise damaged_commit(number)
        if position != catalog.position:
            catalog = catalog.after(changes)
            catalog.position = position
            self._tail += sum(_COMMIT_COST + change.size for change in changes)
        if self._is_short and not was_short:
            log.warning("This is the lake as it was at an earlier time. %s", self._shortfall(catalog))
        return catalog

    def _fits(self, checkpoint: Catalog) -> bool:
        """Whether it is of this log. Copying another lake over this one may have changed that."""
        position = checkpoint.position
        last = self.envelope(position.commits)
        return (last is None or last.crc == position.crc) and self._skips_rightly(position)

    def _skips_rightly(self, position: Position) -> bool:
        """A commit that is sound again counts again."""
        return not any(self.envelope(number) for number in position.skipped)

    def _has(self, number: int, suffix: str) -> bool:
        return self.storage.read(paths.commit_file(number, suffix)) is not None

    def _shortfall(self, catalog: Catalog) -> str:
        first = paths.commit_file(catalog.position.commits + 1)
        return (
            f"The catalog lacks its last commits, from {first} on, as that of a lake copied during a job "
            "does. Copy the lake again once the job has ended, or else run `attnlake verify --repair`."
        )


def follows(envelope: Envelope, crc: int) -> bool:
    """Unless that cannot be told."""
    return envelope.parent == crc or not (envelope.parent and crc)


def damaged_commit(number: int, suffix: str = "json") -> DamageError:
    return DamageError.of(f"The commit {paths.commit_file(number, suffix)}", "missing or wrong checksum")


def foreign_commit(number: int) -> DamageError:
    reason = "it follows another commit than the one before it, as after copying one lake over another"
    return DamageError.of(f"The commit {paths.commit_file(number)}", reason)
