"""The class `Catalog` holds what a lake's commits add up to, and applies further commits."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import polars as pl

from attnlake.store.catalog import row_formats
from attnlake.store.catalog.decodings import check_answers
from attnlake.store.catalog.record_index import RecordIndex
from attnlake.store.definitions.answer_tables import ANSWERS
from attnlake.store.definitions.records import (
    Capture,
    Change,
    Command,
    Entry,
    Family,
    Frozen,
    Model,
    OwnerId,
    Part,
    Record,
    Slot,
    Source,
    TableFile,
    Tag,
    paths_of,
)
from attnlake.store.definitions.table import Table
from attnlake.store.definitions.tables import table_of
from attnlake.store.errors import NameTakenError
from attnlake.store.keys import ModelId, RunId, SourceId
from attnlake.store.wording import counted


class Position(Frozen):
    """A position says how far into the commit log a catalog reaches."""

    commits: int = 0
    crc: int = 0
    """The last commit's checksum, which the next commit repeats; 0 if the last commit was skipped."""
    skipped: tuple[int, ...] = ()


@dataclass
class Catalog:
    """All the records of a lake at one moment. A catalog never changes; `after` makes the next one."""

    position: Position = field(default_factory=Position)
    models: dict[str, Model] = field(default_factory=dict)
    families: dict[str, Family] = field(default_factory=dict)
    sources: RecordIndex[Source] = field(default_factory=lambda: RecordIndex(row_formats.SOURCES))
    captures: RecordIndex[Capture] = field(default_factory=lambda: RecordIndex(row_formats.CAPTURES))
    keys: RecordIndex[Entry] = field(default_factory=lambda: RecordIndex(row_formats.KEYS))
    tags: RecordIndex[Tag] = field(default_factory=lambda: RecordIndex(row_formats.TAGS))
    tables: dict[str, RecordIndex[Part]] = field(default_factory=dict)
    history: dict[str, Command] = field(default_factory=dict)
    functions: dict[str, str] = field(default_factory=dict)
    """The version of the function that filled each user's table."""
    retired: dict[str, float] = field(default_factory=dict)
    """The time at which each path last lost a part or a capture."""
    abandoned: frozenset[str] = frozenset()
    """The paths that may be deleted at once, and that no later commit may name."""
    set_aside: dict[str, int] = field(default_factory=dict)
    """The paths that a repair gave up on, each with the number of that repair's commit."""

    def after(self, changes: Iterable[Change]) -> "Catalog":
        catalog = replace(
            self,
            models=self.models.copy(),
            families=self.families.copy(),
            sources=self.sources.copy(),
            captures=self.captures.copy(),
            keys=self.keys.copy(),
            tags=self.tags.copy(),
            tables={name: index.copy() for name, index in self.tables.items()},
            history=self.history.copy(),
            functions=self.functions.copy(),
            retired=self.retired.copy(),
            set_aside=self.set_aside.copy(),
        )
        for change in changes:
            catalog._apply(change)
        return catalog

    def without(self, records: Iterable[Record]) -> "Catalog":
        return self.after([Change(drop=tuple(records))])

    def stored(self, record: Record) -> Record | None:
        """Return the lake's record with the same type and id, if there is one. A part gives None."""
        found: Record | None = None if isinstance(record, Part) else self._records_like(record).get(record.id)
        return found

    def parts(self, table: str) -> RecordIndex[Part]:
        return self.tables[table] if table in self.tables else RecordIndex(row_formats.PARTS)

    def parts_of(self, slot: Slot) -> tuple[Part, ...]:
        return self.tables[slot.table].all(slot) if slot.table in self.tables else ()

    def files(self, table: str) -> dict[TableFile, int]:
        """Return each file of the table, with the number of its parts that are still in use."""
        counts = self.parts(table).frame.group_by(TableFile._fields, maintain_order=True).len()
        return {TableFile(*file): alive for *file, alive in counts.iter_rows()}

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The size in bytes of every committed table file and tensor folder."""
        sizes = dict(self.captures.frame.select("folder", "size").drop_nulls().unique().iter_rows())
        return sizes | {file.path: file.size for table in self.tables for file in self.files(table)}

    @property
    def paths(self) -> set[str]:
        return set(self.sizes)

    def covered(self, slot: Slot, version: str | None = None) -> set[int]:
        """Return the values, usually of n, that a slot has rows for, from one version or from any."""
        return {n for part in self.parts_of(slot) if version in (None, part.version) for n in part.covers}

    def has(self, owner: OwnerId) -> bool:
        if isinstance(owner, ModelId):
            return owner.model in self.models
        if isinstance(owner, RunId):
            return owner.model in self.models and owner.source in self.sources
        return owner in (self.sources if isinstance(owner, SourceId) else self.captures)

    def has_unchanged(self, record: Model | Source) -> bool:
        """Return whether the lake still has this name, with the meaning that the record gives it."""
        old = self.stored(record)
        return old is not None and not _conflict(old, record)

    def check_names(self, records: Sequence[Record]) -> None:
        """Refuse any record that would give a name a second meaning."""
        for record in records:
            if (old := self.stored(record)) and (reason := _conflict(old, record)):
                raise NameTakenError(reason)
        entries = [record for record in records if isinstance(record, Entry)]
        if entries and (ANSWERS.name in self.tables or any(entry.decoding for entry in entries)):
            check_answers(self.keys.frame, entries)

    def function_of(self, table: Table) -> str | None:
        """Return the version of the function that filled a user's table, or None if the table is empty."""
        return self.functions.get(table.name) if len(self.parts(table.name)) else None

    def accepts_version(self, table: str, version: str) -> bool:
        """Return false if the table is a user's and is bound to another version of its function."""
        return self.functions.get(table, version) == version

    def check_function(self, table: Table, version: str) -> None:
        """Refuse rows for a user's table that another function made."""
        if not self.accepts_version(table.name, version) and (bound := self.function_of(table)):
            raise NameTakenError(
                f"The table {table.user_name!r} was made by another function, or with other settings or "
                "layers. Choose another name, or pass replace=True to `map_layers`. If you know it to be the "
                f"same function, pass version={bound!r}."
            )

    def _apply(self, change: Change) -> None:
        if change.repair:
            self.set_aside |= dict.fromkeys(paths_of(change.drop), change.repair)
        for record in change.drop:
            self._drop(record, change.time)
        for record in change.put:
            self._put(record, change.time)
        if self.set_aside and not change.repair:
            for path in paths_of(change.put):
                self.set_aside.pop(path, None)
        if change.abandon:
            self.abandoned = self.abandoned.union(change.abandon)
        for path in change.abandon:
            self.retired.pop(path, None)
            self.set_aside.pop(path, None)

    def _drop(self, record: Record, time: float) -> None:
        if isinstance(record, Model | Family | Command):
            self._records_like(record).pop(record.id, None)
        elif isinstance(record, Part):
            self._evict(record.slot, time, lambda old: old == record)
        else:
            self._retire_tensors(record, time)
            self._records_like(record).set(record.id)

    def _put(self, record: Record, time: float) -> None:
        """Add a record and evict what it contradicts, so that not even a lost commit can mix unlike rows."""
        if isinstance(record, Part):
            self._put_part(record, time)
            return
        if isinstance(record, Model | Source) and (old := self.stored(record)):
            if _conflict(old, record):
                self._drop_results_of(record, time)
            elif isinstance(record, Model) and isinstance(old, Model):
                record = record.completed_by(old)
        if isinstance(record, Model | Family | Command):
            self._records_like(record)[record.id] = record
        else:
            self._retire_tensors(record, time)
            self._records_like(record).set(record.id, record)
        if isinstance(record, Capture):
            self._fill_in_lead(record)

    def _put_part(self, part: Part, time: float) -> None:
        name = part.slot.table
        if table_of(part.slot).user_name and self.functions.setdefault(name, part.version) != part.version:
            self.retired |= {file.path: time for file in self.files(name)}
            self.tables[name], self.functions[name] = RecordIndex(row_formats.PARTS), part.version
        left = self._evict(part.slot, time, lambda old: not set(old.covers).isdisjoint(part.covers))
        self.tables[name].set(part.slot, *left, part)

    def _evict(self, slot: Slot, time: float, is_evicted: Callable[[Part], bool]) -> list[Part]:
        """Drop the chosen parts of a slot, and return the parts that are left."""
        index = self.tables[slot.table] = self.parts(slot.table)
        parts = index.all(slot)
        left = [part for part in parts if not is_evicted(part)]
        if len(left) < len(parts):
            self.retired.update((part.path, time) for part in parts if is_evicted(part))
            index.set(slot, *left)
        return left

    def _retire_tensors(self, record: Record, time: float) -> None:
        if isinstance(record, Capture) and (old := self.captures.get(record.id)) and old.tensors:
            self.retired[old.tensors.folder] = time

    def _drop_results_of(self, owner: Model | Source, time: float) -> None:
        """Drop all that a name's former meaning owned. A prune does so first, but its commit may be lost."""
        values = {"model": owner.name} if isinstance(owner, Model) else owner.id._asdict()
        gone: list[Record] = [*self.keys.where(**values), *self.tags.where(**values)]
        captures = self.captures.where(**values) if isinstance(owner, Model) else []
        for index in self.tables.values():
            gone += index.where(**values)
            gone += index.where(pl.col("capture_id").is_in([capture.id for capture in captures]))
        for record in (*gone, *captures):
            self._drop(record, time)

    def _fill_in_lead(self, capture: Capture) -> None:
        """Give a model the lead of its capture, since release 0.1 kept the lead only with the captures."""
        model = self.models.get(capture.first_key.model)
        if model and model.lead is None:
            known = {"lead": capture.lead, "lead_text": None if capture.lead else ""}
            self.models[model.name] = model.model_copy(update=known)

    def _records_like(self, record: Record) -> Any:
        indexes = {
            "model": self.models,
            "family": self.families,
            "source": self.sources,
            "capture": self.captures,
            "key": self.keys,
            "tag": self.tags,
            "command": self.history,
        }
        return indexes[record.type]


