"""These functions find the records that must be dropped together with others."""

from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from attnlake.store.catalog.field_hashes import parts_of_other_fields
from attnlake.store.catalog.record_index import RecordIndex
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import Entry, Part, Record, Source
from attnlake.store.keys import RunId, SourceId

_RUN, _SOURCE = RunId._fields, SourceId._fields
_OWNER_COLUMNS = "capture_id", "model", "family"


def with_dependents(catalog: Catalog, records: Iterable[Entry | Source]) -> list[Record]:
    """Return the keys and keyless sources, and every record that would be left unused without them."""
    gone: list[Record] = list(records)
    rest = catalog.without(gone)
    left = rest.keys.frame
    # A source that never had a key, as after `merge --inputs-only`, stays unless it is among `records`.
    ended = catalog.keys.frame.join(left, on=_SOURCE, how="anti")
    unused: list[Record] = [
        *rest.sources.records(rest.sources.frame.join(ended, on=_SOURCE, how="semi")),
        *rest.captures.records(rest.captures.frame.join(left, on="capture_id", how="anti")),
        *rest.tags.records(rest.tags.frame.join(left, on=_RUN, how="anti")),
    ]
    rest = rest.without(unused)
    families, models = set(rest.sources.frame["family"].unique()), set(left["model"].unique())
    unused += [family for family in rest.families.values() if family.name not in families]
    unused += [model for model in rest.models.values() if model.name not in models]
    return [*gone, *unused, *_parts_without_owner(rest, runs=left), *parts_of_other_fields(rest, left)]


def records_of_sources(catalog: Catalog, sources: Sequence[Source]) -> list[Record]:
    """Return the sources with their keys, tags and rows under every model, but not their captures."""
    ids = pl.DataFrame(
        [source.id for source in sources], catalog.keys.frame[list(_SOURCE)].schema, orient="row"
    )
    indexes: list[RecordIndex[Any]] = [catalog.keys, catalog.tags, *catalog.tables.values()]
    owned = (index.records(index.frame.join(ids, on=_SOURCE, how="semi")) for index in indexes)
    return [*sources, *(record for records in owned for record in records)]


def unused_captures(catalog: Catalog) -> list[Record]:
    """Return the captures that serve no key, with their rows."""
    unused = catalog.captures.frame.join(catalog.keys.frame, on="capture_id", how="anti")
    is_theirs = pl.col("capture_id").is_in(unused["capture_id"].implode())
    parts = [part for index in catalog.tables.values() for part in index.where(is_theirs)]
    return [*catalog.captures.records(unused), *parts]


def dangling(catalog: Catalog) -> list[Record]:
    """Return the keys and parts whose owner the lake lacks, as it may after a commit is lost."""
    keys = catalog.keys.frame
    whole = (
        keys.join(catalog.captures.frame, on="capture_id", how="semi")
        .join(catalog.sources.frame, on=_SOURCE, how="semi")
        .filter(pl.col("model").is_in(list(catalog.models)))
    )
    stranded = catalog.keys.records(keys.join(whole, on=[*_RUN, "n"], how="anti"))
    return [*stranded, *_parts_without_owner(catalog, runs=whole)]


def _parts_without_owner(catalog: Catalog, runs: pl.DataFrame) -> list[Part]:
    found = []
    for index in catalog.tables.values():
        has_capture, has_model, has_family = (pl.col(name).is_not_null() for name in _OWNER_COLUMNS)
        for owned, owners, names in (
            (has_capture, catalog.captures.frame, "capture_id"),
            (has_model & has_family, runs, _RUN),
            (has_model & ~has_family, runs, "model"),
            (~has_capture & ~has_model, catalog.sources.frame, _SOURCE),
        ):
            found += index.records(index.frame.filter(owned).join(owners, on=names, how="anti"))
    return found
