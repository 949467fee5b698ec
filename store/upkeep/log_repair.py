"""Finding and mending damage to the commits and checkpoints."""

from dataclasses import dataclass

from attnlake.store.catalog import checkpoints
from attnlake.store.catalog.envelope import Envelope
from attnlake.store.catalog.log import COPY, SEAM, VOID, Log, damaged_commit, follows, foreign_commit
from attnlake.store.errors import DamageError
from attnlake.store.files import paths
from attnlake.store.lake import Lake
from attnlake.store.upkeep.leftovers import find_leftovers
from attnlake.store.upkeep.repair import move_aside
from attnlake.store.upkeep.take_back import take_back


@dataclass(frozen=True)
class Fault:
    error: DamageError
    file: str
    """The one that is damaged, if there is one."""
    marker: str | None = None
    """A file that has readers get past the fault."""
    sound: Envelope | None = None
    """What the file should hold, if that is known."""

    @property
    def is_seam(self) -> bool:
        """No file is damaged, but a commit does not follow the one before it."""
        return not self.file


def log_faults(log: Log) -> list[Fault]:
    last = max([log.head(), *log.listed()])
    voids, seams = log.listed(VOID), log.listed(SEAM)
    faults, crc = [], 0
    for number in range(1, last + 1):
        file, copy = paths.commit_file(number), paths.commit_file(number, COPY)
        line, spare = log.storage.read(file), log.storage.read(copy)
        envelope = Envelope.opened(line) or Envelope.opened(spare)
        if envelope is None:
            if number not in voids:
                faults.append(Fault(damaged_commit(number), file, marker=paths.commit_file(number, VOID)))
        elif Envelope.opened(line) is None:
            faults.append(Fault(damaged_commit(number), file, sound=envelope))
        elif spare is not None and Envelope.opened(spare) is None:
            faults.append(Fault(damaged_commit(number, COPY), copy, sound=envelope))
        if envelope and not follows(envelope, crc) and number not in seams:
            faults.append(Fault(foreign_commit(number), "", marker=paths.commit_file(number, SEAM)))
        crc = envelope.crc if envelope else 0
    for folder in checkpoints.damaged(log.storage):
        faults.append(Fault(DamageError.of(f"The checkpoint {folder}", "missing or wrong checksum"), folder))
    return faults


def mend_log(lake: Lake, faults: list[Fault]) -> list[str]:
    """Returns, in words, what is lost."""
    for fault in faults:
        if fault.marker:
            lake.storage.create(fault.marker, b"")
        elif fault.sound:
            lake.storage.replace(fault.file, bytes(fault.sound))
        else:
            move_aside(lake, fault.file)
    lake.log.forget()
    catalog = lake.log.read_whole()
    lost = {paths.commit_file(number) for number in catalog.position.skipped} & {
        fault.file for fault in faults
    }
    losses = [f"{file}: what it added is gone, and what it removed may be back" for file in sorted(lost)]
    if lost or any(fault.is_seam for fault in faults):
        known = catalog.retired.keys() | catalog.abandoned
        orphans = [leftover.path for leftover in find_leftovers(lake) if leftover.path not in known]
        for path in orphans:
            move_aside(lake, path)
        losses += [f"{len(orphans):,} files and groups that no commit names"] if orphans else []
    if faults and not lost:
        lake.upgrade()
        lake.log.checkpoint()
    take_back(lake)
    return losses
