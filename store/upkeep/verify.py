"""Checking every byte of a lake, and setting aside what fails."""

from dataclasses import dataclass
from functools import partial

from attnlake.store.catalog.dependents import with_dependents
from attnlake.store.catalog.log import damaged_commit
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.definitions.records import Capture, Change, Part, Record
from attnlake.store.errors import DamageError
from attnlake.store.files import paths
from attnlake.store.files.parts import checked
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner
from attnlake.store.upkeep.leftovers import find_leftovers


@dataclass(frozen=True)
class Verification:
    captures: int
    table_files: int
    problems: tuple[str, ...]
    repaired: bool

    def __str__(self) -> str:
        checked = f"Checked {self.captures:,} captures and {self.table_files:,} table files"
        if not self.problems:
            return f"{checked}: no damage."
        if not self.repaired:
            return "\n".join([*self.problems, f"{checked}: {len(self.problems):,} damaged."])
        causes = [problem.split(" Run `")[0] for problem in self.problems]
        outcome = f"{len(causes):,} set aside. Ingest and compute again to remake them."
        return "\n".join([*causes, f"{checked}: {outcome}"])


def verify(lake: Lake, repair: bool, runner: Runner) -> Verification:
    commits = lake.log.damaged()
    problems = [str(damaged_commit(number)) for number in commits]
    if commits and not repair:
        return Verification(0, 0, tuple(problems), repaired=False)  # The rest cannot be listed.
    if repair:
        lake.prepare_to_write()
        for number in commits:
            lake.log.void(number)
    catalog = lake.catalog()
    for orphan in find_leftovers(lake) if commits else ():  # What only a lost commit named.
        _keep_copy(lake, orphan.path)
    captures = [capture for capture in catalog.captures.values() if capture.tensors]
    entries: list[Capture | Part] = [*captures, *catalog.parts]
    failures = list(filter(None, runner.run("verify", partial(_check, lake), entries, len(entries))))
    live = lake.catalog().paths  # What was pruned meanwhile is gone, not damaged.
    damaged = {path: problem for path, problem in failures if path in live}
    if repair:
        lake.log.commit(partial(_without, set(damaged)))
        for path in damaged:
            _keep_copy(lake, path)
            lake.storage.remove(path)
    return Verification(len(captures), len(entries) - len(captures), (*problems, *damaged.values()), repair)


def _check(lake: Lake, entry: Capture | Part) -> tuple[str, str] | None:
    try:
        if isinstance(entry, Part):
            checked(entry, lake.storage.read(entry.path))
        else:
            lake.tensors(entry).check()
    except DamageError as error:
        return entry.path, str(error)
    return None


def _without(damaged: set[str], catalog: Catalog) -> Change:
    parts: list[Record] = [part for part in catalog.parts if part.path in damaged]
    sound = catalog.without(parts)
    essential = [table for table in tables.BUILT_IN.values() if table.is_essential]
    unknown = [
        capture
        for capture in catalog.captures.values()
        if not all(sound.covered(table.slot(capture.id)) for table in essential)
    ]
    emptied = [
        capture.without_tensors()
        for capture in catalog.captures.values()
        if capture.path in damaged and capture not in unknown
    ]
    dropped = with_dependents(catalog, [*parts, *unknown], keep_sources=True)
    return Change(drop=tuple(dropped), put=tuple(emptied))


def _keep_copy(lake: Lake, path: str) -> None:
    for file in lake.storage.files(path):
        lake.storage.copy(file, f"{paths.DAMAGED}/{file}")
