"""A batch gathers the rows of many tasks into few files and few commits."""

import time
from collections.abc import Iterable

from attnlake.store.definitions.records import Model, Source
from attnlake.store.draft import commit
from attnlake.store.files.parts import NewPart
from attnlake.store.lake import Lake

_SECONDS, _BYTES, _PARTS = 60, 2**26, 6000
"""A batch commits as soon as it is this old or holds this much."""


class Batch:
    """A context manager that collects finished parts, and commits them from time to time and on exit.

    An `all_or_nothing` batch commits only once, on a clean exit.
    """

    def __init__(self, lake: Lake, all_or_nothing: bool = False) -> None:
        self._lake, self._all_or_nothing = lake, all_or_nothing
        self._start()

    def __enter__(self) -> "Batch":
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        if error_type is None or not self._all_or_nothing:
            self._commit()

    def add(self, parts: Iterable[NewPart], made_from: Iterable[Model | Source]) -> None:
        for part in parts:
            self._parts.append(part)
            self._bytes += part.frame.estimated_size()
        self._made_from |= {record.id: record for record in made_from}
        is_due = time.monotonic() - self._started > _SECONDS
        is_full = self._bytes > _BYTES or len(self._parts) >= _PARTS
        if (is_due or is_full) and not self._all_or_nothing:
            self._commit()

    def _start(self) -> None:
        self._parts: list[NewPart] = []
        self._made_from: dict[object, Model | Source] = {}
        self._bytes, self._started = 0.0, time.monotonic()

    def _commit(self) -> None:
        parts, made_from = self._parts, self._made_from
        self._start()
        if parts:
            commit(self._lake, parts=parts, made_from=made_from.values())
