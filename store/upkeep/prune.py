"""Freeing tensors, and removing entries outright."""

import logging
from dataclasses import dataclass, replace

import polars as pl

from attnlake.store.catalog.dependents import with_dependents
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.definitions.records import Change, Entry
from attnlake.store.errors import is_full_disk
from attnlake.store.files import paths
from attnlake.store.keys import Key, SourceId
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner
from attnlake.store.upkeep.compact import compact, files_with_deleted_rows, holders_of
from attnlake.store.upkeep.leftovers import delete_superseded
from attnlake.store.wording import format_bytes

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class Pruning:
    """What a prune deletes."""

    remove: bool
    keys: tuple[Key, ...]
    captures: int
    """Captures whose tensors go."""
    shared_captures: int
    """Captures of these keys whose tensors stay, because other keys need them."""
    uncomputed_keys: int
    bytes: int
    shared_inputs: int = 0
    """With `remove`, the inputs of these keys whose text or states stay, because other keys need them."""
    keyless_inputs: int = 0
    """With `remove`, the inputs of the same families that stay, because no key was ever made of them."""

    def __str__(self) -> str:
        what = "and every table row of" if self.remove else "but no table row of"
        lines = [
            f"Deletes the tensors of {self.captures:,} captures {what} {len(self.keys):,} keys: "
            f"about {format_bytes(self.bytes)}."
        ]
        families = sorted({(key.model, key.family) for key in self.keys})
        lines += [f"  {model}, {family}" for model, family in families]
        if self.shared_captures:
            lines.append(f"{self.shared_captures:,} captures stay, because other keys need them.")
        if self.shared_inputs:
            lines.append(
                f"The text or states of {self.shared_inputs:,} of these inputs stay on disk, because other "
                "keys need them: of another model, at another length, or with the same prompt."
            )
        if self.keyless_inputs:
            lines.append(f"{self.keyless_inputs:,} inputs of these families have no key, and stay on disk.")
        if self.remove:
            lines.append(
                "The lake's report.html and damaged/ go too. The catalog's commits keep the names of the "
                "models, families, files, columns and series, and the tags."
            )
        if self.uncomputed_keys and not self.remove:
            lines.append(f"{self.uncomputed_keys:,} of the keys have no tables yet. Run `compute` first.")
        return "\n".join(lines)


def plan_prune(catalog: Catalog, keys: list[Key], remove: bool) -> Pruning:
    change = _change(catalog, keys, remove)
    entries = [catalog.keys[key] for key in keys]
    stored = [c for c in map(catalog.captures.__getitem__, {entry.capture for entry in entries}) if c.tensors]
    after = catalog.after([change])
    freed = sum(
        not (kept and kept.tensors) for kept in (after.captures.get(capture.id) for capture in stored)
    )
    shared = {e.key.source for e in entries if e.key.source in after.sources or e.capture in after.captures}
    of_families = after.sources.frame.filter(pl.col("family").is_in(list({key.family for key in keys})))
    keyless = of_families.join(after.keys.frame, on=SourceId._fields, how="anti")
    return Pruning(
        remove=remove,
        keys=tuple(keys),
        captures=freed,
        shared_captures=len(stored) - freed,
        uncomputed_keys=sum(not _has_rows(catalog, entry) for entry in entries),
        bytes=_alive_bytes(catalog) - _alive_bytes(after),
        shared_inputs=len(shared) if remove else 0,
        keyless_inputs=keyless.height if remove else 0,
    )


def prune(lake: Lake, pruning: Pruning, runner: Runner) -> Pruning:
    """Returns the plan, with the bytes that were really freed."""
    before = sum(lake.catalog().sizes.values())

    def decide(catalog: Catalog) -> Change:
        change = _change(catalog, list(pruning.keys), pruning.remove)
        doomed = catalog.paths - catalog.after([change]).paths
        if pruning.remove and change:
            doomed |= catalog.set_aside.keys() - catalog.paths  # They may be rows of the removed keys.
        # Abandoned in the same commit, so that an interrupted prune's files are reclaimed at once.
        return change.model_copy(update={"abandon": tuple(doomed)})

    try:
        doomed = lake.commit(decide).abandon
    except OSError as error:
        if not is_full_disk(error):
            raise
        _make_room(lake, decide(lake.catalog()))
        doomed = lake.commit(decide).abandon
    for path in doomed:
        lake.storage.remove(path)
    try:
        compact(lake, files_with_deleted_rows, runner, delete=True)
    except OSError as error:
        if not is_full_disk(error):
            raise
        log.warning(
            "Some of what was pruned shares files with what was kept, and the disk has no room to rewrite "
            "those. Make room, then run `attnlake compact --now`."
        )
    if pruning.remove and pruning.keys:
        _delete_copies(lake)
    return replace(pruning, bytes=before - sum(lake.catalog().sizes.values()))


def _delete_copies(lake: Lake) -> None:
    """Delete all else that may hold removed rows. A reader that has an old file open will then fail."""
    delete_superseded(lake)
    lake.storage.remove(paths.REPORT)
    lake.storage.remove(paths.DAMAGED)


def _make_room(lake: Lake, change: Change) -> None:
    """For the commit itself. If that then fails too, pruning again finishes the work."""
    for path in change.abandon:
        if path.startswith(paths.TENSORS):
            lake.storage.remove(path)


def _has_rows(catalog: Catalog, entry: Entry) -> bool:
    slots = (
        table.slot(entry.capture) for table in tables.BUILT_IN.values() if table.owner is tables.Owner.CAPTURE
    )
    return any(entry.key.n in catalog.covered(slot) for slot in slots)


def _alive_bytes(catalog: Catalog) -> int:
    return sum(holder.alive_bytes for holder in holders_of(catalog))


def _change(catalog: Catalog, keys: list[Key], remove: bool) -> Change:
    entries = list(filter(None, map(catalog.keys.get, keys)))
    if remove:
        change = Change(drop=tuple(with_dependents(catalog, entries)))
    else:
        change = Change(
            put=tuple(Entry(key=e.key, capture=e.capture, pruned=True) for e in entries if not e.pruned)
        )
    after = catalog.after([change])
    needed = after.keys.frame.filter(pruned=False)
    unneeded = after.captures.frame.drop_nulls("folder").join(needed, on="capture_id", how="anti")
    freed = [capture.with_tensors(None) for capture in after.captures.records(unneeded)]
    return Change(put=(*change.put, *freed), drop=change.drop)
