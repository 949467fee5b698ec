"""Taking another lake in, a capture at a time."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import Capture, Entry, OwnerId, Part, Record, Source
from attnlake.store.definitions.tables import Table, table_named
from attnlake.store.draft import Draft, commit, drafting
from attnlake.store.errors import AttnlakeError, NameTakenError, abridge
from attnlake.store.files.parts import NewPart, read_part
from attnlake.store.keys import SourceId
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner


@dataclass(frozen=True)
class Merged:
    keys: int
    """Keys that were new to the lake."""
    skipped: tuple[SourceId, ...]
    """Built-in realizations whose states differ between the lakes, and whose keys were left behind."""

    def __str__(self) -> str:
        text = f"Added {self.keys:,} keys."
        if self.skipped:
            names = abridge(f"{family} {realization}" for family, realization in self.skipped)
            text += (
                f" Left out {names}: another CPU generated other states for them. "
                "This lake keeps its own; ingest again here to capture what is missing on those."
            )
        return text


def merge(lake: Lake, other: Lake, inputs_only: bool, runner: Runner) -> Merged:
    if lake.location == other.location:
        raise AttnlakeError("A lake cannot be merged into itself. Name the other lake.")
    ours, theirs = lake.catalog(), other.catalog()
    skipped = {
        source.id
        for source in theirs.sources.values()
        if theirs.families[source.family].kind.is_generated
        and ours.sources.get(source.id, source).digest != source.digest
    }
    sources = [source for source in theirs.sources.values() if source.id not in skipped]
    _check(ours, theirs, sources, inputs_only)
    lake.prepare_to_write()
    parts: dict[OwnerId, list[Part]] = defaultdict(list)
    for part in theirs.parts:
        parts[part.slot.owner].append(part)
    for source in sources:
        commit(lake, [theirs.families[source.family], source], _lacking(lake, other, parts[source.id]))
    if inputs_only:
        return Merged(0, tuple(sorted(skipped)))
    work = [
        (capture, [e for e in theirs.served[capture.id] if e.key.source not in skipped], parts[capture.id])
        for capture in theirs.captures.values()
    ]
    keys = sum(runner.run("merge", partial(_merge_capture, lake, other, theirs), work, len(work)))
    runs = {run for run in theirs.runs if run.source not in skipped}
    for run in sorted(runs):
        commit(lake, parts=_lacking(lake, other, parts[run]))
    commit(lake, [tag for tag in theirs.tags.values() if tag.run in runs])
    return Merged(keys, tuple(sorted(skipped)))


def _check(ours: Catalog, theirs: Catalog, sources: list[Source], inputs_only: bool) -> None:
    try:
        ours.check_names([*theirs.families.values(), *sources])
        if inputs_only:
            return
        ours.check_names([*theirs.models.values(), *theirs.tags.values()])
        for table, version in {(_table_of(part), part.version) for part in theirs.parts}:
            ours.rivals(table, version, replace=False)
    except NameTakenError as error:
        raise NameTakenError(f"Nothing was merged. {error}") from error


def _table_of(part: Part) -> Table:
    if table := table_named(part.slot.table):
        return table
    raise AttnlakeError(
        f"The other lake has a table {part.slot.table!r} of a later release. Upgrade attnlake."
    )


def _merge_capture(
    lake: Lake, other: Lake, theirs: Catalog, work: tuple[Capture, list[Entry], list[Part]]
) -> int:
    capture, entries, parts = work
    ours = lake.catalog()
    new = [entry for entry in entries if entry.key not in ours.keys]
    old = ours.captures.get(capture.id)
    if not new and old is None:
        return 0
    with drafting(lake) as draft:
        records: list[Record] = [theirs.models[capture.first_key.model], *new]
        if old is None or (old.tensors is None and not all(e.pruned for e in new + ours.served[old.id])):
            records.append(_copy(draft, lake, other, capture))
        change = draft.commit(records, _lacking(lake, other, parts))
    return sum(isinstance(record, Entry) and record.key not in ours.keys for record in change.put)


def _copy(draft: Draft, lake: Lake, other: Lake, capture: Capture) -> Capture:
    if capture.tensors is None:
        return capture
    other.tensors(capture).check()
    folder = draft.tensor_folder(capture.first_key)
    for file in other.storage.files(capture.path):
        lake.storage.write(folder + file.removeprefix(capture.path), other.storage.read(file) or b"")
    return capture.model_copy(update={"tensors": capture.tensors.model_copy(update={"folder": folder})})


def _lacking(lake: Lake, other: Lake, parts: list[Part]) -> list[NewPart]:
    """The other lake's rows for which this one has none, of any version."""
    ours, lacking = lake.catalog(), []
    for part in parts:
        done = ours.covered(part.slot)
        if missing := tuple(n for n in part.covers if n not in done):
            frame = read_part(other.storage, part)
            lacking.append(
                NewPart(_table_of(part), part.slot.owner, frame, missing, part.version, part.slot.detail)
            )
    return lacking
