"""This module takes back the records that a repair dropped, once their files are restored from a backup."""

import logging
from collections import defaultdict

from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import Capture, Change, Part, paths_of
from attnlake.store.errors import DamageError
from attnlake.store.files.parts import check_files
from attnlake.store.lake import Lake
from attnlake.store.wording import counted

log = logging.getLogger("attnlake")


def undo_repairs(lake: Lake) -> None:
    repairs: dict[int, set[str]] = defaultdict(set)
    for path, number in lake.catalog().set_aside.items():
        if lake.storage.files(path):
            repairs[number].add(path)
    for number, returned in sorted(repairs.items()):
        if envelope := lake.log.envelope(number):
            _undo(lake, envelope.read_change(), returned)


def _undo(lake: Lake, repair: Change, returned: set[str]) -> None:
    dropped: dict[str, list[Part | Capture]] = defaultdict(list)
    for record in repair.drop:
        if isinstance(record, Part | Capture) and record.path in returned:
            dropped[record.path].append(record)
    sound = {path: records for path, records in dropped.items() if _is_sound(lake, records)}

    def decide(catalog: Catalog) -> Change:
        records = [r for path, records in sound.items() if path in catalog.set_aside for r in records]
        wanted = [record for record in records if _is_wanted(catalog, record)]
        unused = paths_of(records) - paths_of(wanted) - catalog.paths
        return Change(put=tuple(wanted), abandon=tuple(unused))

    if taken := lake.commit(decide).put:
        log.info("Took back %s that a repair had set aside.", counted(len(taken), "record"))


def _is_sound(lake: Lake, records: list[Part | Capture]) -> bool:
    captures = [record for record in records if isinstance(record, Capture)]
    if captures:
        return not lake.tensors(captures[0]).damaged(captures)
    try:
        check_files(lake.storage, {record.file for record in records if isinstance(record, Part)})
    except DamageError:
        return False
    return True


def _is_wanted(catalog: Catalog, record: Part | Capture) -> bool:
    """Return whether the lake still lacks the record, and can still use it."""
    if isinstance(record, Capture):
        keys = catalog.keys.frame.filter(capture_id=record.id, pruned=False)
        return catalog.captures.get(record.id) == record.with_tensors(None) and not keys.is_empty()
    has_gap = catalog.covered(record.slot).isdisjoint(record.covers)
    is_alike = catalog.accepts_version(record.slot.table, record.version)
    return has_gap and is_alike and catalog.has(record.slot.owner)
