"""Freeing tensors, and removing entries outright."""

from dataclasses import dataclass

from attnlake.store.catalog.dependents import with_dependents
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.definitions.records import Capture, Change, Entry
from attnlake.store.errors import format_bytes
from attnlake.store.keys import Key
from attnlake.store.lake import Lake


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

    def __str__(self) -> str:
        what = "and every table row of" if self.remove else "but no table row of"
        lines = [
            f"Deletes the tensors of {self.captures:,} captures {what} {len(self.keys):,} keys: "
            f"{format_bytes(self.bytes)}."
        ]
        families = sorted({(key.model, key.family) for key in self.keys})
        lines += [f"  {model}, {family}" for model, family in families]
        if self.shared_captures:
            lines.append(f"{self.shared_captures:,} captures stay, because other keys need them.")
        if self.uncomputed_keys and not self.remove:
            lines.append(f"{self.uncomputed_keys:,} of the keys have no tables yet. Run `compute` first.")
        return "\n".join(lines)


def plan_prune(catalog: Catalog, keys: list[Key], remove: bool) -> Pruning:
    after = catalog.after([_change(catalog, keys, remove)])
    captures = [catalog.captures[id_] for id_ in {catalog.keys[key].capture for key in keys}]
    sizes = {part.path: part.size for part in catalog.parts}
    sizes |= {c.tensors.folder: c.tensors.size for c in catalog.captures.values() if c.tensors}
    gone = catalog.paths - after.paths
    freed = [capture.tensors.folder in gone for capture in captures if capture.tensors]
    computed = {capture.id: _lengths_with_rows(catalog, capture) for capture in captures}
    return Pruning(
        remove=remove,
        keys=tuple(keys),
        captures=sum(freed),
        shared_captures=len(freed) - sum(freed),
        uncomputed_keys=sum(key.n not in computed[catalog.keys[key].capture] for key in keys),
        bytes=sum(sizes[path] for path in gone),
    )


def prune(lake: Lake, pruning: Pruning) -> None:
    def decide(catalog: Catalog) -> Change:
        change = _change(catalog, list(pruning.keys), pruning.remove)
        # Abandoned in the same commit, so that an interrupted prune's files are reclaimed at once.
        return change.model_copy(update={"abandon": tuple(catalog.paths - catalog.after([change]).paths)})

    for path in lake.log.commit(decide).abandon:
        lake.storage.remove(path)


def _lengths_with_rows(catalog: Catalog, capture: Capture) -> set[int]:
    slots = [
        table.slot(capture.id) for table in tables.BUILT_IN.values() if table.owner is tables.Owner.CAPTURE
    ]
    return {n for slot in slots for n in catalog.covered(slot)}


def _change(catalog: Catalog, keys: list[Key], remove: bool) -> Change:
    entries = [catalog.keys[key] for key in keys if key in catalog.keys]
    if remove:
        change = Change(drop=tuple(with_dependents(catalog, entries)))
    else:
        change = Change(
            put=tuple(Entry(key=e.key, capture=e.capture, pruned=True) for e in entries if not e.pruned)
        )
    after = catalog.after([change])
    freed = [
        capture.without_tensors()
        for capture in after.captures.values()
        if capture.tensors and all(entry.pruned for entry in after.served[capture.id])
    ]
    return Change(put=(*change.put, *freed), drop=change.drop)
