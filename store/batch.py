"""Gathering the results of many tasks into few commits."""

import time
from collections.abc import Iterable

from attnlake.store.definitions.records import Model, Source
from attnlake.store.draft import commit
from attnlake.store.files.parts import NewPart
from attnlake.store.lake import Lake

_SECONDS, _BYTES, _PARTS = 60, 2**26, 6000


class Batch:
    """Finished parts, gathered so that many share a file and a commit. Use it in a `with`."""

    def __init__(self, lake: Lake, all_or_nothing: bool = False) -> None:
        self._lake, self._all_or_nothing = lake, all_or_nothing
        self._start()

    def __enter__(self) -> "Batch":
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        if kind is None or not self._all_or_nothing:
            self._commit()

    def add(self, parts: Iterable[NewPart], made_from: Iterable[Model | Source]) -> None:
        for part in parts:
            self._parts.append(part)
            self._bytes += part.frame.estimated_size()
        self._names |= {name.id: name for name in made_from}
        is_due = time.monotonic() - self._started > _SECONDS
        is_full = self._bytes > _BYTES or len(self._parts) >= _PARTS
        if (is_due or is_full) and not self._all_or_nothing:
            self._commit()

    def _start(self) -> None:
        self._parts: list[NewPart] = []
        self._names: dict[object, Model | Source] = {}
        self._bytes, self._started = 0.0, time.monotonic()

    def _commit(self) -> None:
        parts, names = self._parts, self._names
        self._start()
        if parts:
            commit(self._lake, parts=parts, made_from=names.values())
