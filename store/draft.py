"""A draft adds results to a lake: it writes files under fresh names, and one commit makes them visible."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import polars as pl

from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import (
    Capture,
    Change,
    Command,
    Entry,
    Family,
    Model,
    OwnerId,
    Part,
    Record,
    Slot,
    Source,
    Tag,
    paths_of,
)
from attnlake.store.errors import AttnlakeError, OvertakenError
from attnlake.store.files import paths
from attnlake.store.files.parts import NewPart, read_parts, write_parts
from attnlake.store.keys import Key, ModelId, RunId, SourceId
from attnlake.store.lake import Lake
from attnlake.store.wording import abridge

log = logging.getLogger("attnlake")


class Draft:
    """The uncommitted work of one writer. Get one from `drafting`."""

    def __init__(self, lake: Lake) -> None:
        self._lake, self._skipped = lake, lake.catalog().position.skipped
        self._files: dict[object, list[Part]] = {}
        self.paths: set[str] = set()
        """The paths that this draft has written and is not known to have committed."""

    def tensor_folder(self, key: Key) -> str:
        return self._claim(paths.tensor_folder(key))

    def write(self, parts: Sequence[NewPart]) -> list[Part]:
        """Write parts of one table into one new file, and return their uncommitted records."""
        path = self._claim(paths.table_file(parts[0].table.name))
        return list(map(self._lake.linked_to_command, write_parts(self._lake.storage, path, parts)))

    def commit(
        self,
        records: Iterable[Record] = (),
        parts: Iterable[NewPart] = (),
        made_from: Iterable[Model | Source] = (),
    ) -> Change:
        """Add, in one commit, those records and parts that the lake still lacks.

        `made_from` lists the models and sources that the results came from, unless they are among `records`.
        If one of them has since been removed or redefined, its results are left out.
        """
        distinct = list({(record.type, record.id): record for record in records}.values())
        parts, made_from = list(parts), list(made_from)
        return self.conclude(lambda catalog: self._decide(catalog, distinct, parts, made_from))

    def conclude(self, decide: Callable[[Catalog], Change]) -> Change:
        """Commit the change that `decide` returns, unless this draft's files were reclaimed meanwhile."""

        def checked(catalog: Catalog) -> Change:
            was_repaired = catalog.position.skipped != self._skipped
            if self.paths & catalog.abandoned or (self.paths and was_repaired):
                raise AttnlakeError(
                    "This job's unfinished files were reclaimed, because the lake was repaired meanwhile or "
                    "the job made no progress for a day. Run the job again."
                )
            return decide(catalog)

        change = self._lake.commit(checked)
        self.paths -= paths_of(change.put)
        return change

    def _decide(
        self, catalog: Catalog, records: list[Record], parts: list[NewPart], made_from: list[Model | Source]
    ) -> Change:
        catalog.check_names(records)
        if stale := {record.id for record in made_from if not catalog.has_unchanged(record)}:
            log.warning("Left out the results of %s, which another job removed meanwhile.", abridge(stale))
            records = [
                r for r in records if not (isinstance(r, Entry | Tag) and _comes_from(catalog, r.run, stale))
            ]
            parts = [part for part in parts if not _comes_from(catalog, part.owner, stale)]
        new = _new_records(catalog, records)
        new = [r if catalog.stored(r) else self._lake.linked_to_command(r) for r in new]
        future = catalog.after([Change(put=tuple(new))]) if new else catalog
        if not all(future.has(record.capture) for record in new if isinstance(record, Entry)):
            raise OvertakenError("A capture was removed while this job relied on it. Run the job again.")
        owners = set(filter(future.has, {part.owner for part in parts}))
        written = self._write_missing(catalog, [part for part in parts if part.owner in owners])
        new += [*written, *self._rewrite_remainders(catalog, written)]
        # Names are repeated, so that one lost commit cannot orphan all that came after it.
        names = [catalog.stored(r) for r in records if isinstance(r, Model | Family | Source)]
        return Change(put=(*filter(None, names), *new)) if new else Change()

    def _write_missing(self, catalog: Catalog, parts: list[NewPart]) -> list[Part]:
        """Write the rows of these parts that the lake lacks, in one file for each table."""
        tables: dict[str, dict[tuple[int, tuple[int, ...]], NewPart]] = defaultdict(dict)
        seen: dict[Slot, set[int]] = defaultdict(set)
        for part in parts:
            slot, done = part.slot, seen[part.slot]
            if not part.replace:
                catalog.check_function(part.table, part.version)
                done = done | catalog.covered(slot, part.version)
            if missing := tuple(n for n in part.covers if n not in done):
                tables[part.table.name][id(part), missing] = part.only(missing)
                seen[slot].update(missing)
        written = []
        for table in tables.values():
            if (contents := tuple(table)) not in self._files:  # Write once, however often the commit retries.
                self._files[contents] = self.write(list(table.values()))
            written += self._files[contents]
        return written

    def _rewrite_remainders(self, catalog: Catalog, new: list[Part]) -> list[Part]:
        """Write again the rows for other lengths of each old part that a new part overlaps and so evicts."""
        covered: dict[Slot, set[int]] = defaultdict(set)
        for part in new:
            if catalog.accepts_version(part.slot.table, part.version):  # Otherwise the whole table goes.
                covered[part.slot].update(part.covers)
        spared = {
            old: tuple(n for n in old.covers if n not in covers)
            for slot, covers in covered.items()
            for old in catalog.parts_of(slot)
            if covers & set(old.covers) and not covers >= set(old.covers)
        }
        tables = defaultdict(list)
        for old, frame in read_parts(self._lake.storage, spared):
            tables[old.slot.table].append(NewPart.copy_of(old, frame).only(spared[old]))
        return [part for parts in tables.values() for part in self.write(parts)]

    def _claim(self, path: str) -> str:
        self._lake.prepare_to_write()
        self.paths.add(path)
        return path


