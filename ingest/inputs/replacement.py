"""Bringing a family in the lake into line with its file, after the file has been edited."""

import logging
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from attnlake.ingest.inputs.sample import Sample
from attnlake.store.catalog.dependents import records_of_sources, unused_captures
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.answer_tables import RECORD_LABELS
from attnlake.store.definitions.records import Change, Entry, OwnerId, Part, Record, Slot, Source, Tag
from attnlake.store.draft import drafting
from attnlake.store.errors import NameTakenError, OvertakenError
from attnlake.store.files.parts import NewPart, read_parts
from attnlake.store.keys import RunId, SourceId
from attnlake.store.lake import Lake
from attnlake.store.wording import abridge

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class Replacement:
    """The ways in which the lake differs from the files of some families."""

    stale: tuple[Source, ...] = ()
    """The lake's sources that the files no longer have, or have with other data."""
    changed: tuple[Sample, ...] = ()
    """The samples that the files now have in the place of stale sources."""
    added: tuple[Sample, ...] = ()
    """The samples that the lake lacks, which may be stale ones under new numbers."""

    @classmethod
    def of(cls, catalog: Catalog, samples: Sequence[Sample]) -> "Replacement":
        """Compare the lake with the samples, which must include every realization that both have."""
        changed = [sample for sample in samples if sample.has_other_data(catalog)]
        sound = {each.source.id for each in samples} - {each.source.id for each in changed}
        stored = stored_realizations(catalog, samples)
        return cls(
            stale=tuple(catalog.sources[id_] for id_ in sorted(stored - sound)),
            changed=tuple(changed),
            added=tuple(sample for sample in samples if sample.source.id not in stored),
        )

    def __bool__(self) -> bool:
        return bool(self.stale)

    def applied_to(self, catalog: Catalog) -> Catalog:
        """Return the catalog as it will be, apart from the new rows. Nothing is written."""
        if not self:
            return catalog
        moved = [
            part.model_copy(update={"slot": Slot.of(part.slot.table, owner, part.slot.detail)})
            for part, owner in self._moved_parts(catalog).items()
        ]
        return catalog.after([self._change(catalog, moved)])

    def commit(self, lake: Lake) -> None:
        """Make the change in one commit. Every model keeps its keys for data that have only moved."""
        before = lake.catalog()
        after = self.applied_to(before)
        tables: dict[str, list[NewPart]] = defaultdict(list)
        for sample in self._successors():
            for part in sample.lacking_parts(after):
                tables[part.table.name].append(part)
        moved = self._moved_parts(before)
        for old, frame in read_parts(lake.storage, moved):
            tables[old.slot.table].append(replace(NewPart.copy_of(old, frame), owner=moved[old]))
        with drafting(lake) as draft:
            parts = [part for new in tables.values() for part in draft.write(new)]
            change = draft.conclude(lambda catalog: self._change(catalog, parts))
        keys = [sum(isinstance(each, Entry) for each in records) for records in (change.drop, change.put)]
        log.info(
            "--replace took out %s keys, and put %s of them back under new numbers.",
            *(f"{k:,}" for k in keys),
        )

    def _successors(self) -> list[Sample]:
        digests = {source.digest for source in self.stale}
        return [*self.changed, *(sample for sample in self.added if sample.source.digest in digests)]

    def _new_places(self) -> dict[SourceId, SourceId]:
        """Return where the data of stale sources now are. Records with equal data are paired in order."""
        predecessors: dict[str, deque[SourceId]] = defaultdict(deque)
        for source in self.stale:
            predecessors[source.digest].append(source.id)
        return {
            predecessors[sample.source.digest].popleft(): sample.source.id
            for sample in sorted(self._successors(), key=lambda sample: sample.source.id)
            if predecessors[sample.source.digest]
        }

    def _moved_parts(self, catalog: Catalog) -> dict[Part, OwnerId]:
        """Return the new owner of each moved prompt's labels, and of each model's rows for that prompt."""
        places = {
            old: new for old, new in self._new_places().items() if catalog.families[old.family].kind.is_whole
        }
        moved: dict[Part, OwnerId] = {}
        for part in records_of_sources(catalog, [catalog.sources[old] for old in places]):
            if isinstance(part, Part) and isinstance(owner := part.slot.owner, RunId):
                moved[part] = RunId(owner.model, *places[owner.source])
            elif (
                isinstance(part, Part)
                and isinstance(owner, SourceId)
                and part.slot.table == RECORD_LABELS.name
            ):
                moved[part] = places[owner]
        return moved

    def _change(self, catalog: Catalog, parts: list[Part]) -> Change:
        if any(catalog.sources.get(source.id) != source for source in self.stale):
            raise OvertakenError("Another job has replaced this family meanwhile. Run the command again.")
        dropped = records_of_sources(catalog, self.stale)
        of_source: dict[SourceId, list[Entry | Tag]] = defaultdict(list)
        for record in dropped:
            if isinstance(record, Entry | Tag):
                of_source[record.run.source].append(record)
        put: list[Record] = [*{sample.family.name: sample.family for sample in self.changed}.values()]
        put += [sample.source for sample in self._successors()]
        put += [_moved(record, new) for old, new in self._new_places().items() for record in of_source[old]]
        change = Change(drop=tuple(dropped), put=(*put, *parts))
        return Change(drop=(*dropped, *unused_captures(catalog.after([change]))), put=change.put)


def refuse_differences(catalog: Catalog, taken: Sequence[Sample], others: Sequence[Sample]) -> None:
    """Refuse an ingest that would mix old and new rows.

    `others` has what the files now say of the realizations that the lake has and the ingest leaves out.
    """
    replacement = Replacement.of(catalog, [*taken, *others])
    changed = {sample.source.id for sample in replacement.changed}
    # An earlier step of the same study may only have planned a source, and will give it its fields.
    relabelled = {
        each.source.id for each in others if catalog.covered(each.slot) and each.has_new_fields(catalog)
    }
    absent = {source.id for source in replacement.stale} - changed
    differences = {
        "The name is bound to other data, or to that data read with other options, in": changed,
        "The lake has, and the input no longer has,": absent,
        "With this --realizations, the old fields would stay on": relabelled - changed,
    }
    lines = [
        f"{difference} realization{'s' if len(numbers) > 1 else ''} {abridge(numbers)} of {family!r}."
        for difference, ids in differences.items()
        for family, numbers in _by_family(sorted(ids)).items()
    ]
    if lines:
        raise NameTakenError(
            "\n".join(lines) + "\nOld and new results must not be mixed. Pass --replace to make the family "
            "exactly what the input now says, or ingest it under another name with --name."
        )


def stored_realizations(catalog: Catalog, samples: Sequence[Sample]) -> set[SourceId]:
    """Return all that the lake has of the samples' families."""
    families = list({sample.family.name for sample in samples})
    rows = catalog.sources.frame.filter(pl.col("family").is_in(families))
    return {SourceId(*row) for row in rows.select(SourceId._fields).iter_rows()}


def _moved(record: Entry | Tag, place: SourceId) -> Entry | Tag:
    if isinstance(record, Tag):
        return record.model_copy(update=place._asdict())
    return record.model_copy(update={"key": record.key._replace(**place._asdict())})


def _by_family(ids: Sequence[SourceId]) -> dict[str, list[int]]:
    found = defaultdict(list)
    for family, realization in ids:
        found[family].append(realization)
    return found
