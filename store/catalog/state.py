"""The state of a lake: what its commits add up to."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

from attnlake.store.definitions.records import (
    Capture,
    Change,
    Entry,
    Family,
    Model,
    OwnerId,
    Part,
    Record,
    Slot,
    Source,
    Tag,
)
from attnlake.store.definitions.tables import Table
from attnlake.store.errors import NameTakenError
from attnlake.store.keys import Key, RunId, SourceId


@dataclass
class Catalog:
    """A snapshot. Once handed out it never changes; `after` makes the next one."""

    commits: int = 0
    models: dict[str, Model] = field(default_factory=dict)
    families: dict[str, Family] = field(default_factory=dict)
    sources: dict[SourceId, Source] = field(default_factory=dict)
    captures: dict[str, Capture] = field(default_factory=dict)
    keys: dict[Key, Entry] = field(default_factory=dict)
    tags: dict[tuple[RunId, str], Tag] = field(default_factory=dict)
    slots: dict[Slot, tuple[Part, ...]] = field(default_factory=dict)
    retired: dict[str, float] = field(default_factory=dict)
    """When each path that was once committed stopped being so."""
    abandoned: set[str] = field(default_factory=set)

    def after(self, changes: list[Change]) -> "Catalog":
        contents = {f.name: getattr(self, f.name).copy() for f in fields(self) if f.name != "commits"}
        catalog = Catalog(self.commits + len(changes), **contents)
        for change in changes:
            catalog.abandoned.update(change.abandon)
            for record in change.drop:
                catalog._apply(record, change.time, keep=False)
            for record in change.put:
                catalog._apply(record, change.time, keep=True)
        catalog._take_leads_from_captures()
        return catalog

    def without(self, records: Iterable[Record]) -> "Catalog":
        return self.after([Change(drop=tuple(records))])

    def _take_leads_from_captures(self) -> None:
        """Release 0.1 kept the lead with each capture, and not with the model."""
        for model in [model for model in self.models.values() if model.lead is None]:
            leads = (c.lead for c in self.captures.values() if c.first_key.model == model.name)
            lead = next(leads, None)
            text = "" if lead == () else None
            self.models[model.name] = model.model_copy(update={"lead": lead, "lead_text": text})

    def _apply(self, record: Record, time: float, keep: bool) -> None:
        if isinstance(record, Part):
            self._apply_part(record, time, keep)
            return
        shelf = self._shelf(record)
        old = shelf.get(record.id)
        if isinstance(old, Capture) and old.tensors:
            self.retired[old.tensors.folder] = time
        if keep:
            shelf[record.id] = record
        else:
            shelf.pop(record.id, None)

    def _apply_part(self, part: Part, time: float, keep: bool) -> None:
        parts = self.slots.get(part.slot, ())
        if keep:  # A new part evicts whatever it overlaps, so no history can yield a duplicate row.
            gone = [old for old in parts if not set(old.covers).isdisjoint(part.covers)]
        else:
            gone = [old for old in parts if old == part]
        left = tuple(old for old in parts if old not in gone)
        self.slots[part.slot] = (*left, part) if keep else left
        self.retired.update((old.path, time) for old in gone)

    def _shelf(self, record: Record) -> dict[Any, Any]:
        shelves: dict[str, dict[Any, Any]] = {
            "model": self.models,
            "family": self.families,
            "source": self.sources,
            "capture": self.captures,
            "key": self.keys,
            "tag": self.tags,
        }
        return shelves[record.type]

    def stored(self, record: Record) -> Record | None:
        """The record that the lake has under the same name."""
        return None if isinstance(record, Part) else self._shelf(record).get(record.id)

    @property
    def parts(self) -> Iterator[Part]:
        return (part for parts in self.slots.values() for part in parts)

    @cached_property
    def served(self) -> dict[str, list[Entry]]:
        """The keys that each capture serves."""
        entries: dict[str, list[Entry]] = defaultdict(list)
        for entry in self.keys.values():
            entries[entry.capture].append(entry)
        return {capture: entries[capture] for capture in self.captures}

    @cached_property
    def runs(self) -> dict[RunId, list[Entry]]:
        """The keys of each run."""
        entries: dict[RunId, list[Entry]] = defaultdict(list)
        for entry in self.keys.values():
            entries[entry.key.run].append(entry)
        return dict(entries)

    @property
    def paths(self) -> set[str]:
        """Every committed table file and tensor folder."""
        folders = {capture.tensors.folder for capture in self.captures.values() if capture.tensors}
        return folders | {part.path for part in self.parts}

    def covered(self, slot: Slot, version: str | None = None) -> set[int]:
        """What the slot holds, from the given version of its algorithm or from any."""
        parts = self.slots.get(slot, ())
        return {n for part in parts if version in (None, part.version) for n in part.covers}

    def has(self, owner: OwnerId) -> bool:
        if isinstance(owner, RunId):
            return owner.model in self.models and owner.source in self.sources
        return owner in (self.sources if isinstance(owner, SourceId) else self.captures)

    def check_names(self, records: Iterable[Record]) -> None:
        """Refuse any record that would give a name a second meaning."""
        for record in records:
            if (old := self.stored(record)) and (reason := _conflict(old, record)):
                raise NameTakenError(reason)

    def rivals(self, table: Table, version: str, replace: bool) -> list[Part]:
        """The parts of a user's table that another function made. Unless they are to go, they are refused."""
        if table.user_name is None:
            return []
        found = [part for part in self.parts if part.slot.table == table.name and part.version != version]
        if found and not replace:
            raise NameTakenError(
                f"The table {table.user_name!r} was made by another function, or with other "
                "settings or layers. Choose another name, or pass replace=True to `map_layers`."
            )
        return found


def another_model(name: str, differences: list[str]) -> str:
    return (
        f"The lake already has a model named {name!r} that differs from this one: {'; '.join(differences)}. "
        "Ingest this one under a name of its own with --label."
    )


def _conflict(old: Record, new: Record) -> str | None:
    match old, new:
        case Model(), Model() if differences := old.differences(new):
            return another_model(old.name, differences)
        case Family(), Family() if old != new:
            return (
                f"The lake already has a family named {old.name!r} of another kind ({old.kind}, "
                f"{old.channels} channels). Ingest this one under another name with --name."
            )
        case Source(), Source() if old.digest != new.digest:
            return (
                f"Realization {old.realization} of {old.family!r} is bound to other data ({old.origin}). "
                "Ingest the new data under another name with --name, or drop the old with "
                "`attnlake prune --remove --family`."
            )
        case Tag(), Tag() if old.value != new.value:
            return (
                f"{old.model}, {old.family}, realization {old.realization} is already tagged "
                f"{old.name}={old.value}. Use another tag name, or --label for a separate run."
            )
    return None
