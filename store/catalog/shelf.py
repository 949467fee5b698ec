"""Records of one type: a checkpoint's rows, under the changes made since.

A row becomes a Python object only when it is asked for. Questions about all of them go to `frame`.
"""

from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import Generic

import numpy as np
import polars as pl
from numpy.typing import NDArray

from attnlake.store.catalog.forms import LOOKUP, Form, Shelved, lookup_of


class Checkpointed(Generic[Shelved]):
    """A checkpoint's rows, decoded when they are first needed. All later snapshots share them."""

    def __init__(self, form: Form[Shelved], rows: pl.LazyFrame | None = None) -> None:
        self.form: Form[Shelved] = form
        self._rows = form.frame([]).lazy() if rows is None else rows
        # A checkpoint of an earlier release lacks the newer fields.
        absent = form.schema.keys() - self._rows.collect_schema().keys()
        self._rows = self._rows.with_columns(pl.lit(None, form.schema[name]).alias(name) for name in absent)

    @cached_property
    def frame(self) -> pl.DataFrame:
        return self._rows.select(*self.form.schema, LOOKUP).collect()

    def find(self, id_: Hashable) -> dict[int, Shelved]:
        """The records with that id, under their row numbers."""
        order, lookups = self._index
        if not len(order):
            return {}
        lookup = lookup_of(id_)
        first, last = lookups.searchsorted([lookup, lookup + 1])
        found = {
            row: self.form.to_record(self.frame.row(row, named=True)) for row in order[first:last].tolist()
        }
        return {row: record for row, record in found.items() if record.id == id_}

    @cached_property
    def _index(self) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
        lookups = self._rows.select(LOOKUP).collect().to_series().to_numpy()
        order = lookups.argsort()
        return order, lookups[order]


class Shelf(Generic[Shelved]):
    """In the order in which their ids first came. Only parts can be several under one id, their slot."""

    def __init__(self, base: Checkpointed[Shelved]) -> None:
        self._base: Checkpointed[Shelved] = base
        self._changed: dict[Hashable, tuple[Shelved, ...]] = {}
        self._hidden: dict[Hashable, tuple[int, ...]] = {}
        """The checkpoint's rows that each changed id had."""

    def copy(self) -> "Shelf[Shelved]":
        shelf = Shelf(self._base)
        shelf._changed, shelf._hidden = self._changed.copy(), self._hidden.copy()
        return shelf

    def set(self, id_: Hashable, *records: Shelved) -> None:
        """Only on a copy that has not been handed out."""
        if id_ not in self._changed and (rows := self._base.find(id_)):
            self._hidden[id_] = tuple(rows)
        self._changed[id_] = records
        vars(self).pop("frame", None)

    def all(self, id_: Hashable) -> tuple[Shelved, ...]:
        return self._changed[id_] if id_ in self._changed else tuple(self._base.find(id_).values())

    def get(self, id_: Hashable) -> Shelved | None:
        return next(iter(self.all(id_)), None)

    def __getitem__(self, id_: Hashable) -> Shelved:
        if (record := self.get(id_)) is None:
            raise KeyError(id_)
        return record

    def __contains__(self, id_: Hashable) -> bool:
        return bool(self.all(id_))

    def __len__(self) -> int:
        return self.frame.height

    def __iter__(self) -> Iterator[Shelved]:
        return iter(self.records(self.frame))

    @cached_property
    def frame(self) -> pl.DataFrame:
        base = self._base.frame
        if not self._changed:
            return base
        changed = self._base.form.frame(record for records in self._changed.values() for record in records)
        frame = pl.concat([base, changed])
        if not self._hidden:
            return frame
        # A changed record takes the place of the row that it hides, and a new one comes last.
        order = np.arange(frame.height, dtype=np.int64)
        order[base.height :] = [
            self._hidden.get(id_, [frame.height])[0]
            for id_, records in self._changed.items()
            for _ in records
        ]
        kept = np.delete(np.arange(frame.height), [row for rows in self._hidden.values() for row in rows])
        return frame[kept[order[kept].argsort(kind="stable")]]

    def records(self, rows: pl.DataFrame) -> list[Shelved]:
        """Of some rows of `frame`."""
        return [self._base.form.to_record(row) for row in rows.iter_rows(named=True)]

    def where(self, *tests: pl.Expr, **values: object) -> list[Shelved]:
        return self.records(self.frame.filter(*tests, **values))
