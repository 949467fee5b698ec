"""Pruning deletes the tensors of some keys, or removes the keys altogether."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from attnlake.store.catalog.dependents import with_dependents
from attnlake.store.catalog.selection import Selection
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.definitions.records import Change, Entry
from attnlake.store.errors import is_full_disk
from attnlake.store.files import paths
from attnlake.store.keys import Key, SourceId
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner
from attnlake.store.upkeep.compact import compact, files_with_deleted_rows, stored_files
from attnlake.store.upkeep.leftovers import delete_superseded
from attnlake.store.wording import abridge, counted, format_bytes

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class Pruning:
    """What a prune deletes. As a string, it is the plan that a user is asked to confirm."""

    remove: bool
    keys: tuple[Key, ...]
    captures: int
    """How many captures lose their tensors."""
    shared_captures: int
    """How many captures of these keys keep their tensors, because other keys need them."""
    uncomputed_keys: int
    bytes: int
    shared_inputs: int
    """How many inputs of removed keys keep their text or states, because other keys need them."""
    keyless_inputs: int
    """How many inputs of the removed keys' families stay, because they have no key and were not chosen."""
    sources: tuple[SourceId, ...] = ()
    """The inputs without any key that are removed."""

    @property
    def outcome(self) -> str:
        """The sentence to print once the prune is done."""
        if not (self.keys or self.sources):
            return "No key matches. `attnlake status` shows what the lake has."
        inputs = f", and {counted(len(self.sources), 'input')} without any key" if self.sources else ""
        return f"{'Removed' if self.remove else 'Pruned'} {counted(len(self.keys), 'key')}{inputs}."

    def __str__(self) -> str:
        captures, keys = counted(self.captures, "capture"), counted(len(self.keys), "key")
        rows = "and every table row" if self.remove else "but no table row"
        lines = [f"Will delete the tensors of {captures} {rows} of {keys}: about {format_bytes(self.bytes)}."]
        families = sorted({(key.model, key.family) for key in self.keys})
        lines += [f"  {model}, {family}" for model, family in families]
        if self.sources:
            names = abridge(sorted({source.family for source in self.sources}))
            lines.append(
                f"Will also delete {counted(len(self.sources), 'input')} without any key, of {names}."
            )
        if self.shared_captures:
            lines.append(f"Other keys still need the tensors of {counted(self.shared_captures, 'capture')}.")
        if self.shared_inputs:
            lines.append(
                f"The text or states of {self.shared_inputs:,} of these inputs stay on disk, because other "
                "keys need them: of another model, at another length, or with the same prompt."
            )
        if self.keyless_inputs:
            lines.append(f"{counted(self.keyless_inputs, 'input')} without any key will stay on disk.")
        if self.remove:
            lines.append(
                "The lake's report.html and damaged/ are deleted too. The catalog's commits keep the tags, "
                "the commands' options, and the names of the models, families, files, columns and series."
            )
        elif self.uncomputed_keys:
            lines.append(f"Tables are missing for {self.uncomputed_keys:,} of the keys. Run `compute` first.")
        return "\n".join(lines)


def plan_prune(catalog: Catalog, selection: Selection, remove: bool) -> Pruning:
    entries = selection.entries(catalog)
    keys = [entry.key for entry in entries]
    sources = selection.keyless_sources(catalog) if remove else []
    change = _change(catalog, keys, sources, remove)
    after = catalog.after([change])
    stored = {entry.capture for entry in entries if catalog.captures[entry.capture].tensors}
    kept = {id_ for id_ in stored if id_ in after.captures and after.captures[id_].tensors}
    shared = {e.key.source for e in entries if e.key.source in after.sources or e.capture in after.captures}
    of_families = after.sources.frame.filter(pl.col("family").is_in(list({key.family for key in keys})))
    keyless = of_families.join(after.keys.frame, on=SourceId._fields, how="anti")
    return Pruning(
        remove=remove,
        keys=tuple(keys),
        captures=len(stored - kept),
        shared_captures=len(kept),
        uncomputed_keys=sum(not _has_rows(catalog, entry) for entry in entries),
        bytes=_alive_bytes(catalog) - _alive_bytes(after),
        shared_inputs=len(shared) if remove else 0,
        keyless_inputs=keyless.height if remove else 0,
        sources=tuple(sources),
    )


def prune(lake: Lake, pruning: Pruning, runner: Runner) -> Pruning:
    """Carry out a plan, and return it with the number of bytes that were really freed."""
    before = sum(lake.catalog().sizes.values())

    def decide(catalog: Catalog) -> Change:
        change = _change(catalog, pruning.keys, pruning.sources, pruning.remove)
        unused = catalog.paths - catalog.after([change]).paths
        if pruning.remove and change:
            unused |= catalog.set_aside.keys() - catalog.paths  # They may be rows of the removed keys.
        # Abandoned in the same commit, so that an interrupted prune's files are reclaimed at once.
        return change.model_copy(update={"abandon": tuple(unused)})

    try:
        unused = lake.commit(decide).abandon
    except OSError as error:
        if not is_full_disk(error):
            raise
        # Make room for the commit itself. If the commit fails again, pruning again finishes the work.
        for path in decide(lake.catalog()).abandon:
            if path.startswith(paths.TENSORS):
                lake.storage.remove(path)
        unused = lake.commit(decide).abandon
    for path in unused:
        lake.storage.remove(path)
    try:
        compact(lake, files_with_deleted_rows, runner, delete=True)
    except OSError as error:
        if not is_full_disk(error):
            raise
        log.warning(
            "Some of what was pruned shares files with what was kept, and the disk has no room to rewrite "
            "those files. Make room, then run `attnlake compact --now`."
        )
    if pruning.remove and (pruning.keys or pruning.sources):
        # These may hold removed rows too. A reader that has an old file open will then fail.
        delete_superseded(lake)
        lake.storage.remove(paths.REPORT)
        lake.storage.remove(paths.DAMAGED)
    return replace(pruning, bytes=before - sum(lake.catalog().sizes.values()))


def _has_rows(catalog: Catalog, entry: Entry) -> bool:
    return entry.key.n in catalog.covered(tables.DIAGNOSTICS.slot(entry.capture))


def _alive_bytes(catalog: Catalog) -> int:
    return sum(file.alive_bytes for file in stored_files(catalog))


def _change(catalog: Catalog, keys: Sequence[Key], sources: Sequence[SourceId], remove: bool) -> Change:
    entries = list(filter(None, map(catalog.keys.get, keys)))
    if remove:
        still_keyless = set(sources).intersection(Selection().keyless_sources(catalog))
        change = Change(
            drop=tuple(with_dependents(catalog, [*entries, *(catalog.sources[id_] for id_ in still_keyless)]))
        )
    else:
        pruned = [entry.model_copy(update={"pruned": True}) for entry in entries if not entry.pruned]
        change = Change(put=tuple(pruned))
    after = catalog.after([change])
    needed = after.keys.frame.filter(pruned=False)
    unneeded = after.captures.frame.drop_nulls("folder").join(needed, on="capture_id", how="anti")
    freed = [capture.with_tensors(None) for capture in after.captures.records(unneeded)]
    return Change(put=(*change.put, *freed), drop=change.drop)
