"""The Parquet tables: their columns, and the files that hold them."""

import io
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from attnlake.store import layout
from attnlake.store.errors import DamageError
from attnlake.store.records import Part, Slot, Source
from attnlake.store.storage import Storage

USER_PREFIX = "user_"
"""Starts the stored name of a table that a user's function made."""

SMALL_FILE = 2**20

_INT, _TEXT, _REAL, _REALS = pl.Int32(), pl.String(), pl.Float64(), pl.List(pl.Float32)
_SOURCE = {"family": _TEXT, "realization": _INT}
GRAPH = {"capture_id": _TEXT, "n": _INT, "layer": _INT}
_DIAGNOSTICS = GRAPH | dict.fromkeys(["fiedler", "hfer", "spectral_entropy", "effective_support"], _REAL)
_DIAGNOSTICS |= {"normalized_eigenvalues": _REALS}
_MODES = GRAPH | {"eigenvalues": _REALS, "energies": _REALS, "total_energy": _REAL}

SCHEMAS: dict[str, dict[str, pl.DataType]] = {
    "states": _SOURCE | {"t": _INT, "channel": _INT, "state": _INT, "low": _REAL, "high": _REAL},
    "texts": _SOURCE | {"text": _TEXT},
    "nodes": {"capture_id": _TEXT, "node": _INT, "text": _TEXT, "kind": _TEXT}
    | {"t": _INT, "channel": _INT, "state": _INT, "tokens": pl.List(_INT), "prompt_id": _TEXT},
    "diagnostics": _DIAGNOSTICS,
    "modes": _MODES,
    "numeric_diagnostics": _DIAGNOSTICS,
    "numeric_modes": _MODES,
    "baselines": GRAPH | dict.fromkeys(["gini", "sink_mass", "positional_hfer", "positional_support"], _REAL),
    "hubs": GRAPH | {"hub_share": _REAL, "hub_node": _INT},
    "svd": GRAPH | {"energy_shares": _REALS},
    "forecasts": {"model": _TEXT, **_SOURCE, "t": _INT, "target": _INT}
    | {"log_probabilities": _REALS, "numeric_mass": _REAL},
    "graph_nodes": GRAPH
    | {"layout": _TEXT, "node": _INT, "cluster": _INT}
    | dict.fromkeys(["x", "y", "red", "green", "blue", "high_frequency_share"], _REAL),
    "graph_edges": GRAPH | {"source": _INT, "target": _INT, "weight": _REAL},
    "attention_maps": GRAPH | {"query": _INT, "key": _INT, "span": _INT, "weight": _REAL},
}


@dataclass(frozen=True)
class Rows:
    """Rows on their way into a slot."""

    slot: Slot
    frame: pl.DataFrame
    covers: tuple[int, ...] = (0,)
    version: str = "1"
    replace: bool = False
    """Take the place of rows that are already there, even from the same version."""

    def only(self, covers: tuple[int, ...]) -> pl.DataFrame:
        if covers == self.covers:
            return self.frame
        return self.frame.filter(pl.col("t" if self.slot.table == "forecasts" else "n").is_in(covers))


def conform(table: str, frame: pl.DataFrame) -> pl.DataFrame:
    """Exactly the table's columns, in its order and types."""
    if table.startswith(USER_PREFIX):
        return frame
    return frame.select(pl.col(name).cast(dtype) for name, dtype in SCHEMAS[table].items())


def frame_of(table: str, rows: Sequence[Mapping[str, Any]]) -> pl.DataFrame:
    """The table's columns, out of rows that may have more. A user's table has numbers under any names."""
    schema = SCHEMAS.get(table) or GRAPH | {name: _REAL for row in rows for name in row if name not in GRAPH}
    return pl.DataFrame(
        [pl.Series(name, [row.get(name) for row in rows], dtype) for name, dtype in schema.items()]
    )


def source_slot(source: Source, channels: int) -> Slot:
    return Slot(table="states" if channels else "texts", family=source.family, realization=source.realization)


def write_part(storage: Storage, file: str, rows: Rows, covers: tuple[int, ...]) -> Part:
    frame, buffer = conform(rows.slot.table, rows.only(covers)), io.BytesIO()
    if rows.slot.table.endswith("modes"):
        # A row group for each n lets a query skip the other lengths; the floats would not compress.
        frame.write_parquet(buffer, compression="lz4", row_group_size=max(1, frame.height // len(covers)))
    else:
        frame.write_parquet(buffer)
    data = buffer.getvalue()
    stamp = storage.write(file, data).stamp
    return Part(
        slot=rows.slot,
        covers=covers,
        version=rows.version,
        path=file,
        size=len(data),
        crc=zlib.crc32(data),
        stamp=stamp,
    )


def read_part(storage: Storage, part: Part) -> pl.DataFrame:
    # From bytes: Polars would take `[1]` in a path for a glob and `model=x` for a column.
    return pl.read_parquet(checked(part, storage.read(part.path)))


def check_parts(storage: Storage, parts: Iterable[Part]) -> None:
    """Checksum the files that SQL is about to read, since DuckDB would take a flipped bit for data.

    A large or remote file is passed over if it still has the size and stamp it was written with.
    """
    files = storage.files(layout.TABLES)
    for part in parts:
        info = files.get(part.path)
        untouched = info is not None and (info.size, info.stamp) == (part.size, part.stamp)
        if not untouched or (storage.folder and part.size <= SMALL_FILE):
            checked(part, storage.read(part.path))


def checked(part: Part, data: bytes | None) -> bytes:
    if data is not None and zlib.crc32(data) == part.crc:
        return data
    slot = part.slot
    owner = f"capture {slot.capture}" if slot.capture else f"{slot.family}, realization {slot.realization}"
    raise DamageError.of(
        f"The table file {part.path} of {owner}", "missing" if data is None else "wrong checksum"
    )
