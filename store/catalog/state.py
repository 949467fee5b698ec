"""The state of a lake: what its commits add up to."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import polars as pl

from attnlake.store.catalog import forms
from attnlake.store.catalog.forms import Form, Shelved
from attnlake.store.catalog.shelf import Checkpointed, Shelf
from attnlake.store.definitions.records import (
    Capture,
    Change,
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
)
from attnlake.store.definitions.tables import Table, table_of
from attnlake.store.errors import NameTakenError
from attnlake.store.keys import RunId, SourceId


class Position(Frozen):
    """How far into the log a catalog reaches."""

    commits: int = 0
    crc: int = 0
    """The last commit's, which the next one repeats; 0 if that commit was skipped."""
    skipped: tuple[int, ...] = ()


def _empty(form: Form[Shelved]) -> Shelf[Shelved]:
    return Shelf(Checkpointed(form))


@dataclass
class Catalog:
    """A snapshot. Once handed out it never changes; `after` makes the next one."""

    position: Position = field(default_factory=Position)
    models: dict[str, Model] = field(default_factory=dict)
    families: dict[str, Family] = field(default_factory=dict)
    sources: Shelf[Source] = field(default_factory=lambda: _empty(forms.SOURCES))
    captures: Shelf[Capture] = field(default_factory=lambda: _empty(forms.CAPTURES))
    keys: Shelf[Entry] = field(default_factory=lambda: _empty(forms.KEYS))
    tags: Shelf[Tag] = field(default_factory=lambda: _empty(forms.TAGS))
    tables: dict[str, Shelf[Part]] = field(default_factory=dict)
    functions: dict[str, str] = field(default_factory=dict)
    """The one version that each user's table holds."""
    retired: dict[str, float] = field(default_factory=dict)
    """When each path last lost a part or a capture."""
    abandoned: frozenset[str] = frozenset()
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
            tables={name: shelf.copy() for name, shelf in self.tables.items()},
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
        """The record that the lake has under the same name."""
        found: Record | None = None if isinstance(record, Part) else self._shelf(record).get(record.id)
        return found

    def parts(self, table: str) -> Shelf[Part]:
        return self.tables[table] if table in self.tables else _empty(forms.PARTS)

    def parts_of(self, slot: Slot) -> tuple[Part, ...]:
        return self.tables[slot.table].all(slot) if slot.table in self.tables else ()

    def files(self, table: str) -> dict[TableFile, int]:
        """Each with how many of its parts are alive."""
        counts = self.parts(table).frame.group_by(TableFile._fields, maintain_order=True).len()
        return {TableFile(*file): alive for *file, alive in counts.iter_rows()}

    @cached_property
    def sizes(self) -> dict[str, int]:
        """Of every committed table file and tensor folder."""
        sizes = dict(self.captures.frame.select("folder", "size").drop_nulls().unique().iter_rows())
        return sizes | {file.path: file.size for table in self.tables for file in self.files(table)}

    @property
    def paths(self) -> set[str]:
        return set(self.sizes)

    def covered(self, slot: Slot, version: str | None = None) -> set[int]:
        """What the slot holds, from the given version of its algorithm or from any."""
        return {n for part in self.parts_of(slot) if version in (None, part.version) for n in part.covers}

    def has(self, owner: OwnerId) -> bool:
        if isinstance(owner, RunId):
            return owner.model in self.models and owner.source in self.sources
        return owner in (self.sources if isinstance(owner, SourceId) else self.captures)

    def still_means(self, record: Model | Source) -> bool:
        """Whether its name is in the lake, and bound as it says."""
        old = self.stored(record)
        return old is not None and not _conflict(old, record)

    def check_names(self, records: Iterable[Record]) -> None:
        """Refuse any record that would give a name a second meaning."""
        for record in records:
            if (old := self.stored(record)) and (reason := _conflict(old, record)):
                raise NameTakenError(reason)

    def function_of(self, table: Table) -> str | None:
        """The version of a user's table, if it has rows."""
        return self.functions.get(table.name) if len(self.parts(table.name)) else None

    def check_function(self, table: Table, version: str) -> None:
        """Refuse rows for a user's table that another function made."""
        if self.functions.get(table.name, version) != version and (bound := self.function_of(table)):
            raise NameTakenError(
                f"The table {table.user_name!r} was made by another function, or with other settings or "
                "layers. Choose another name, or pass replace=True to `map_layers`. If you know it to be the "
                f"same function, pass version={bound!r}."
            )

    def _apply(self, change: Change) -> None:
        if change.repair:
            paths = {record.path for record in change.drop if isinstance(record, Part | Capture)} - {""}
            self.set_aside |= dict.fromkeys(paths, change.repair)
        for record in change.drop:
            self._drop(record, change.time)
        for record in change.put:
            self._put(record, change.time)
        if self.set_aside and not change.repair:
            for record in change.put:
                if isinstance(record, Part | Capture):
                    self.set_aside.pop(record.path, None)
        if change.abandon:
            self.abandoned = self.abandoned.union(change.abandon)
        for path in change.abandon:
            self.retired.pop(path, None)
            self.set_aside.pop(path, None)

    def _drop(self, record: Record, time: float) -> None:
        if isinstance(record, Model | Family):
            self._shelf(record).pop(record.id, None)
        elif isinstance(record, Part):
            self._evict(record.slot, time, lambda old: old == record)
        else:
            self._retire_tensors(record, time)
            self._shelf(record).set(record.id)

    def _put(self, record: Record, time: float) -> None:
        """Each record evicts what it contradicts. So no history, even one with a lost commit, mixes rows."""
        if isinstance(record, Part):
            self._put_part(record, time)
            return
        if isinstance(record, Model | Source) and (old := self.stored(record)):
            if _conflict(old, record):
                self._forget(record, time)
            elif isinstance(record, Model) and isinstance(old, Model):
                record = record.completed_by(old)
        if isinstance(record, Model | Family):
            self._shelf(record)[record.id] = record
        else:
            self._retire_tensors(record, time)
            self._shelf(record).set(record.id, record)
        if isinstance(record, Capture):
            self._take_lead(record)

    def _put_part(self, part: Part, time: float) -> None:
        name = part.slot.table
        if table_of(part.slot).user_name and self.functions.setdefault(name, part.version) != part.version:
            self.retired |= {file.path: time for file in self.files(name)}
            self.tables[name], self.functions[name] = _empty(forms.PARTS), part.version
        left = self._evict(part.slot, time, lambda old: not set(old.covers).isdisjoint(part.covers))
        self.tables[name].set(part.slot, *left, part)

    def _evict(self, slot: Slot, time: float, goes: Callable[[Part], bool]) -> list[Part]:
        """Returns the parts that are left."""
        shelf = self.tables[slot.table] = self.parts(slot.table)
        parts = shelf.all(slot)
        left = [part for part in parts if not goes(part)]
        if len(left) < len(parts):
            self.retired.update((part.path, time) for part in parts if goes(part))
            shelf.set(slot, *left)
        return left

    def _retire_tensors(self, record: Record, time: float) -> None:
        if isinstance(record, Capture) and (old := self.captures.get(record.id)) and old.tensors:
            self.retired[old.tensors.folder] = time

    def _forget(self, name: Model | Source, time: float) -> None:
        """All of the name's former meaning. A prune drops that first, but its commit may be lost."""
        values = {"model": name.name} if isinstance(name, Model) else name.id._asdict()
        gone: list[Record] = [*self.keys.where(**values), *self.tags.where(**values)]
        captures = self.captures.where(**values) if isinstance(name, Model) else []
        for shelf in self.tables.values():
            gone += shelf.where(**values)
            gone += shelf.where(pl.col("capture_id").is_in([capture.id for capture in captures]))
        for record in (*gone, *captures):
            self._drop(record, time)

    def _take_lead(self, capture: Capture) -> None:
        """Release 0.1 kept the lead with each capture, and not with the model."""
        model = self.models.get(capture.first_key.model)
        if model and model.lead is None:
            known = {"lead": capture.lead, "lead_text": None if capture.lead else ""}
            self.models[model.name] = model.model_copy(update=known)

    def _shelf(self, record: Record) -> Any:
        shelves = {
            "model": self.models,
            "family": self.families,
            "source": self.sources,
            "capture": self.captures,
            "key": self.keys,
            "tag": self.tags,
        }
        return shelves[record.type]


def another_model(name: str, differences: list[str]) -> str:
    return (
        f"The lake already has a model named {name!r} that differs from this one: {'; '.join(differences)}. "
        "Ingest this one under a name of its own with --label."
    )


def _conflict(old: Record, new: Record) -> str | None:
    match old, new:
        case Model(), Model() if differences := old.differences(new):
            return another_model(old.name, differences)
        case Family(), Family() if (old.kind, old.channels) != (new.kind, new.channels):
            return (
                f"The lake already has a family named {old.name!r} of another kind ({old.kind}, "
                f"{old.channels} channels). Give this one another name with --name, or pass --replace."
            )
        case Source(), Source() if old.digest != new.digest:
            return (
                f"Realization {old.realization} of {old.family!r} is bound to other data ({old.origin}), or "
                "to that data read with other options. Ingest the new data under another name with --name, "
                "or pass --replace to make the family what the file now says."
            )
        case Tag(), Tag() if old.value != new.value:
            return (
                f"{old.model}, {old.family}, realization {old.realization} is already tagged "
                f"{old.name}={old.value}. Use another tag name, or --label for a separate run."
            )
    return None
