"""Rewriting small files into larger ones, and files without the rows or tensors that have died in them."""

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

_CROWD = 16
"""This many small files, of about as many members each, are compacted without being asked."""
_ROUTINE_BYTES = 2**28
"""The most that is then rewritten at once, since the old files stay for a day."""
_IDLE_TAIL = 400
"""A job leaves at most this many records for the next reader to replay."""

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class Holder:
    """A table file or a Zarr group. Its members are parts or captures."""

    path: str
    table: str | None
    """None for a group."""
    sort: Hashable
    """Holders of one sort can be joined."""
    size: int
    members: int
    alive: int

    @property
    def alive_bytes(self) -> int:
        return self.size * self.alive // self.members

    @property
    def is_small(self) -> bool:
        if self.table:
            return self.alive_bytes < TABLE_FILE_BYTES // 4
        has_room = self.alive <= GROUP_CAPTURES // 2 and self.alive_bytes < GROUP_BYTES // 4
        return has_room and self.size // self.members <= SMALL_CAPTURE


Choose = Callable[[list[Holder]], Iterable[list[Holder]]]
"""Takes the holders of one sort, and gives the lots that are each to become one."""


@dataclass(frozen=True)
class Compacted:
    replaced: int
    """Table files and Zarr groups."""
    written: int

    def __str__(self) -> str:
        if not self.replaced:
            return "Nothing to compact."
        return f"Rewrote {self.replaced:,} table files and Zarr groups as {self.written:,}."


def thoroughly(holders: list[Holder]) -> Iterator[list[Holder]]:
    return _lots([holder for holder in holders if holder.is_small or holder.alive < holder.members])


def files_with_deleted_rows(holders: list[Holder]) -> Iterator[list[Holder]]:
    return _lots([holder for holder in holders if holder.alive < holder.members])


def routinely(holders: list[Holder]) -> Iterator[list[Holder]]:
    """Like with like, so that a row is rewritten only a few times however many more come."""
    classes: dict[int, list[Holder]] = defaultdict(list)
    for holder in holders:
        if holder.is_small:
            classes[int(math.log(holder.alive, _CROWD))].append(holder)
    crowded = [holder for alike in classes.values() if len(alike) >= _CROWD for holder in alike]
    mostly_dead = [holder for holder in holders if 2 * holder.alive <= holder.members]
    allowance = _ROUTINE_BYTES
    for lot in _lots(list(dict.fromkeys([*mostly_dead, *crowded])), _ROUTINE_BYTES):
        allowance -= sum(holder.alive_bytes for holder in lot)
        if allowance >= 0:
            yield lot


def compact(lake: Lake, choose: Choose, runner: Runner, delete: bool = False) -> Compacted:
    """The old files stay for a day, for readers that have them open, unless they are to be deleted."""
    catalog, sorts = lake.catalog(), defaultdict(list)
    for holder in holders_of(catalog):
        sorts[holder.sort].append(holder)
    lots = [lot for alike in sorts.values() for lot in choose(alike)]
    replaced = list(runner.run("compact", partial(_rewrite, lake, catalog, delete), lots, len(lots)))
    return Compacted(replaced=sum(replaced), written=sum(count > 0 for count in replaced))


def tidy(lake: Lake, runner: Runner) -> None:
    """What a job does last. Its own work is committed by then, so a full disk is no failure here."""
    try:
        compact(lake, routinely, runner)
    except OSError as error:
        log.warning("Small files were not compacted: %s", error)
    if lake.is_current:
        lake.log.checkpoint(_IDLE_TAIL)


def holders_of(catalog: Catalog) -> Iterator[Holder]:
    for table in catalog.tables:
        for file, alive in catalog.files(table).items():
            yield Holder(file.path, table, table, file.size, file.parts, alive)
    groups = (
        catalog.captures.frame.drop_nulls("folder")
        .group_by("folder", maintain_order=True)
        .agg(pl.first("model", "layers", "optional", "channels", "size", "places"), pl.max("n"), pl.len())
    )
    for folder, model, layers, optional, channels, size, places, n, alive in groups.iter_rows():
        sort = model, tuple(layers), tuple(optional), channels, n.bit_length()
        yield Holder(folder, None, sort, size, places, alive)


def _lots(holders: list[Holder], most_bytes: int = GROUP_BYTES) -> Iterator[list[Holder]]:
    lots: list[list[Holder]] = []
    size = count = 0
    for holder in holders:
        size, count = size + holder.alive_bytes, count + holder.alive
        is_full = size > TABLE_FILE_BYTES if holder.table else size > most_bytes or count > GROUP_CAPTURES
        if is_full or not lots:
            lots.append([])
            size, count = holder.alive_bytes, holder.alive
        lots[-1].append(holder)
    return (lot for lot in lots if len(lot) > 1 or lot[0].alive < lot[0].members)


def _rewrite(lake: Lake, catalog: Catalog, delete: bool, lot: list[Holder]) -> int:
    """Returns how many holders were replaced."""
    table, old_paths = lot[0].table, [holder.path for holder in lot]
    moved: list[tuple[Part, Part]] | list[tuple[Capture, Capture]]
    try:
        with drafting(lake) as draft:
            if table:
                moved = _copy_parts(lake, draft, catalog.parts(table).where(pl.col("path").is_in(old_paths)))
            else:
                captures = catalog.captures.where(pl.col("folder").is_in(old_paths))
                moved = copy_captures(
                    lake, lake, draft, [c for c in captures if not lake.tensors(c).unknown_arrays]
                )
            change = draft.conclude(partial(_moving, moved, delete))
    except DamageError as error:
        if not (error.path and lake.has_given_up(error.path)):
            log.warning("Some files were not compacted. %s", error)
        return 0
    for path in change.abandon:
        lake.storage.remove(path)
    return len({old.path for old, _ in moved}) if change else 0


def _moving(moved: Iterable[tuple[Part | Capture, Part | Capture]], delete: bool, catalog: Catalog) -> Change:
    """What another process has removed or replaced meanwhile stays so."""

    def is_current(old: Part | Capture) -> bool:
        shelf = catalog.parts(old.slot.table) if isinstance(old, Part) else catalog.captures
        return old in shelf.all(old.id)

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
    """Into one new group, bit for bit. Gives each with its new record."""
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
    return [
        (capture, capture.with_tensors(tensors)) for capture, tensors in zip(captures, placed, strict=True)
    ]
