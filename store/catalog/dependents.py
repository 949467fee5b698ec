"""What must go with the records that are dropped."""

from collections.abc import Iterable

from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import Entry, Part, Record, Source
from attnlake.store.keys import RunId


def with_dependents(catalog: Catalog, dropped: Iterable[Record], keep_sources: bool = False) -> list[Record]:
    """The given records, with all that would be left dangling or unused without them."""
    gone = list(dropped)
    gone += _keys_without_capture(catalog.without(gone))
    if not keep_sources:
        gone += _sources_no_longer_run(catalog, catalog.without(gone))
    gone += _unused(catalog.without(gone))
    gone += _parts_without_owner(catalog.without(gone))
    return gone


def _keys_without_capture(rest: Catalog) -> list[Entry]:
    return [entry for entry in rest.keys.values() if entry.capture not in rest.captures]


def _sources_no_longer_run(before: Catalog, rest: Catalog) -> list[Source]:
    """One that never had a key, as after `merge --inputs-only`, stays."""
    ended = {run.source for run in before.runs} - {run.source for run in rest.runs}
    return [source for source in rest.sources.values() if source.id in ended]


def _unused(rest: Catalog) -> list[Record]:
    families = {source.family for source in rest.sources}
    models = {run.model for run in rest.runs}
    return [
        *(capture for capture in rest.captures.values() if not rest.served[capture.id]),
        *(family for family in rest.families.values() if family.name not in families),
        *(model for model in rest.models.values() if model.name not in models),
        *(tag for tag in rest.tags.values() if tag.run not in rest.runs),
    ]


def _parts_without_owner(rest: Catalog) -> list[Part]:
    def is_owned(part: Part) -> bool:
        owner = part.slot.owner
        has_ended = isinstance(owner, RunId) and owner not in rest.runs
        return rest.has(owner) and not has_ended

    return [part for part in rest.parts if not is_owned(part)]
