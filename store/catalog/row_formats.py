"""A row format turns records of one type into flat rows, for checkpoints and for SQL, and back again."""

import json
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import polars as pl

from attnlake.store.definitions.columns import BOOLEAN, INTEGER, INTEGERS, LONG, TEXT
from attnlake.store.definitions.records import (
    Capture,
    Decoding,
    Entry,
    Part,
    Provenance,
    Slot,
    Source,
    Tag,
    Tensors,
)
from attnlake.store.keys import Key

IndexedRecord = TypeVar("IndexedRecord", Source, Capture, Entry, Tag, Part)

LOOKUP = "lookup"
"""The column that holds a hash of the record's id, so that a record is found without reading the rest."""


def lookup_hash(id_: object) -> int:
    return zlib.crc32(json.dumps(id_.__dict__ if isinstance(id_, Slot) else id_).encode())


@dataclass(frozen=True)
class RowFormat(Generic[IndexedRecord]):
    schema: dict[str, pl.DataType]
    to_row: Callable[[IndexedRecord], dict[str, Any]]
    to_record: Callable[[dict[str, Any]], IndexedRecord]

    def frame(self, records: Iterable[IndexedRecord]) -> pl.DataFrame:
        rows = [self.to_row(record) | {LOOKUP: lookup_hash(record.id)} for record in records]
        return pl.DataFrame(rows, schema=self.schema | {LOOKUP: LONG})


def _key(row: dict[str, Any], n: int) -> Key:
    return Key(row["model"], row["family"], row["realization"], n)


def _entry_row(entry: Entry) -> dict[str, Any]:
    decoding = entry.decoding.model_dump_json() if entry.decoding else None
    return {**entry.key._asdict(), **vars(entry), "capture_id": entry.capture, "decoding": decoding}


def _entry(row: dict[str, Any]) -> Entry:
    return Entry(
        key=_key(row, row["n"]),
        capture=row["capture_id"],
        pruned=row["pruned"],
        decoding=Decoding.model_validate_json(row["decoding"]) if row["decoding"] else None,
        answer_id=row["answer_id"],
        made_by=row["made_by"],
    )


def _capture_row(capture: Capture) -> dict[str, Any]:
    return {
        **capture.first_key._asdict(),
        **vars(capture),
        **vars(capture.provenance),
        **(vars(capture.tensors) if capture.tensors else {}),
        "capture_id": capture.id,
        "first_n": capture.first_key.n,
        "versions": json.dumps(capture.provenance.versions),
    }


def _capture(row: dict[str, Any]) -> Capture:
    row = row | {"spectra": row["spectra"] is not False}  # It is null in an earlier release's checkpoint.
    return Capture(
        **row,
        id=row["capture_id"],
        first_key=_key(row, row["first_n"]),
        provenance=Provenance(**row | {"versions": json.loads(row["versions"])}),
        tensors=Tensors(**row) if row["folder"] else None,
    )


_SOURCE = {"family": TEXT, "realization": INTEGER}
_RUN = {"model": TEXT, **_SOURCE}

_SOURCE_FIELDS = {"digest": TEXT, "length": INTEGER, "origin": TEXT, "record": TEXT}

SOURCES = RowFormat[Source]({**_SOURCE, **_SOURCE_FIELDS}, vars, Source.model_validate)
TAGS = RowFormat[Tag]({**_RUN, "name": TEXT, "value": TEXT, "made_by": TEXT}, vars, Tag.model_validate)
KEYS = RowFormat[Entry](
    {
        **_RUN,
        "n": INTEGER,
        "capture_id": TEXT,
        "pruned": BOOLEAN,
        "decoding": TEXT,
        "answer_id": TEXT,
        "made_by": TEXT,
    },
    _entry_row,
    _entry,
)
CAPTURES = RowFormat[Capture](
    {
        "capture_id": TEXT,
        **_RUN,
        "first_n": INTEGER,
        "n": INTEGER,
        "lead": INTEGERS,
        "channels": INTEGER,
        "serves_prefixes": BOOLEAN,
        "layers": INTEGERS,
        "optional": pl.List(TEXT),
        "response": INTEGERS,
        "final_layer": INTEGER,
        "spectra": BOOLEAN,
        "time": TEXT,
        "device": TEXT,
        "attention_path": TEXT,
        "versions": TEXT,
        "underflowed_rows": LONG,
        "folder": TEXT,
        "size": LONG,
        "metadata_crc": LONG,
        "arrays": pl.List(TEXT),
        "place": INTEGER,
        "places": INTEGER,
    },
    _capture_row,
    _capture,
)
PARTS = RowFormat[Part](
    {
        "table": TEXT,
        "capture_id": TEXT,
        **_RUN,
        "detail": TEXT,
        "covers": INTEGERS,
        "version": TEXT,
        "number": LONG,
        "path": TEXT,
        "size": LONG,
        "crc": LONG,
        "parts": INTEGER,
        "made_by": TEXT,
    },
    lambda part: {**vars(part.slot), **vars(part), "capture_id": part.slot.capture},
    lambda row: Part(**row, slot=Slot(**row, capture=row["capture_id"])),
)
