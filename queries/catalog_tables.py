"""The catalog's records as tables, for the views to join."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

import polars as pl

from attnlake.store.catalog.field_hashes import with_field_hashes
from attnlake.store.catalog.makers import makers
from attnlake.store.catalog.pending import Waiting
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import columns
from attnlake.store.definitions.columns import BOOLEAN, INTEGER, INTEGERS, LONG, REAL, TEXT, Column, Columns
from attnlake.store.definitions.edit_tables import RUN_EFFECTS
from attnlake.store.definitions.kinds import KINDS, Kind
from attnlake.store.definitions.tables import DIAGNOSTICS
from attnlake.store.errors import PendingError
from attnlake.store.keys import Key
from attnlake.store.wording import counted


@dataclass(frozen=True)
class CatalogTable:
    columns: Columns
    rows: Callable[[Catalog], pl.DataFrame | list[dict[str, Any]]]
    narrowed_by: Sequence[str] = Key._fields
    """Under `--where`, only the rows stay that agree with a chosen key in those of these that they have."""

    def frame(self, catalog: Catalog, chosen: pl.DataFrame | None) -> pl.DataFrame:
        rows = self.rows(catalog)
        if isinstance(rows, list):
            rows = columns.frame_of(self.columns, rows)
        rows = rows.select(pl.col(name).cast(column.dtype) for name, column in self.columns.items())
        names = [name for name in self.narrowed_by if name in self.columns]
        if chosen is None or not names:
            return rows
        return rows.join(chosen, on=names, how="semi", maintain_order="left")


def _models(catalog: Catalog) -> list[dict[str, Any]]:
    return [
        {
            **dict(model),
            "model": model.name,
            "checkpoint": model.loaded_from or model.checkpoint,
            "lead": model.lead_text,
            "lead_tokens": model.lead,
        }
        for model in catalog.models.values()
    ]


def _families(catalog: Catalog) -> list[dict[str, Any]]:
    return [
        {**dict(family), **asdict(family.kind), "family": family.name, "kind": family.kind.name}
        | {"read_as": family.reading.family if family.reading else family.name}
        for family in catalog.families.values()
    ]


def _captures(catalog: Catalog) -> pl.DataFrame:
    frame = catalog.captures.frame
    versions = {text: _listed_versions(json.loads(text)) for text in frame["versions"].unique()}
    return frame.with_columns(
        has_tensors=pl.col("folder").is_not_null(),
        has_spectra=pl.col("spectra").fill_null(True),
        path="folder",
        bytes=(pl.col("size") // pl.col("places")).fill_null(0),
        captured_at="time",
        versions=pl.col("versions").replace(versions),
    )


def _history(catalog: Catalog) -> list[dict[str, Any]]:
    return [
        row.model_dump()
        | {
            "history_id": row.id,
            "command": row.name,
            "command_line": row.line,
            "versions": _listed_versions(row.versions),
        }
        for row in catalog.history.values()
    ]


def _listed_versions(versions: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in versions.items())


def _uncomputed(catalog: Catalog) -> pl.DataFrame:
    keys = Waiting(catalog).for_table(DIAGNOSTICS.name)
    message = f"The diagnostics are pending for {counted(keys.height, 'key')}. {PendingError.FIX}"
    return keys.with_columns(refusal=pl.lit(message))


def _donor_keys(catalog: Catalog) -> pl.DataFrame:
    keys = catalog.keys.frame
    return keys if len(catalog.parts(RUN_EFFECTS.name)) else keys.clear()


_KEY = {**columns.RUN, **columns.N, **columns.CAPTURE}
_KIND_NAMES = ", ".join(f"`{kind}`" for kind in KINDS)

CATALOG_TABLES = {
    "models": CatalogTable(
        {
            **columns.MODEL,
            "checkpoint": Column(TEXT, "The hub name or folder it was first loaded from."),
            "revision": Column(
                TEXT,
                "The hub commit, or a fingerprint of the weights and tokenizer. That of a model which was "
                "loaded in Python starts with `weights:`.",
            ),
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
                "The text before the first node. If it was not recorded, it is null until an ingest adds "
                "keys to the model.",
            ),
            "lead_tokens": Column(INTEGERS, "The token ids before the first node."),
            "lead_hub_share": Column(
                REAL, "The hub share of a trial prompt of random numbers after the lead; null if untried."
            ),
            "chat_date": Column(
                pl.Date(), "The day that its chat template is told it is; null unless the template asks."
            ),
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
            "scale": Column(
                TEXT, "The `--scale` of a series' states; null for other kinds, or where it was not recorded."
            ),
            "season": Column(INTEGER, "The `--season` of a series, in values; null if none was given."),
            "answer": Column(TEXT, "The field that holds the right answer; null without `--answer`."),
            "grade": Column(TEXT, "The rule by which answers are graded: `contains`, `exact` or `number`."),
            "read_as": Column(TEXT),
            **{trait.name: Column(BOOLEAN) for trait in fields(Kind) if trait.type is bool},
        },
        _families,
    ),
    "sources": CatalogTable(
        {
            **columns.SOURCE,
            "length": Column(INTEGER, "States, or characters of text."),
            "origin": Column(TEXT, "The file, column and rows, or the document."),
            "record": Column(TEXT),
        },
        lambda catalog: catalog.sources.frame,
    ),
    "keys": CatalogTable(_KEY, lambda catalog: catalog.keys.frame),
    "uncomputed": CatalogTable({**columns.RUN, **columns.N, "refusal": Column(TEXT)}, _uncomputed),
    "donor_keys": CatalogTable(_KEY, _donor_keys, narrowed_by=()),
    "keys_with_fields": CatalogTable(
        {**_KEY, columns.FIELDS_HASH: Column(TEXT)},
        lambda catalog: with_field_hashes(catalog, catalog.keys.frame),
    ),
    "tags": CatalogTable(
        {
            **columns.RUN,
            "tag": Column(TEXT, "The tag's name."),
            "value": Column(TEXT, "The tag's value, as text."),
        },
        lambda catalog: catalog.tags.frame.rename({"name": "tag"}),
    ),
    "captures": CatalogTable(
        {
            **columns.CAPTURE,
            **columns.MODEL,
            "n": Column(INTEGER, "The number of nodes captured."),
            "layers": Column(INTEGERS, "The layers captured."),
            "has_tensors": Column(BOOLEAN, "False if its tensors were pruned, set aside or never kept."),
            "has_spectra": Column(BOOLEAN, "False if it was made with `--no-spectra`."),
            "optional": Column(pl.List(TEXT)),
            "response": Column(INTEGERS),
            "path": Column(TEXT, "The Zarr group, relative to the lake."),
            "place": Column(INTEGER, "Its place, from 0, among the captures that share that group."),
            "bytes": Column(LONG, "The size of the tensors: an equal share of their group's."),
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
        narrowed_by=["capture_id"],
    ),
    "history": CatalogTable(
        {
            "history_id": Column(TEXT, "The row's id, by which `results` and `provenance` name it."),
            "time": Column(TEXT, "When the command began, in UTC."),
            "command": Column(TEXT, "The command, or the call of `api`."),
            "command_line": Column(
                TEXT, "The command with the options that were given, as they would be typed."
            ),
            "options": Column(TEXT, "Every option as JSON, with the defaults and the study file's."),
            "finished": Column(BOOLEAN, "False if it failed, was stopped, or is still running."),
            "seconds": Column(REAL, "How long it took; null if it was killed, or is still running."),
            "device": Column(TEXT, "Where the model or the eigensolves ran."),
            "versions": Column(TEXT, "The versions of Python and of the libraries."),
            "files": Column(
                pl.List(pl.Struct({"name": TEXT, "sha256": TEXT})),
                "The `name` and `sha256` of each input file.",
            ),
        },
        _history,
    ),
    "makers": CatalogTable(
        {
            **columns.RUN,
            **columns.N,
            "history_id": Column(TEXT, "The command's row in `history`."),
            "tables": Column(
                pl.List(TEXT), "What it made: the key itself (`keys`), `tags`, or rows of these tables."
            ),
        },
        lambda catalog: makers(catalog, catalog.keys.frame).rename({"made_by": "history_id"}),
    ),
}
