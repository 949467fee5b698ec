"""The schema `stored`: the catalog as small tables, and a view over each table's committed files."""

import re
from collections import defaultdict
from typing import Any

import duckdb
import polars as pl

from attnlake.store.catalog import Catalog
from attnlake.store.lake import Lake
from attnlake.store.tables import SCHEMAS, USER_PREFIX

_INT, _TEXT, _BOOL = pl.Int32(), pl.String(), pl.Boolean()
_RUN = {"model": _TEXT, "family": _TEXT, "realization": _INT}


def quote(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def create_stored(connection: duckdb.DuckDBPyConnection, lake: Lake, catalog: Catalog) -> list[str]:
    """Returns the names of the user's own tables."""
    connection.execute("create schema stored")
    files, url = defaultdict(list), lake.storage.url
    if lake.storage.filesystem:
        from attnlake.store.remote_tables import RemoteTables

        connection.register_filesystem(remote := RemoteTables(lake.storage, catalog.parts))
        url = remote.url
    for part in catalog.parts:
        # DuckDB takes every path for a glob; brackets make these characters literal.
        files[part.slot.table].append(quote(re.sub(r"[\[*?]", r"[\g<0>]", url(part.path))))
    frames = _catalog_frames(catalog) | {
        t: pl.DataFrame(schema=s) for t, s in SCHEMAS.items() if t not in files
    }
    for table, frame in frames.items():
        connection.register("frame", frame.to_arrow())
        connection.execute(f"create table stored.{table} as from frame")
    connection.unregister("frame")
    known = [table for table in files if table in SCHEMAS or re.fullmatch(rf"{USER_PREFIX}\w+", table)]
    for table in known:
        connection.execute(
            f"create view stored.{table} as from read_parquet([{', '.join(files[table])}], "
            f"hive_partitioning = false, union_by_name = {table not in SCHEMAS})"
        )
    return sorted(table.removeprefix(USER_PREFIX) for table in known if table not in SCHEMAS)


def _catalog_frames(catalog: Catalog) -> dict[str, pl.DataFrame]:
    def frame(schema: dict[str, pl.DataType], rows: Any) -> pl.DataFrame:
        return pl.DataFrame(list(rows), schema=schema, orient="row")

    settings = ("checkpoint", "revision", "dtype", "bos", "pool", "precision", "lead_text")
    return {
        "models": frame(
            {
                "model": _TEXT,
                **dict.fromkeys(settings, _TEXT),
                "layers": pl.List(_INT),
                "lead_tokens": pl.List(_INT),
            },
            ((m.name, *(getattr(m, s) for s in settings), m.layers, m.lead) for m in catalog.models.values()),
        ),
        "families": frame(
            {"family": _TEXT, "kind": _TEXT, "complexity_rank": _INT, "channels": _INT},
            ((f.name, f.kind, f.complexity_rank, f.channels) for f in catalog.families.values()),
        ),
        "sources": frame(
            {"family": _TEXT, "realization": _INT, "length": _INT, "origin": _TEXT},
            ((s.family, s.realization, s.length, s.origin) for s in catalog.sources.values()),
        ),
        "keys": frame(
            _RUN | {"n": _INT, "capture_id": _TEXT}, ((*e.key, e.capture) for e in catalog.keys.values())
        ),
        "tags": frame(
            _RUN | {"tag": _TEXT, "value": _TEXT}, ((*t.id, t.value) for t in catalog.tags.values())
        ),
        "captures": frame(
            {"capture_id": _TEXT, "model": _TEXT, "n": _INT, "layers": pl.List(_INT), "has_gini": _BOOL}
            | {
                "path": _TEXT,
                "bytes": pl.Int64(),
                "captured_at": _TEXT,
                "device": _TEXT,
                "attention_path": _TEXT,
            }
            | {"underflowed_rows": pl.Int64(), "versions": _TEXT},
            (
                (
                    *(
                        c.id,
                        c.first_key.model,
                        c.n,
                        c.layers,
                        c.gini,
                        c.path or None,
                        c.tensors.size if c.tensors else 0,
                    ),
                    *((p := c.provenance).time, p.device, p.path, p.underflowed_rows),
                    ", ".join(f"{library} {version}" for library, version in p.versions.items()),
                )
                for c in catalog.captures.values()
            ),
        ),
    }
