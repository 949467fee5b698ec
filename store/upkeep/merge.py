"""Merging copies into a lake what another lake has, or a chosen piece of that."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

import polars as pl

from attnlake.store.catalog import row_formats, sharing
from attnlake.store.catalog.field_hashes import parts_of_other_fields
from attnlake.store.catalog.makers import commands_to_copy
from attnlake.store.catalog.record_index import RecordIndex
from attnlake.store.catalog.row_formats import IndexedRecord
from attnlake.store.catalog.selection import Selection, split_names
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import UNRECORDED, Capture, Entry, OwnerId, Record, Source, Tag
from attnlake.store.definitions.tables import BUILT_IN, table_of
from attnlake.store.draft import Draft, commit, drafting
from attnlake.store.errors import AttnlakeError, DamageError, NameTakenError
from attnlake.store.files import paths
from attnlake.store.files.parts import NewPart, read_parts
from attnlake.store.files.sizes import GROUP_BYTES, GROUP_CAPTURES
from attnlake.store.keys import ModelId, RunId, SourceId
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner
from attnlake.store.upkeep.compact import copy_captures
from attnlake.store.wording import abridge, counted

_KeyOrTag = TypeVar("_KeyOrTag", Entry, Tag)

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class Merged:
    """The result of a merge."""

    keys: int
    """How many keys were new to the lake."""
    inputs: int
    """How many realizations' states or texts were new to the lake."""
    skipped: tuple[SourceId, ...]
    """Built-in realizations whose states differ between the lakes, and whose keys were left behind."""

    def __str__(self) -> str:
        text = f"Added {counted(self.keys, 'key')}."
        if self.inputs and not self.keys:
            text = f"Added the inputs of {counted(self.inputs, 'realization')}, and no keys."
        if self.skipped:
            names = abridge(f"{family} {realization}" for family, realization in self.skipped)
            text += (
                f" Left out {names}: another CPU generated other states for them. "
                "This lake keeps its own states. Repeat the ingest here to capture the missing keys."
            )
        return text


@dataclass(frozen=True)
class Piece:
    """What to copy from the other lake: which keys, and whether to leave out results or tensors."""

    selection: Selection
    inputs_only: bool = False
    tensors: bool = True


def merge(lake: Lake, other: Lake, piece: Piece, runner: Runner) -> Merged:
    if lake.location == other.location:
        raise AttnlakeError("A lake cannot be merged into itself. Name the other lake.")
    ours, theirs = lake.catalog(), other.log.read_whole()
    is_for_sharing = piece.inputs_only or not piece.tensors
    chosen_models = split_names(piece.selection.models or (), theirs.models)
    theirs, names = sharing.for_merging(theirs, ours.models, is_for_sharing)
    if chosen_models:
        models = [names.get(name, name) for name in chosen_models]
        piece = replace(piece, selection=replace(piece.selection, models=models))
    for name, new in names.items():
        log.info("The model %r is named %r in this lake, since a shared lake holds no path.", name, new)
    entries = piece.selection.entries(theirs)
    sources = list(theirs.sources)
    if piece.selection != Selection():
        if not entries:
            raise AttnlakeError(f"No key of {other.location} matches. `attnlake status` shows what it has.")
        chosen = {entry.key.source for entry in entries}
        sources = [source for source in sources if source.id in chosen]
    skipped = {source.id for source in sources if _was_generated_differently(source, ours, theirs)}
    sources = [source for source in sources if source.id not in skipped]
    entries = [] if piece.inputs_only else [entry for entry in entries if entry.key.source not in skipped]
    theirs = theirs.without(parts_of_other_fields(theirs, piece.selection.rows(theirs)))
    new_inputs = sum(source.id not in ours.sources for source in sources)
    job = _Merge(lake, other, theirs, piece)
    job.check(sources, entries)
    lake.prepare_to_write()
    if is_for_sharing and not ours.position.commits:
        lake.storage.write(paths.SHARED, b"")
    for start in range(0, len(sources), GROUP_CAPTURES):
        job.copy_sources(sources[start : start + GROUP_CAPTURES])
    keys = row_formats.KEYS.frame(entries)
    commit(lake, commands_to_copy(theirs, keys, {source.family for source in sources}))
    batches = list(_batches(theirs, entries))
    new_keys = sum(runner.run("merge", job.copy_keys, batches, len(batches)))
    return Merged(new_keys, new_inputs, tuple(sorted(skipped)))


