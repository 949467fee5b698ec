"""What defines a Parquet table. `tables.py` lists the tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np
import polars as pl

from attnlake.store.definitions import columns
from attnlake.store.definitions.columns import Columns
from attnlake.store.definitions.records import OwnerId, Slot


class Owner(Enum):
    """What a table's rows belong to and are removed with. The value is the columns that name an owner."""

    SOURCE = columns.SOURCE
    RUN = columns.RUN
    CAPTURE = columns.CAPTURE
    MODEL = columns.MODEL


@dataclass(frozen=True)
class Table:
    """The definition of one Parquet table."""

    name: str
    owner: Owner
    columns: Columns = field(compare=False)
    """The columns that follow the owner's columns."""
    covers: str | None = "n"
    """The column by whose values an owner's rows are divided into parts; None if one part holds them all."""
    has_long_lists: bool = False
    """The rows hold long lists of floats, which are stored so that a query can skip other lengths."""
    is_user_data: bool = False
    """The user gives the rows, and may correct them. A part's version is a hash of its rows."""
    user_name: str | None = None
    """The name given to `map_layers`, if this is a user's table. All its rows come from one function."""
    has_extra_columns: bool = False

    @property
    def all_columns(self) -> Columns:
        return {**self.owner.value, **self.columns}

    def slot(self, owner: OwnerId, detail: str = "") -> Slot:
        return Slot.of(self.name, owner, detail)

    def frame(self, rows: Sequence[Mapping[str, Any]]) -> pl.DataFrame:
        """Build a frame of `columns` from rows that may also hold the columns of other tables."""
        return columns.frame_of(self.columns, rows)

    def conform(self, owners: Sequence[OwnerId], frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
        """Join the owners' frames into the stored form, with the owner's columns first."""
        for frame in frames:
            if lacking := self.columns.keys() - frame.schema.keys():
                raise KeyError(f"Rows of {self.name} lack {sorted(lacking)}.")
        rows = pl.concat(frames, how="diagonal_relaxed")
        names = [[owner] if isinstance(owner, str) else list(owner) for owner in owners]
        named = pl.DataFrame(names, schema=list(self.owner.value), orient="row")
        rows = rows.with_columns(named[np.repeat(range(len(frames)), [frame.height for frame in frames])])
        defined = [pl.col(name).cast(column.dtype) for name, column in self.all_columns.items()]
        return rows.select(*defined, *([pl.exclude(self.all_columns)] if self.has_extra_columns else []))