def _comes_from(catalog: Catalog, owner: OwnerId, names: set[str | SourceId]) -> bool:
    """Return whether the owner belongs to one of the named models or sources."""
    if isinstance(owner, ModelId):
        return owner.model in names
    if isinstance(owner, RunId):
        return owner.model in names or owner.source in names
    if isinstance(owner, SourceId):
        return owner in names
    capture = catalog.captures.get(owner)
    return capture is not None and capture.first_key.model in names


def _new_records(catalog: Catalog, records: list[Record]) -> list[Record]:
    """Return the records that the lake lacks, or that add something to the record that it has."""
    new: list[Record] = [r for r in records if not isinstance(r, Capture) and catalog.stored(r) is None]
    served = {record.capture for record in new if isinstance(record, Entry)}
    restored = []
    for record in records:
        old = None if isinstance(record, Entry | Tag) else catalog.stored(record)
        match record, old:
            case Model(), Model() if (completed := old.completed_by(record)) != old:
                new.append(completed)
            case Family(), Family() if (updated := old.updated_by(record)) != old:
                new.append(updated)
            case Source(), Source() if record.record and record != old:
                new.append(record)  # The same data, from a row that has moved or has other labels.
            case Command(), Command() if old.seconds is None and record.seconds is not None:
                new.append(record)  # It was still running at an earlier merge.
            case Capture(), None if record.id in served:
                new.append(record)
            case Capture(), Capture() if (capture := old.updated_by(record)) != old:
                new.append(capture)
                restored += [record.id] if record.improves_on(old) else []
    if restored:  # Their pruned keys are ordinary keys again.
        pruned = catalog.keys.where(pl.col("capture_id").is_in(restored), pruned=True)
        new += [entry.model_copy(update={"pruned": False}) for entry in pruned]
    return new


@contextmanager
def drafting(lake: Lake) -> Iterator[Draft]:
    """Yield a draft, and on the way out delete those of its files that were not committed."""
    draft = Draft(lake)
    try:
        yield draft
    except BaseException:
        # A commit may have gone through unseen. On S3, an interrupted request may yet do so.
        if draft.paths and lake.storage.folder:
            catalog = lake.catalog()
            for path in draft.paths - catalog.paths - catalog.retired.keys():
                lake.storage.remove(path)
        raise
    for path in draft.paths:
        if lake.storage.folder or path not in lake.catalog().sizes:  # A retried request may have won unseen.
            lake.storage.remove(path)


def commit(
    lake: Lake,
    records: Iterable[Record] = (),
    parts: Iterable[NewPart] = (),
    made_from: Iterable[Model | Source] = (),
) -> Change:
    """Add records and table rows to the lake in one commit, for results that have no tensors."""
    with drafting(lake) as draft:
        return draft.commit(records, parts, made_from)
