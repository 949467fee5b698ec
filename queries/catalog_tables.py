"""The catalog's records as tables, for the views to join."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

import polars as pl

from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import columns
from attnlake.store.definitions.columns import BOOLEAN, INTEGER, INTEGERS, LONG, TEXT, Column, Columns
from attnlake.store.definitions.kinds import KINDS, Kind

Row = Mapping[str, Any]


@dataclass(frozen=True)
class CatalogTable:
    columns: Columns
    rows: Callable[[Catalog], Iterable[Row]]

    def frame(self, catalog: Catalog) -> pl.DataFrame:
        return columns.frame_of(self.columns, list(self.rows(catalog)))


def _models(catalog: Catalog) -> Iterator[Row]:
    for model in catalog.models.values():
        yield {**dict(model), "model": model.name, "lead": model.lead_text, "lead_tokens": model.lead}


def _families(catalog: Catalog) -> Iterator[Row]:
    for family in catalog.families.values():
        yield {**dict(family), **asdict(family.kind), "family": family.name, "kind": family.kind.name}


def _sources(catalog: Catalog) -> Iterator[Row]:
    return (dict(source) for source in catalog.sources.values())


def _keys(catalog: Catalog) -> Iterator[Row]:
    return ({**entry.key._asdict(), "capture_id": entry.capture} for entry in catalog.keys.values())


def _tags(catalog: Catalog) -> Iterator[Row]:
    return ({**dict(tag), "tag": tag.name} for tag in catalog.tags.values())


def _captures(catalog: Catalog) -> Iterator[Row]:
    for capture in catalog.captures.values():
        provenance = capture.provenance
        yield {
            "capture_id": capture.id,
            "model": capture.first_key.model,
            "n": capture.n,
            "layers": capture.layers,
            "has_tensors": capture.tensors is not None,
            "arrays": sorted(array.name for array in capture.arrays),
            "path": capture.path or None,
            "bytes": capture.tensors.size if capture.tensors else 0,
            "captured_at": provenance.time,
            "device": provenance.device,
            "attention_path": provenance.attention_path,
            "underflowed_rows": provenance.underflowed_rows,
            "versions": ", ".join(f"{name} {version}" for name, version in provenance.versions.items()),
        }


_KIND_NAMES = ", ".join(f"`{kind}`" for kind in KINDS)

CATALOG_TABLES = {
    "models": CatalogTable(
        {
            **columns.MODEL,
            "checkpoint": Column(TEXT, "The hub name or folder it was first loaded from."),
            "revision": Column(TEXT, "The hub commit, or a fingerprint of the weights and tokenizer."),
            "dtype": Column(TEXT, "The type the model ran in."),
            "bos": Column(
                TEXT,
                "The option that picked the lead: `auto`, `always`, `tokenizer`, `none`, or `custom` for "
                "`--lead`.",
            ),
            "pool": Column(TEXT, "How a number's tokens become a node: `last` or `mean`."),
            "precision": Column(TEXT, "How tensors are stored: `half` or `single`."),
            "layers": Column(INTEGERS, "The layers asked for; null is all that have attention."),
            "lead": Column(
                TEXT,
                "The text before the first node. For a name from release 0.1 it is null until an ingest adds "
                "keys to it.",
            ),
            "lead_tokens": Column(INTEGERS, "The token ids before the first node."),
        },
        _models,
    ),
    "families": CatalogTable(
        {
            **columns.FAMILY,
            "kind": Column(TEXT, f"One of {_KIND_NAMES}."),
            "complexity_rank": Column(
                INTEGER,
                "0 for constant, 1 to 6 for periods 2 to 64, 7 for chaos; null outside the main suite and "
                "its controls.",
            ),
            "channels": Column(INTEGER, "Numbers in a state; 0 for text."),
            **{trait.name: Column(BOOLEAN) for trait in fields(Kind) if trait.type is bool},
        },
        _families,
    ),
    "sources": CatalogTable(
        {
            **columns.SOURCE,
            "length": Column(INTEGER, "States, or characters of text."),
            "origin": Column(TEXT, "The file, column and rows, or the document."),
        },
        _sources,
    ),
    "keys": CatalogTable({**columns.RUN, **columns.N, **columns.CAPTURE}, _keys),
    "tags": CatalogTable(
        {
            **columns.RUN,
            "tag": Column(TEXT, "The tag's name."),
            "value": Column(TEXT, "The tag's value, as text."),
        },
        _tags,
    ),
    "captures": CatalogTable(
        {
            **columns.CAPTURE,
            **columns.MODEL,
            "n": Column(INTEGER, "The number of nodes captured."),
            "layers": Column(INTEGERS, "The layers captured."),
            "has_tensors": Column(BOOLEAN, "False once the capture's tensors were pruned or set aside."),
            "arrays": Column(pl.List(TEXT)),
            "path": Column(TEXT, "The Zarr group, relative to the lake."),
            "bytes": Column(LONG, "The size of the tensors."),
            "captured_at": Column(TEXT, "When the pass ended, in UTC."),
            "device": Column(TEXT, "Where it ran."),
            "attention_path": Column(
                TEXT, "`fast`, from queries and keys, or `general`, from the model's own weights."
            ),
            "underflowed_rows": Column(
                LONG,
                "Rows of single heads left out on the general path, because all their weight was on the "
                "lead.",
            ),
            "versions": Column(TEXT, "The versions of the libraries."),
        },
        _captures,
    ),
}
