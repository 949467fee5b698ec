"""A record index looks up the catalog's records of one type: a checkpoint's rows and the changes since.

A row becomes a Python object only when it is asked for. Use `frame` for questions about all the records.
"""

import bisect
import copy
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import Generic

import numpy as np
import polars as pl

from attnlake.store.catalog.row_formats import LOOKUP, IndexedRecord, RowFormat, lookup_hash


class _CheckpointRows(Generic[IndexedRecord]):
    """A checkpoint's rows, which are decoded on first use and shared by all later catalogs."""

    def __init__(self, row_format: RowFormat[IndexedRecord], rows: pl.LazyFrame | None) -> None:
        self.row_format: RowFormat[IndexedRecord] = row_format
        self._rows = row_format.frame([]).lazy() if rows is None else rows
        # A checkpoint of an earlier release lacks the newer fields.
        stored = self._rows.collect_schema()
        absent = {
            name: pl.lit(None, type_) for name, type_ in row_format.schema.items() if name not in stored
        }
        self._rows = self._rows.with_columns(**absent)

    @cached_property
    def frame(self) -> pl.DataFrame:
        return self._rows.select(*self.row_format.schema, LOOKUP).collect()

    def find(self, id_: Hashable) -> dict[int, IndexedRecord]:
        """Return the records with the given id, under their row numbers."""
        order, lookups = self._sorted_lookups
        if not len(order):
            return {}
        lookup = lookup_hash(id_)
        first = bisect.bisect_left(lookups, lookup)
        rows = order[first : bisect.bisect_right(lookups, lookup, first)]
        found = {row: self.row_format.to_record(self.frame.row(row, named=True)) for row in rows}
        return {row: record for row, record in found.items() if record.id == id_}

    @cached_property
    def _sorted_lookups(self) -> tuple[memoryview, memoryview]:
        """Return the rows' numbers and their lookups. NumPy's own arrays are slow to read one value from."""
        lookups = self._rows.select(LOOKUP).collect().to_series().to_numpy()
        order = lookups.argsort()
        return order.data, lookups[order].data


class RecordIndex(Generic[IndexedRecord]):
    """The records of one type by id, in order of first arrival. Only parts can share an id, their slot."""

    def __init__(self, row_format: RowFormat[IndexedRecord], checkpoint: pl.LazyFrame | None = None) -> None:
        self._base: _CheckpointRows[IndexedRecord] = _CheckpointRows(row_format, checkpoint)
        self._changed: dict[Hashable, tuple[IndexedRecord, ...]] = {}
        self._replaced_rows: dict[Hashable, tuple[int, ...]] = {}
        """The row numbers that each changed id has in the checkpoint."""

    def copy(self) -> "RecordIndex[IndexedRecord]":
        index = copy.copy(self)
        index._changed, index._replaced_rows = self._changed.copy(), self._replaced_rows.copy()
        return index

    def set(self, id_: Hashable, *records: IndexedRecord) -> None:
        """Replace the records under an id. Call this only on a copy that has not been handed out."""
        if id_ not in self._changed and (rows := self._base.find(id_)):
            self._replaced_rows[id_] = tuple(rows)
        self._changed[id_] = records
        vars(self).pop("frame", None)

    def all(self, id_: Hashable) -> tuple[IndexedRecord, ...]:
        return self._changed[id_] if id_ in self._changed else tuple(self._base.find(id_).values())

    def get(self, id_: Hashable) -> IndexedRecord | None:
        return next(iter(self.all(id_)), None)

    def __getitem__(self, id_: Hashable) -> IndexedRecord:
        if (record := self.get(id_)) is None:
            raise KeyError(id_)
        return record

    def __contains__(self, id_: Hashable) -> bool:
        return bool(self.all(id_))

    def __len__(self) -> int:
        return self.frame.height

    def __iter__(self) -> Iterator[IndexedRecord]:
        return iter(self.records(self.frame))

    @cached_property
    def frame(self) -> pl.DataFrame:
        base = self._base.frame
        if not self._changed:
            return base
        changed = [record for records in self._changed.values() for record in records]
        frame = pl.concat([base, self._base.row_format.frame(changed)])
        if not self._replaced_rows:
            return frame
        # A changed record takes the place of the row that it replaces, and a new one comes last.
        order = np.arange(frame.height, dtype=np.int64)
        order[base.height :] = [
            self._replaced_rows.get(id_, [frame.height])[0]
            for id_, records in self._changed.items()
            for _ in records
        ]
        replaced = [row for rows in self._replaced_rows.values() for row in rows]
        kept = np.delete(np.arange(frame.height), replaced)
        return frame[kept[order[kept].argsort(kind="stable")]]

    def records(self, rows: pl.DataFrame) -> list[IndexedRecord]:
        """Turn rows of `frame` into records."""
        return [self._base.row_format.to_record(row) for row in rows.iter_rows(named=True)]

    def where(self, *tests: pl.Expr, **values: object) -> list[IndexedRecord]:
        return self.records(self.frame.filter(*tests, **values))
