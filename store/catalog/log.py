"""The commit log reads and appends the numbered commits under `catalog/`.

A writer reads the log, decides what is still missing, and creates the next number only if it is absent. The
loser of a race reads on and decides again, so there is no lock to hold or to leave behind.

Every commit is kept twice, so that one damaged file loses nothing: at first in a copy beside it, and later in
a checkpoint.
"""

import logging
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from attnlake.store.catalog import checkpoints
from attnlake.store.catalog.envelope import Envelope
from attnlake.store.catalog.state import Catalog, Position
from attnlake.store.definitions.records import Change
from attnlake.store.errors import DamageError
from attnlake.store.files import paths
from attnlake.store.files.storage import Storage

COPY = "copy"
"""The suffix of a commit's second copy."""
VOID = "void"
"""The suffix of a repair's marker that tells readers to skip a commit for as long as it is damaged."""
KEPT = "kept"
"""The suffix of a repair's marker for a lost commit that is no damage while checkpoints hold it."""
SEAM = "seam"
"""The suffix of a repair's marker that tells readers to accept a commit that follows another history."""

_LONGEST_TAIL = 10_000
"""A checkpoint is written during a job once this many records have been committed since the last one.

In a large lake it waits for half as many records as there are keys, since it holds the whole catalog.
"""
_COMMIT_COST = 10
"""Reading a commit takes as long as reading this many records in it."""

log = logging.getLogger("attnlake")


