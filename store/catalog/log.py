"""The numbered commits under `catalog/`.

A writer reads the log, decides what is still missing, and creates the next number only if it is
absent. The loser of a race reads on and decides again, so there is no lock to hold or to leave behind.
"""

import re
import threading
import time
import zlib
from collections.abc import Callable
from contextlib import suppress

from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import Change
from attnlake.store.errors import DamageError
from attnlake.store.files import paths
from attnlake.store.files.storage import Storage

_RECORD = re.compile(rb'\{"crc": (\d+), "change": (.*)\}\n', re.DOTALL)


class Log:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._lock = threading.Lock()
        self._catalog = Catalog()
        self._voided: set[int] = set()

    def read(self) -> Catalog:
        """The catalog as of now. Only commits not seen before are read."""
        with self._lock:
            last, voided = self._list()
            if voided != self._voided or last < self._catalog.commits:
                self._catalog, self._voided = Catalog(), voided
            changes = []
            for number, change in self._load(range(self._catalog.commits + 1, last + 1), voided):
                if change is None:
                    raise damaged_commit(number)
                changes.append(change)
            if changes:
                self._catalog = self._catalog.after(changes)
            return self._catalog

    def commit(self, decide: Callable[[Catalog], Change]) -> Change:
        """Append what `decide` makes of the latest catalog, unless that is nothing."""
        while change := decide(catalog := self.read()):
            body = change.model_copy(update={"time": time.time()}).model_dump_json().encode()
            record = b'{"crc": %d, "change": %s}\n' % (zlib.crc32(body), body)
            if self._storage.create(paths.commit_file(catalog.commits + 1), record):
                with suppress(OSError):
                    self._storage.write(paths.HEAD, b"%08d\n" % (catalog.commits + 1) * 2)
                break
        return change

    def damaged(self) -> list[int]:
        """The commits that are missing or fail their checksum."""
        last, voided = self._list()
        return [number for number, change in self._load(range(1, last + 1), voided) if change is None]

    def void(self, number: int) -> None:
        """Have every reader skip a commit."""
        self._storage.create(paths.commit_file(number, "void"), b"")

    def _list(self) -> tuple[int, set[int]]:
        """The last commit's number, and the numbers to skip."""
        # A lost tail would look like a shorter log, so writers note how far it reaches. The note may lag,
        # never lead, and is written twice so that a torn one is known and ignored.
        head = re.fullmatch(rb"(\d{8}\n)\1", self._storage.read(paths.HEAD) or b"")
        names = (re.fullmatch(r"(\d{8})\.(json|void)", name) for name in self._storage.names(paths.CATALOG))
        found = [(int(name[1]), name[2]) for name in names if name]
        last = max(int(head[1]) if head else 0, *(n for n, _ in found), 0)
        return last, {n for n, suffix in found if suffix == "void"}

    def _load(self, numbers: range, voided: set[int]) -> list[tuple[int, Change | None]]:
        records = self._storage.read_many([paths.commit_file(number) for number in numbers])
        return [
            (number, Change() if number in voided else _parse(record))
            for number, record in zip(numbers, records, strict=True)
        ]


def damaged_commit(number: int) -> DamageError:
    return DamageError.of(f"The catalog entry {paths.commit_file(number)}", "missing or wrong checksum")


def _parse(record: bytes | None) -> Change | None:
    match = _RECORD.fullmatch(record or b"")
    if not match or zlib.crc32(match[2]) != int(match[1]):
        return None
    return Change.model_validate_json(match[2])
