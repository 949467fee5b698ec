"""A repair sets aside the damaged parts and tensors, and nothing else."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import polars as pl

from attnlake.store.catalog.dependents import dangling
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import Capture, Change, Entry, Part, Record, paths_of
from attnlake.store.errors import DamageError
from attnlake.store.files import paths
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner
from attnlake.store.upkeep.compact import compact, files_with_deleted_rows
from attnlake.store.wording import abridge, counted


@dataclass(frozen=True)
class Damage:
    error: DamageError
    capture: str | None = None
    """The id of the damaged capture, since the other captures in its Zarr group may be undamaged."""


def set_aside(lake: Lake, damaged: list[Damage], runner: Runner) -> list[str]:
    """Drop the damaged records, move their files to damaged/, and describe what was dropped."""
    before = lake.catalog()
    change = lake.commit(partial(_drop_damaged, damaged))
    touched = paths_of(change.drop)
    if touched:
        compact(lake, lambda files: files_with_deleted_rows([f for f in files if f.path in touched]), runner)
    for path in touched - lake.catalog().paths:
        move_aside(lake, path)
    return _describe(before, change.drop)


def move_aside(lake: Lake, path: str) -> None:
    for file in lake.storage.files(path):
        lake.storage.move(file, f"{paths.DAMAGED}/{file}")
    lake.storage.remove(path)


def _drop_damaged(damaged: list[Damage], catalog: Catalog) -> Change:
    bad = pl.Series([damage.error.path for damage in damaged], dtype=pl.String).implode()
    parts = [part for index in catalog.tables.values() for part in index.where(pl.col("path").is_in(bad))]
    ids = pl.Series([damage.capture for damage in damaged], dtype=pl.String).implode()
    captures = catalog.captures.where(pl.col("folder").is_in(bad), pl.col("capture_id").is_in(ids))
    return Change(
        drop=(*parts, *captures, *dangling(catalog.without(parts))),
        put=tuple(capture.with_tensors(None) for capture in captures),
        repair=catalog.position.commits + 1,
    )


def _describe(catalog: Catalog, dropped: tuple[Record, ...]) -> list[str]:
    lost: dict[tuple[str, str], list[object]] = defaultdict(list)
    for record in dropped:
        if isinstance(record, Part):
            owner = record.slot.owner
            capture = catalog.captures.get(owner) if isinstance(owner, str) else None
            noun = "capture" if isinstance(owner, str) else "input"
            lost[f"rows of `{record.slot.table}`", noun].append(capture.first_key.run if capture else owner)
        elif isinstance(record, Capture):
            lost["tensors", "capture"].append(record.first_key.run)
        elif isinstance(record, Entry):
            lost["records", "key"].append(record.key)
    return [
        f"{what} of {counted(len(names), noun)}: {abridge((f'({name})' for name in names), 3)}"
        for (what, noun), names in lost.items()
    ]
