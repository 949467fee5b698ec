"""Writing: data goes under fresh names, and one commit makes it visible."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import Capture, Change, Entry, Family, Model, Part, Record, Source
from attnlake.store.errors import AttnlakeError
from attnlake.store.files import paths
from attnlake.store.files.parts import NewPart, write_part
from attnlake.store.keys import Key
from attnlake.store.lake import Lake


class Draft:
    """The uncommitted work of one writer. Get one from `drafting`."""

    def __init__(self, lake: Lake) -> None:
        self._lake = lake
        self._parts: dict[tuple[int, tuple[int, ...]], Part] = {}
        self.paths: set[str] = set()

    def tensor_folder(self, key: Key) -> str:
        return self._claim(paths.tensor_folder(key))

    def commit(self, records: Iterable[Record] = (), parts: Iterable[NewPart] = ()) -> Change:
        """Add whichever of these the lake still lacks, all at once."""
        distinct = list({(record.type, record.id): record for record in records}.values())
        offered = list(parts)
        return self._lake.log.commit(lambda catalog: self._decide(catalog, distinct, offered))

    def _decide(self, catalog: Catalog, records: list[Record], parts: list[NewPart]) -> Change:
        if self.paths & catalog.abandoned:
            raise AttnlakeError(
                "This job stood still for so long that its unfinished files were reclaimed. Run it again."
            )
        catalog.check_names(records)
        new = [record for record in records if _is_new(catalog, record)]
        new += _completed(catalog, records)
        new += _revived(catalog, new)
        future = catalog.after([Change(put=tuple(new))])
        if any(isinstance(record, Entry) and record.capture not in future.captures for record in new):
            raise AttnlakeError("A capture was removed while this job relied on it. Run the job again.")
        for index, part in enumerate(parts):
            done = set() if part.replace else catalog.covered(part.slot, part.version)
            missing = tuple(n for n in part.covers if n not in done)
            if missing and future.has(part.owner):
                new.append(self._written(index, part, missing))
        if not new:
            return Change()
        self._lake.prepare_to_write()
        # Names are repeated, so that one damaged commit cannot orphan all that came after it.
        names = [catalog.stored(r) for r in records if isinstance(r, Model | Family | Source)]
        rivals = [old for part in parts for old in catalog.rivals(part.table, part.version, part.replace)]
        return Change(put=(*filter(None, names), *new), drop=tuple(rivals))

    def _written(self, index: int, part: NewPart, covers: tuple[int, ...]) -> Part:
        """Once, however many races the commit loses."""
        if (index, covers) not in self._parts:
            file = self._claim(paths.table_file(part.table.name))
            self._parts[index, covers] = write_part(self._lake.storage, file, part, covers)
        return self._parts[index, covers]

    def _claim(self, path: str) -> str:
        self._lake.prepare_to_write()
        self.paths.add(path)
        return path


def _is_new(catalog: Catalog, record: Record) -> bool:
    if isinstance(record, Capture) and (old := catalog.captures.get(record.id)):
        return record.tensors is not None and (old.tensors is None or record.arrays > old.arrays)
    return catalog.stored(record) is None


def _completed(catalog: Catalog, records: list[Record]) -> list[Record]:
    """The stored models of which the offered records know more."""
    pairs = [(catalog.models.get(r.name), r) for r in records if isinstance(r, Model)]
    return [full for old, offered in pairs if old and (full := old.completed_by(offered)) != old]


def _revived(catalog: Catalog, new: list[Record]) -> list[Record]:
    """The pruned keys of captures that get their tensors back, as ordinary keys again."""
    ids = [record.id for record in new if isinstance(record, Capture) and record.id in catalog.captures]
    return [Entry(key=entry.key, capture=id_) for id_ in ids for entry in catalog.served[id_] if entry.pruned]


@contextmanager
def drafting(lake: Lake) -> Iterator[Draft]:
    """A draft whose files are deleted on the way out, except those that were committed."""
    draft = Draft(lake)
    try:
        yield draft
    except BaseException:
        if not lake.storage.folder:
            draft.paths.clear()  # An interrupted request may yet commit them.
        raise
    finally:
        if draft.paths:
            catalog = lake.catalog()
            for path in draft.paths - catalog.paths - catalog.retired.keys():
                lake.storage.remove(path)


def commit(lake: Lake, records: Iterable[Record] = (), parts: Iterable[NewPart] = ()) -> Change:
    with drafting(lake) as draft:
        return draft.commit(records, parts)