class CommitLog:
    """The reader and writer of one lake's commits. It keeps the last catalog that it read."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._lock = threading.RLock()
        self._catalog: Catalog | None = None
        self._records_since_checkpoint = self._keys_in_checkpoint = 0
        self._known_checkpoints: list[str] = []
        self._lacks_last_commits = False

    def read(self) -> Catalog:
        """Return the latest catalog. Only the commits that this object has not yet seen are read."""
        with self._lock:
            last = self.head()
            if self._catalog is None or not self._skipped_are_still_damaged(self._catalog.position):
                # The head may lag behind a missing commit, so list the folder once.
                last, self._records_since_checkpoint = max([last, *self.numbers()]), 0
                self._known_checkpoints = checkpoints.folders(self.storage)
                self._catalog = next(self.usable_checkpoints(), None) or Catalog()
            try:
                self._catalog = self._read_new_commits(self._catalog, last)
            except DamageError:
                self._catalog = None
                raise
            return self._catalog

    def commit(self, decide: Callable[[Catalog], Change]) -> Change:
        """Append the change that `decide` returns for the latest catalog, unless that change is empty."""
        while change := decide(catalog := self.read_whole()):
            number = catalog.position.commits + 1
            body = change.model_copy(update={"time": time.time()}).model_dump_json().encode()
            line = bytes(Envelope(body, catalog.position.crc))
            if self.storage.create(paths.commit_file(number), line):
                with suppress(OSError):
                    self.storage.write(paths.HEAD, b"%08d\n" % number * 2)
                    self.storage.replace(paths.commit_file(number, COPY), line)
                longest_tail = max(_LONGEST_TAIL, self._keys_in_checkpoint // 2)
                if self._records_since_checkpoint + change.size >= longest_tail:
                    self.checkpoint(longest_tail)
                break
        return change

    def read_whole(self) -> Catalog:
        """Return the latest catalog, but refuse one whose last commits are missing.

        A writer would give a missing commit's number to another commit, and delete its files.
        """
        with self._lock:
            catalog = self.read()
            if self._lacks_last_commits:
                raise DamageError(_missing_commits(catalog))
            return catalog

    def checkpoint(self, tail: int = 1) -> None:
        """Write a checkpoint if `tail` records have come since the last. A full disk only postpones it."""
        with self._lock, suppress(OSError):
            self.read_whole()
            if self._records_since_checkpoint < tail:
                return
            if checkpoints.folders(self.storage) != self._known_checkpoints:
                self.clear_cache()  # Another process has written one.
            catalog = self.read_whole()
            if self._records_since_checkpoint >= tail:
                checkpoints.write(self.storage, catalog)
                self._keys_in_checkpoint = len(catalog.keys)
                self.clear_cache()
                for number in self.numbers(COPY):
                    if number <= catalog.position.commits and self.envelope(number, copy=False):
                        self.storage.remove(paths.commit_file(number, COPY))

    def usable_checkpoints(self) -> Iterator[Catalog]:
        """Yield the catalogs of the sound checkpoints of this log, newest first."""
        return filter(self._is_of_this_log, checkpoints.read_all(self.storage))

    def clear_cache(self) -> None:
        with self._lock:
            self._catalog = None

    def head(self) -> int:
        """Return the number of the last commit that a writer noted, which shows if the log has lost its end.

        The note may lag but never leads. It holds the number twice, so that a torn note is known and ignored.
        """
        head = re.fullmatch(rb"(\d{8}\n)\1", self.storage.read(paths.HEAD) or b"")
        return int(head[1]) if head else 0

    def numbers(self, suffix: str = r"\w+") -> set[int]:
        """List the numbers of the files in `catalog/` that have the suffix."""
        names = (re.fullmatch(rf"(\d{{8}})\.{suffix}", name) for name in self.storage.names(paths.CATALOG))
        return {int(name[1]) for name in names if name}

    def envelope(self, number: int, copy: bool = True) -> Envelope | None:
        """Return a commit, or its copy if the commit is damaged and `copy` is true, or else None."""
        found = Envelope.from_bytes(self.storage.read(paths.commit_file(number)))
        if found or not copy:
            return found
        return Envelope.from_bytes(self.storage.read(paths.commit_file(number, COPY)))

    def _read_new_commits(self, catalog: Catalog, last: int) -> Catalog:
        position, changes = catalog.position, []
        first = position.commits + 1
        lines = self.storage.read_many([paths.commit_file(number) for number in range(first, last + 1)])
        while (line := self.storage.read(paths.commit_file(first + len(lines)))) is not None:
            lines.append(line)
        was_lacking, self._lacks_last_commits = self._lacks_last_commits, False
        for number, line in enumerate(lines, first):
            if envelope := Envelope.from_bytes(line) or self.envelope(number):
                if not envelope.follows(position.crc) and not self._has_marker(number, SEAM):
                    raise foreign_commit(number)
                changes.append(envelope.read_change())
                position = Position(commits=number, crc=envelope.crc, skipped=position.skipped)
            elif self._has_marker(number, VOID):
                position = Position(commits=number, skipped=(*position.skipped, number))
            elif max(self.numbers(), default=0) < number:
                self._lacks_last_commits = True  # The commits so far give the lake as it once was.
                break
            else:
                raise damaged_commit(number)
        if position != catalog.position:
            catalog = catalog.after(changes)
            catalog.position = position
            self._records_since_checkpoint += sum(_COMMIT_COST + change.size for change in changes)
        if self._lacks_last_commits and not was_lacking:
            log.warning("This is the lake as it was at an earlier time. %s", _missing_commits(catalog))
        return catalog

    def _is_of_this_log(self, checkpoint: Catalog) -> bool:
        """Return whether a checkpoint matches the commits. It may not if a lake was copied over this one."""
        position = checkpoint.position
        last = self.envelope(position.commits)
        return (last is None or last.crc == position.crc) and self._skipped_are_still_damaged(position)

    def _skipped_are_still_damaged(self, position: Position) -> bool:
        """Return false if a skipped commit has been restored, since that commit then counts again."""
        return not any(self.envelope(number) for number in position.skipped)

    def _has_marker(self, number: int, suffix: str) -> bool:
        return self.storage.read(paths.commit_file(number, suffix)) is not None


def _missing_commits(catalog: Catalog) -> str:
    first = paths.commit_file(catalog.position.commits + 1)
    return (
        f"The catalog lacks its last commits, from {first} on. This happens when a lake is copied during a "
        "job. Copy the lake again once the job has ended, or else run `attnlake verify --repair`."
    )


def damaged_commit(number: int, suffix: str = "json") -> DamageError:
    return DamageError.of(f"The commit {paths.commit_file(number, suffix)}", "missing or wrong checksum")


def foreign_commit(number: int) -> DamageError:
    reason = "it does not follow the commit before it, as happens after copying one lake over another"
    return DamageError.of(f"The commit {paths.commit_file(number)}", reason)