def _was_generated_differently(source: Source, ours: Catalog, theirs: Catalog) -> bool:
    kind, own = theirs.families[source.family].kind, ours.sources.get(source.id)
    return kind.is_generated and not kind.is_exact and own is not None and own.digest != source.digest


def _batches(theirs: Catalog, entries: list[Entry]) -> Iterator[list[Entry]]:
    """Divide the keys into batches of one commit each. The keys of one Zarr group stay together."""
    captures = {id_: theirs.captures[id_] for id_ in {entry.capture for entry in entries}}
    groups: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        groups[captures[entry.capture].path or entry.capture].append(entry)
    batch: list[Entry] = []
    size = 0
    for path, members in groups.items():
        batch += members
        size += theirs.sizes.get(path, 0)
        if len(batch) >= GROUP_CAPTURES or size >= GROUP_BYTES // 4:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


@dataclass(frozen=True)
class _Merge:
    lake: Lake
    other: Lake
    theirs: Catalog
    piece: Piece

    def check(self, sources: list[Source], entries: list[Entry]) -> None:
        ours, captures = self.lake.catalog(), {entry.capture for entry in entries}
        try:
            ours.check_names([*self._naming_records(sources, entries), *entries])
            for table, version in self.theirs.functions.items():
                if parts := _owned_by(self.theirs.parts(table), captures):
                    ours.check_function(table_of(parts[0].slot), version)
            for owners in ({source.id for source in sources}, *_runs_and_models(entries)):
                self._check_user_data(owners)
        except NameTakenError as error:
            raise NameTakenError(f"Nothing was merged. {error}") from error

    def _check_user_data(self, owners: Collection[OwnerId]) -> None:
        ours = self.lake.catalog()
        for table in (table for table in BUILT_IN.values() if table.is_user_data):
            for part in _owned_by(self.theirs.parts(table.name), owners):
                if any(old.version != part.version for old in ours.parts_of(part.slot)):
                    which = f" {part.slot.detail!r}" if part.slot.detail else ""
                    fix = "Ingest the right file into the other lake too, which needs no pass of the model."
                    if which:
                        fix = "Give one of the lakes the other's, with --replace."
                    raise NameTakenError(
                        f"The lakes have different `{table.name}`{which} for {part.slot.owner}. {fix}"
                    )

    def copy_sources(self, sources: list[Source]) -> None:
        rows = self._missing_rows({source.id for source in sources}, {})
        commit(self.lake, self._naming_records(sources, []), rows)

    def copy_keys(self, entries: list[Entry]) -> int:
        """Copy the keys with their captures and rows, and return how many keys were new."""
        ours, theirs = self.lake.catalog(), self.theirs
        new = [_as_copy(entry) for entry in entries if entry.key not in ours.keys]
        lengths: dict[OwnerId, set[int]] = defaultdict(set)
        for entry in entries:
            lengths[entry.capture].add(entry.key.n)
            lengths[entry.run].add(entry.key.n)
        served = {entry.capture for entry in new}
        captures = [
            theirs.captures[id_]
            for id_ in dict.fromkeys(entry.capture for entry in entries)
            if id_ in served or id_ in ours.captures
        ]
        sources = [theirs.sources[id_] for id_ in dict.fromkeys(entry.key.source for entry in entries)]
        parts = self._missing_rows({capture.id for capture in captures}, lengths)
        for owners in _runs_and_models(entries):
            parts += self._missing_rows(owners, lengths)
        parts += self._rows_for_our_captures(entries)
        with drafting(self.lake) as draft:
            copies = self._copy_captures(draft, captures, new)
            change = draft.commit([*self._naming_records(sources, entries), *new, *copies], parts)
        return sum(isinstance(record, Entry) and record.key not in ours.keys for record in change.put)

    def _naming_records(self, sources: list[Source], entries: list[Entry]) -> list[Record]:
        theirs = self.theirs
        models = [theirs.models[name] for name in dict.fromkeys(entry.key.model for entry in entries)]
        families = [theirs.families[name] for name in dict.fromkeys(source.family for source in sources)]
        ours = self.lake.catalog()
        growing = {source.family for source in sources if source.id not in ours.sources}
        for place, family in enumerate(families):
            # This lake keeps its own season and rule of grading, but not a reading that lacks the new data.
            own = ours.families.get(family.name, family)
            families[place] = family.updated_by(
                own.model_copy(update={"reading": None}) if family.name in growing else own
            )
        tags = _owned_by(theirs.tags, {entry.run for entry in entries})
        return [*models, *families, *sources, *map(_as_copy, tags)]

    def _missing_rows(
        self, owners: Collection[OwnerId], lengths: Mapping[OwnerId, set[int]]
    ) -> list[NewPart]:
        """Read the owners' rows that this lake lacks in every version. `lengths` has the chosen n."""
        ours, missing = self.lake.catalog(), {}
        for part in (part for index in self.theirs.tables.values() for part in _owned_by(index, owners)):
            wanted, table = set(part.covers) - ours.covered(part.slot), table_of(part.slot)
            if table.covers is None and len(wanted) < len(part.covers):
                continue  # A later release's table, which cannot be divided.
            if table.covers == "n" and self.piece.selection != Selection():
                wanted &= lengths[part.slot.owner]
            if wanted:
                missing[part] = tuple(sorted(wanted))
        found = read_parts(self.other.storage, missing)
        return [NewPart.copy_of(part, frame).only(missing[part]) for part, frame in found]

    def _rows_for_our_captures(self, entries: list[Entry]) -> list[NewPart]:
        """Read the missing rows of keys that this lake serves from another capture, for that capture."""
        ours = self.lake.catalog()
        moves: dict[OwnerId, set[tuple[str, int]]] = defaultdict(set)
        for entry in entries:
            if (own := ours.keys.get(entry.key)) and own.capture != entry.capture:
                moves[entry.capture].add((own.capture, entry.key.n))
        parts = [part for index in self.theirs.tables.values() for part in _owned_by(index, moves)]
        parts, found = [part for part in parts if "n" in table_of(part.slot).columns], []
        for part, frame in read_parts(self.other.storage, parts):
            for capture, n in moves[part.slot.owner]:
                moved = replace(NewPart.copy_of(part, frame.filter(n=n)), owner=capture)
                assert moved.table.covers
                if lacking := set(moved.frame[moved.table.covers]) - ours.covered(moved.slot):
                    found.append(moved.only(tuple(sorted(lacking))))
        return found

    def _copy_captures(self, draft: Draft, captures: list[Capture], new: list[Entry]) -> list[Capture]:
        """Return the captures' new records, copying the tensors that this lake lacks and has not pruned."""
        ours = self.lake.catalog()
        needed = set(ours.keys.frame.filter(pruned=False)["capture_id"])
        needed |= {entry.capture for entry in new if not entry.pruned}
        copies, groups = [], defaultdict(list)
        for capture in captures:
            old = ours.captures.get(capture.id)
            if self.piece.tensors and capture.id in needed and capture.improves_on(old):
                groups[capture.path].append(capture)
            else:
                copies.append(capture.with_tensors(None))
        for members in groups.values():
            copies += self._copy_group(draft, members)
        return copies

    def _copy_group(self, draft: Draft, members: list[Capture]) -> list[Capture]:
        first, reader = members[0], self.other.tensors(members[0])
        placed = [(capture, capture.tensors) for capture in members if capture.tensors]
        _, group = placed[0]
        if len(placed) < group.places and not reader.unknown_arrays:
            return [copy for _, copy in copy_captures(self.other, self.lake, draft, members)]
        if damage := reader.damaged(members):
            raise next(iter(damage.values()))
        folder, size = draft.tensor_folder(first.first_key), 0
        for file in self.other.storage.files(first.path):
            data = self.other.storage.read(file) or b""
            self.lake.storage.write(folder + file.removeprefix(first.path), data)
            size += len(data)
        if size < group.size:
            raise DamageError.of(f"The group {first.path}", "a file is missing", first.path)
        return [old.with_tensors(tensors.model_copy(update={"folder": folder})) for old, tensors in placed]


def _as_copy(record: _KeyOrTag) -> _KeyOrTag:
    """Return the record so that the merge does not count as its maker."""
    return record.model_copy(update={"made_by": record.made_by or UNRECORDED})


def _runs_and_models(entries: list[Entry]) -> tuple[set[RunId], set[ModelId]]:
    return {entry.run for entry in entries}, {ModelId(entry.key.model) for entry in entries}


def _owned_by(index: RecordIndex[IndexedRecord], owners: Collection[OwnerId]) -> list[IndexedRecord]:
    """Return the parts or tags of the given owners, which must all be of one type."""
    if not owners:
        return []
    first = next(iter(owners))
    if isinstance(first, str):
        return index.where(pl.col("capture_id").is_in(list(owners)))
    rows = index.frame.filter(
        True, *(pl.col(name).is_null() for name in RunId._fields if name not in first._fields)
    )
    named = pl.DataFrame(list(owners), schema=rows.select(first._fields).schema, orient="row")
    return index.records(rows.join(named, on=first._fields, how="semi", maintain_order="left"))
