"""Adding keys at other lengths, with no pass of the model."""

import logging
from collections import defaultdict

from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import Entry
from attnlake.store.draft import commit
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import RunId
from attnlake.store.lake import Lake
from attnlake.store.wording import abridge

log = logging.getLogger("attnlake")


def add_lengths(lake: Lake, lengths: tuple[int, ...]) -> None:
    """Add a key at each of the lengths, for every prompt whose stored capture covers that length."""
    catalog, entries = lake.catalog(), []
    uncovered: dict[int, set[str]] = defaultdict(set)
    runs: dict[RunId, list[Entry]] = defaultdict(list)
    for entry in catalog.keys:
        if not catalog.families[entry.key.family].kind.is_whole:
            runs[entry.run].append(entry)
    if len(catalog.keys) and not runs:
        raise AttnlakeError("The lake has only prompts, which are used whole. Leave --lengths out.")
    for run, known in runs.items():
        # A capture is known to match a prompt only as far as that prompt's own keys go.
        usable = [entry for entry in known if _serves_shorter(catalog, entry)]
        for n in set(lengths) - {entry.key.n for entry in known}:
            if longer := min((e for e in usable if e.key.n > n), key=lambda e: e.key.n, default=None):
                entries.append(Entry(key=longer.key._replace(n=n), capture=longer.capture))
            else:
                uncovered[n].add(run.family)
    if uncovered:
        message = (
            f"No stored tensors cover n = {abridge(sorted(uncovered))} for "
            f"{abridge(sorted(set.union(*uncovered.values())))}. Capture them with `attnlake ingest "
            "--lengths`."
        )
        covered = {entry.key.n for entry in entries} | set(catalog.keys.frame["n"])
        if uncovered.keys() - covered:
            raise AttnlakeError(message)
        log.warning(message)
    sources = [catalog.sources[id_] for id_ in {entry.key.source for entry in entries}]
    commit(lake, entries, made_from=[*catalog.models.values(), *sources])


def _serves_shorter(catalog: Catalog, entry: Entry) -> bool:
    capture, kind = catalog.captures[entry.capture], catalog.families[entry.key.family].kind
    return capture.serves_prefixes and capture.tensors is not None and not kind.is_shuffled
