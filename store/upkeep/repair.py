"""Setting aside the parts and tensors that are damaged, and nothing else."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import polars as pl

from attnlake.store.catalog.dependents import dangling
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import Capture, Change, Entry, Part, Record
from attnlake.store.errors import DamageError
from attnlake.store.files import paths
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner
from attnlake.store.upkeep.compact import compact, files_with_deleted_rows
from attnlake.store.wording import abridge


@dataclass(frozen=True)
class Damage:
    error: DamageError
    capture: str | None = None
    """In a group, the others may be sound."""


def set_aside(lake: Lake, damaged: list[Damage], runner: Runner) -> list[str]:
    """Returns, in words, what went."""
    before = lake.catalog()
    change = lake.commit(partial(_without, damaged))
    touched = {record.path for record in change.drop if isinstance(record, Part | Capture)}
    if touched:
        compact(
            lake,
            lambda alike: files_with_deleted_rows([holder for holder in alike if holder.path in touched]),
            runner,
        )
    for path in touched - lake.catalog().paths:
        move_aside(lake, path)
    return _in_words(before, change.drop)


def move_aside(lake: Lake, path: str) -> None:
    for file in lake.storage.files(path):
        lake.storage.move(file, f"{paths.DAMAGED}/{file}")
    lake.storage.remove(path)


def _without(damaged: list[Damage], catalog: Catalog) -> Change:
    bad = pl.Series([damage.error.path for damage in damaged], dtype=pl.String).implode()
    parts = [part for shelf in catalog.tables.values() for part in shelf.where(pl.col("path").is_in(bad))]
    ids = {damage.capture for damage in damaged}
    captures = [
        capture for capture in catalog.captures.where(pl.col("folder").is_in(bad)) if capture.id in ids
    ]
    return Change(
        drop=(*parts, *captures, *dangling(catalog.without(parts))),
        put=tuple(capture.with_tensors(None) for capture in captures),
        repair=catalog.position.commits + 1,
    )


def _in_words(catalog: Catalog, dropped: tuple[Record, ...]) -> list[str]:
    owners: dict[str, list[str]] = defaultdict(list)
    for record in dropped:
        if isinstance(record, Part):
            owner = record.slot.owner
            capture = catalog.captures.get(owner) if isinstance(owner, str) else None
            owners[f"rows of `{record.slot.table}`"].append(str(capture.first_key.run if capture else owner))
        elif isinstance(record, Capture):
            owners["tensors"].append(str(record.first_key.run))
        elif isinstance(record, Entry):
            owners["keys"].append(str(record.key))
    return [
        f"{what} of {len(names):,}: {abridge((f'({name})' for name in names), 3)}"
        for what, names in owners.items()
    ]
