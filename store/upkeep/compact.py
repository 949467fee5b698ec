"""Compaction joins small files into larger ones, and rewrites files without their deleted rows or tensors."""

import itertools
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import polars as pl

from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import Capture, Change, Part
from attnlake.store.draft import Draft, drafting
from attnlake.store.errors import DamageError
from attnlake.store.files.parts import NewPart, read_parts
from attnlake.store.files.sizes import GROUP_BYTES, GROUP_CAPTURES, SMALL_CAPTURE, TABLE_FILE_BYTES
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner
from attnlake.store.wording import counted

_CROWD = 16
"""A job ends by compacting once there are this many small files with about as many members each."""
_ROUTINE_MEMBERS = GROUP_CAPTURES // 2
"""Such a compaction leaves fuller files alone, since each member that moves takes a record in a commit."""
_ROUTINE_BYTES = 2**28
"""The most bytes that such a compaction rewrites, since the old files stay on disk for a day."""
_IDLE_TAIL = 400
"""A job leaves at most this many records for the next reader to replay."""

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class StoredFile:
    """A table file, whose members are parts, or a Zarr group, whose members are captures."""

    path: str
    table: str | None
    """The table's name, or None for a Zarr group."""
    join_key: Hashable
    """Only files with equal values here can be joined."""
    size: int
    members: int
    alive: int
    """How many of the members the catalog still has."""

    @property
    def alive_bytes(self) -> int:
        return self.size * self.alive // self.members

    @property
    def is_small(self) -> bool:
        if self.table:
            return self.alive_bytes < TABLE_FILE_BYTES // 4
        has_room = self.alive <= GROUP_CAPTURES // 2 and self.alive_bytes < GROUP_BYTES // 4
        return has_room and self.size // self.members <= SMALL_CAPTURE


Choose = Callable[[list[StoredFile]], Iterable[list[StoredFile]]]
"""A function that takes files that can be joined, and yields the lists that are each to become one file."""


@dataclass(frozen=True)
class Compacted:
    """The result of a compaction, counted in table files and Zarr groups."""

    replaced: int
    written: int
    old_files_stay: bool

    def __str__(self) -> str:
        if not self.replaced:
            return "Nothing to compact."
        replaced = counted(self.replaced, "table file or Zarr group", "table files and Zarr groups")
        text = f"Rewrote {replaced} as {self.written:,}."
        if self.old_files_stay:
            text += "\nThe old files stay for a day, for readers that have them open. --now deletes them."
        return text


def files_to_rewrite(files: list[StoredFile]) -> Iterator[list[StoredFile]]:
    """Choose every file that is small or holds something deleted."""
    return _batches([file for file in files if file.is_small or file.alive < file.members])


def files_with_deleted_rows(files: list[StoredFile]) -> Iterator[list[StoredFile]]:
    """Choose every file that holds deleted rows or tensors."""
    return _batches([file for file in files if file.alive < file.members])


def _files_worth_joining(files: list[StoredFile]) -> Iterator[list[StoredFile]]:
    """Choose mostly deleted files, and crowds of files of like size, so that a row is rarely rewritten."""
    classes: dict[int, list[StoredFile]] = defaultdict(list)
    for file in files:
        if file.is_small and file.alive <= _ROUTINE_MEMBERS:
            classes[int(math.log(file.alive, _CROWD))].append(file)
    crowded = [file for alike in classes.values() if len(alike) >= _CROWD for file in alike]
    mostly_dead = [file for file in files if 2 * file.alive <= file.members]
    allowance = _ROUTINE_BYTES
    for batch in _batches(list(dict.fromkeys([*mostly_dead, *crowded])), _ROUTINE_BYTES):
        allowance -= sum(file.alive_bytes for file in batch)
        if allowance >= 0:
            yield batch


def compact(lake: Lake, choose: Choose, runner: Runner, delete: bool = False) -> Compacted:
    """Rewrite the chosen files. Unless `delete` is true, the old files stay a day for open readers."""
    catalog, joinable = lake.catalog(), defaultdict(list)
    for file in stored_files(catalog):
        joinable[file.join_key].append(file)
    batches = [batch for alike in joinable.values() for batch in choose(alike)]
    replaced = list(runner.run("compact", partial(_rewrite, lake, catalog, delete), batches, len(batches)))
    return Compacted(sum(replaced), written=sum(count > 0 for count in replaced), old_files_stay=not delete)


def tidy(lake: Lake, runner: Runner) -> None:
    """Compact and checkpoint after a job. Its work is committed by then, so a full disk is no failure."""
    try:
        compact(lake, _files_worth_joining, runner)
    except OSError as error:
        log.warning("Small files were not compacted: %s", error)
    if lake.is_current:
        lake.log.checkpoint(_IDLE_TAIL)


