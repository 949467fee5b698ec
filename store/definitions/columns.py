"""The column types, and the columns that many tables share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl


@dataclass(frozen=True)
class Column:
    dtype: pl.DataType
    meaning: str = ""
    """The text that documents the column in every view that shows it."""


Columns = Mapping[str, Column]

INTEGER, LONG, REAL, TEXT, BOOLEAN = pl.Int32(), pl.Int64(), pl.Float64(), pl.String(), pl.Boolean()
INTEGERS, REALS, DOUBLES, TEXTS = pl.List(INTEGER), pl.List(pl.Float32), pl.List(REAL), pl.List(TEXT)

MODEL = {"model": Column(TEXT, "The model's name in the lake.")}
FAMILY = {"family": Column(TEXT, "The family of inputs.")}
SOURCE = FAMILY | {"realization": Column(INTEGER, "Which input of the family, from 0.")}
RUN = MODEL | SOURCE
CAPTURE = {"capture_id": Column(TEXT, "The forward pass, named by a hash of its settings and tokens.")}
N = {"n": Column(INTEGER, "The number of nodes in the prompt.")}
GRAPH = N | {"layer": Column(INTEGER, "The layer, from 1.")}
HEAD = {"head": Column(INTEGER, "The head, from 1.")}
ITEM = "item"
"""The column of a user's table that numbers the rows, where the function returned a list of them."""
FIELDS_HASH = "_fields_hash"
"""The column of a user's table that holds a hash of the fields from which the function made each row."""


def frame_of(columns: Columns, rows: Sequence[Mapping[str, Any]]) -> pl.DataFrame:
    """Build a frame of the given columns from rows that may have more. A missing value is a KeyError."""
    return pl.DataFrame(
        [pl.Series(name, [row[name] for row in rows], column.dtype) for name, column in columns.items()]
    )
