"""These functions match keys with the rows that a user's function made from their records' fields.

Keys with equal prompts share a capture, though their fields can differ or be corrected. So a part that was
made from fields has their hash as its `detail`, and belongs to the keys whose fields have that hash now.
"""

import polars as pl

from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.definitions.columns import FIELDS_HASH
from attnlake.store.definitions.records import Part
from attnlake.store.keys import SourceId, digest


def with_field_hashes(catalog: Catalog, keys: pl.DataFrame) -> pl.DataFrame:
    """Return the keys with the column `FIELDS_HASH`, a hash of the fields that each has in the catalog."""
    records = catalog.parts(tables.RECORDS.name).frame
    hashes = records.select(*SourceId._fields, pl.col("version").alias(FIELDS_HASH))
    joined = keys.join(hashes, on=SourceId._fields, how="left", maintain_order="left")
    return joined.with_columns(pl.col(FIELDS_HASH).fill_null(digest(())))


def parts_of_other_fields(catalog: Catalog, keys: pl.DataFrame) -> list[Part]:
    """Return the parts of the keys' captures that were made from fields which none of those keys has."""
    used = with_field_hashes(catalog, keys).select("capture_id", detail=FIELDS_HASH)
    found = []
    for index in map(catalog.parts, catalog.functions):
        from_fields = index.frame.filter(pl.col("detail") != "").join(used, on="capture_id", how="semi")
        found += index.records(from_fields.join(used, on=used.columns, how="anti"))
    return found