def stored_files(catalog: Catalog) -> Iterator[StoredFile]:
    for table in catalog.tables:
        for file, alive in catalog.files(table).items():
            yield StoredFile(file.path, table, table, file.size, file.parts, alive)
    groups = (
        catalog.captures.frame.drop_nulls("folder")
        .group_by("folder", maintain_order=True)
        .agg(pl.first("model", "layers", "optional", "channels", "size", "places"), pl.max("n"), pl.len())
    )
    for folder, model, layers, optional, channels, size, places, n, alive in groups.iter_rows():
        join_key = model, tuple(layers), tuple(optional), channels, n.bit_length()
        yield StoredFile(folder, None, join_key, size, places, alive)


def _batches(files: list[StoredFile], most_bytes: int = GROUP_BYTES) -> Iterator[list[StoredFile]]:
    """Divide files into batches that each fit one new file, leaving out a lone file with nothing deleted."""
    batches: list[list[StoredFile]] = []
    size = count = 0
    for file in files:
        size, count = size + file.alive_bytes, count + file.alive
        is_full = size > TABLE_FILE_BYTES if file.table else size > most_bytes or count > GROUP_CAPTURES
        if is_full or not batches:
            batches.append([])
            size, count = file.alive_bytes, file.alive
        batches[-1].append(file)
    return (batch for batch in batches if len(batch) > 1 or batch[0].alive < batch[0].members)


def _rewrite(lake: Lake, catalog: Catalog, delete: bool, batch: list[StoredFile]) -> int:
    """Copy what is alive in a batch of files into one new file, and return how many files it replaced."""
    table, old_paths = batch[0].table, [file.path for file in batch]
    moved: list[tuple[Part, Part]] | list[tuple[Capture, Capture]]
    try:
        with drafting(lake) as draft:
            if table:
                moved = _copy_parts(lake, draft, catalog.parts(table).where(pl.col("path").is_in(old_paths)))
            else:
                captures = catalog.captures.where(pl.col("folder").is_in(old_paths))
                known = [capture for capture in captures if not lake.tensors(capture).unknown_arrays]
                moved = copy_captures(lake, lake, draft, known)
            change = draft.conclude(partial(_move, moved, delete))
    except DamageError as error:
        if not (error.path and lake.has_dropped(error.path)):
            log.warning("Some files were not compacted. %s", error)
        return 0
    for path in change.abandon:
        lake.storage.remove(path)
    return len({old.path for old, _ in moved}) if change else 0


def _move(moved: Iterable[tuple[Part | Capture, Part | Capture]], delete: bool, catalog: Catalog) -> Change:
    """Return the change that moves the records, except any that another process changed meanwhile."""

    def is_current(old: Part | Capture) -> bool:
        index = catalog.parts(old.slot.table) if isinstance(old, Part) else catalog.captures
        return old in index.all(old.id)

    change = Change(put=tuple(new for old, new in moved if is_current(old)))
    if not delete:
        return change
    return Change(put=change.put, abandon=tuple(catalog.paths - catalog.after([change]).paths))


def _copy_parts(lake: Lake, draft: Draft, parts: list[Part]) -> list[tuple[Part, Part]]:
    found = list(read_parts(lake.storage, parts))
    written = draft.write([NewPart.copy_of(part, frame) for part, frame in found])
    return [(old, new) for (old, _), new in zip(found, written, strict=True)]


def copy_captures(
    source: Lake, target: Lake, draft: Draft, captures: list[Capture]
) -> list[tuple[Capture, Capture]]:
    """Copy captures, bit for bit, into one new group. Return each old record with its new record."""
    from attnlake.store.files.group_reader import layers_of  # Zarr is slow to import.
    from attnlake.store.files.group_writer import GroupWriter
    from attnlake.store.files.groups import NodeValues

    if not captures:
        return []
    captures = sorted(captures, key=lambda capture: (capture.path, capture.tensors and capture.tensors.place))
    first = captures[0]
    nodes: list[NodeValues] = []
    folder = draft.tensor_folder(first.first_key)
    with GroupWriter(target.storage, folder, first.layers, [capture.n for capture in captures]) as writer:
        for _, group in itertools.groupby(captures, key=lambda capture: capture.path):
            members = list(group)
            reader = source.tensors(members[0])
            for stretch in reader.stretches(layers_of(members)):
                for slab in reader.slabs(stretch, first.arrays):
                    writer.copy(slab)
            nodes += map(reader.node_values, members)
        placed = writer.finish(nodes)
    return [(old, old.with_tensors(tensors)) for old, tensors in zip(captures, placed, strict=True)]