def another_model(name: str, differences: list[str]) -> str:
    """Return the message that refuses a different model under a name that is taken."""
    return (
        f"The lake already has a model named {name!r} that differs from this one: {'; '.join(differences)}. "
        "Ingest this one under a name of its own with --label."
    )


def _conflict(old: Record, new: Record) -> str | None:
    """Return the message that refuses the new record if it contradicts the old one, or else None."""
    match old, new:
        case Model(), Model() if differences := old.differences(new):
            return another_model(old.name, differences)
        case Family(), Family() if (old.kind, old.channels) != (new.kind, new.channels):
            return (
                f"The lake already has a family named {old.name!r} of another kind ({old.kind}, "
                f"{counted(old.channels, 'channel')}). Choose another name with --name, or pass --replace."
            )
        case Source(), Source() if old.digest != new.digest:
            return (
                f"Realization {old.realization} of {old.family!r} is bound to other data ({old.origin}), or "
                "to that data read with other options. Ingest the new data under another name with --name, "
                "or pass --replace to make the family what the file now says."
            )
        case Tag(), Tag() if old.value != new.value:
            return (
                f"{old.run} is already tagged {old.name}={old.value}. "
                "Use another tag name, or --label for a separate run. `attnlake tag --replace` changes a tag."
            )
    return None
