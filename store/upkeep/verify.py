"""Verifying checks every byte of a lake, and repairs the damage if asked to."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import polars as pl

from attnlake.store.definitions.records import Capture, TableFile
from attnlake.store.errors import DamageError
from attnlake.store.files.parts import check_files
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner
from attnlake.store.upkeep.log_repair import log_faults, repair_log
from attnlake.store.upkeep.repair import Damage, set_aside
from attnlake.store.wording import counted


@dataclass(frozen=True)
class Verification:
    """The result of verifying a lake: how much was checked, and the message for each problem found."""

    captures: int
    table_files: int
    problems: tuple[str, ...]
    repaired: bool
    set_aside: tuple[str, ...] = ()
    """A description of each thing that a repair could not keep."""

    def __str__(self) -> str:
        checked = f"Checked {counted(self.captures, 'capture')} and {counted(self.table_files, 'table file')}"
        if not (self.problems or self.set_aside):
            return f"{checked}: no damage."
        if not self.repaired:
            return "\n".join([*self.problems, f"{checked}: {len(self.problems):,} damaged."])
        lines = [problem.removesuffix(f" {DamageError.FIX}") for problem in self.problems]
        if not self.set_aside:
            return "\n".join([*lines, f"{checked}: repaired from the catalog's second copies."])
        lines += [f"{checked}, and set aside:", *(f"  {loss}" for loss in self.set_aside)]
        lines.append("What was left of their files is in damaged/. Ingest and compute again to remake them.")
        return "\n".join(lines)


def verify(lake: Lake, repair: bool, runner: Runner) -> Verification:
    if repair:
        lake.prepare_to_write()
    faults = log_faults(lake.log)
    problems = [str(fault.error) for fault in faults]
    losses = repair_log(lake, faults) if repair else []
    try:
        catalog = lake.catalog()
    except DamageError:
        return Verification(0, 0, tuple(problems), repaired=False)  # The rest cannot be listed.
    groups: dict[str, list[Capture]] = defaultdict(list)
    for capture in catalog.captures.where(pl.col("folder").is_not_null()):
        groups[capture.path].append(capture)
    files = [file for table in catalog.tables for file in catalog.files(table)]
    checks = runner.run("verify", partial(_check, lake), [*groups.values(), *files], len(groups) + len(files))
    found = [damage for damages in checks for damage in damages]
    live = lake.catalog().paths  # What was pruned or compacted meanwhile is gone, not damaged.
    damaged = [damage for damage in found if damage.error.path in live]
    problems += dict.fromkeys(str(damage.error) for damage in damaged)
    if repair:
        losses += set_aside(lake, damaged, runner)
    return Verification(sum(map(len, groups.values())), len(files), tuple(problems), repair, tuple(losses))


def _check(lake: Lake, item: list[Capture] | TableFile) -> list[Damage]:
    if not isinstance(item, TableFile):
        return [Damage(error, capture) for capture, error in lake.tensors(item[0]).damaged(item).items()]
    try:
        check_files(lake.storage, [item])
    except DamageError as error:
        return [Damage(error)]
    return []
