"""This module finds and repairs damage to the commits and checkpoints."""

from dataclasses import dataclass

from attnlake.store.catalog import checkpoints
from attnlake.store.catalog.envelope import Envelope
from attnlake.store.catalog.log import COPY, KEPT, SEAM, VOID, CommitLog, damaged_commit, foreign_commit
from attnlake.store.errors import DamageError
from attnlake.store.files import paths
from attnlake.store.lake import Lake
from attnlake.store.upkeep.leftovers import find_leftovers
from attnlake.store.upkeep.repair import move_aside
from attnlake.store.upkeep.undo_repair import undo_repairs
from attnlake.store.wording import counted


@dataclass(frozen=True)
class LogFault:
    error: DamageError
    file: str | None
    """The damaged file, or None if the fault is that a commit does not follow the commit before it."""
    marker: str | None = None
    """The marker file that lets readers get past the fault."""
    good_copy: Envelope | None = None
    """The contents that the damaged file should have, if they are known."""


def log_faults(log: CommitLog) -> list[LogFault]:
    last = max([log.head(), *log.numbers()])
    marked, seams = {suffix: log.numbers(suffix) for suffix in (VOID, KEPT)}, log.numbers(SEAM)
    checkpointed = next((each.position.commits for each in log.usable_checkpoints()), 0)
    faults, crc = [], 0
    for number in range(1, last + 1):
        file, copy = paths.commit_file(number), paths.commit_file(number, COPY)
        line, spare = log.storage.read(file), log.storage.read(copy)
        envelope = Envelope.from_bytes(line) or Envelope.from_bytes(spare)
        if envelope is None:
            suffix = KEPT if number <= checkpointed else VOID
            if number not in marked[VOID] | marked[suffix]:
                faults.append(
                    LogFault(damaged_commit(number), file, marker=paths.commit_file(number, suffix))
                )
        elif Envelope.from_bytes(line) is None:
            faults.append(LogFault(damaged_commit(number), file, good_copy=envelope))
        elif spare is not None and Envelope.from_bytes(spare) is None:
            faults.append(LogFault(damaged_commit(number, COPY), copy, good_copy=envelope))
        if envelope and not envelope.follows(crc) and number not in seams:
            faults.append(LogFault(foreign_commit(number), None, marker=paths.commit_file(number, SEAM)))
        crc = envelope.crc if envelope else 0
    for folder in checkpoints.damaged(log.storage):
        error = DamageError.of(f"The checkpoint {folder}", "missing or wrong checksum")
        faults.append(LogFault(error, folder))
    return faults


def repair_log(lake: Lake, faults: list[LogFault]) -> list[str]:
    """Repair the faults, and return a description of each thing that is lost."""
    for fault in faults:
        if fault.marker:
            lake.storage.create(fault.marker, b"")
        elif fault.file and fault.good_copy:
            lake.storage.replace(fault.file, bytes(fault.good_copy))
        elif fault.file:
            move_aside(lake, fault.file)
    lake.log.clear_cache()
    catalog = lake.log.read_whole()
    skipped = {paths.commit_file(number) for number in catalog.position.skipped}
    lost = skipped & {fault.file for fault in faults}
    losses = [f"{file}: what it added is gone, and what it removed may be back" for file in sorted(lost)]
    if lost or any(fault.file is None for fault in faults):
        known = catalog.retired.keys() | catalog.abandoned
        orphans = [leftover.path for leftover in find_leftovers(lake) if leftover.path not in known]
        for path in orphans:
            move_aside(lake, path)
        if orphans:
            count = counted(len(orphans), "file or group", "files and groups")
            losses.append(f"{count} that no commit names")
    if faults and not lost:
        lake.upgrade()
        lake.log.checkpoint()
    _checkpoint_lost_commits_twice(lake.log)
    undo_repairs(lake)
    return losses


def _checkpoint_lost_commits_twice(log: CommitLog) -> None:
    """Write a second checkpoint where one alone holds a commit whose own file is lost."""
    if kept := log.numbers(KEPT):
        holders = sum(each.position.commits >= max(kept) for each in log.usable_checkpoints())
        if holders == 1:
            checkpoints.write(log.storage, log.read_whole())
