"""One realization of a family: its states, its characters or its prompt."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from attnlake.ingest.inputs.exchange import Exchange
from attnlake.ingest.inputs.fields import Field
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.definitions.records import Family, Slot, Source
from attnlake.store.files.parts import NewPart
from attnlake.store.keys import digest

States = NDArray[np.int64]
Values = NDArray[np.float64]


LOWEST_STATE, STATE_RANGE = 50, 900


def quantize(values: Values, low: Values, high: Values) -> States:
    """Put each column on the scale 50…950, from its low end to its high end. A flat column gives 500.

    >>> quantize(np.array([[0.0, 7.0], [1.0, 7.0], [4.0, 7.0]]), np.array([0, 7]), np.array([4, 7])).T
    array([[ 50, 275, 950],
           [500, 500, 500]])
    """
    span = high - low
    shares = np.divide(values.clip(low, high) - low, span, out=np.full(values.shape, 0.5), where=span > 0)
    return np.asarray(np.round(LOWEST_STATE + shares * STATE_RANGE), np.int64)


class Clipped(NamedTuple):
    t: int
    channel: int
    value: float


@dataclass(frozen=True)
class Sample:
    family: Family
    realization: int
    data: States | str | Exchange
    """States as (t, channel), a window of text, or a record's prompt."""
    origin: str = "built in"
    scale: tuple[list[float], list[float]] | None = None
    """The values that became states 50 and 950, for each channel."""
    fields: tuple[Field, ...] | None = None
    """The other fields of its record. None leaves those that the lake has."""
    clipped: tuple[Clipped, ...] = ()
    """The values that lie outside its scale."""
    observed: Values | None = None
    """A series' values as the file has them, as (t, channel), with NaN where a gap was interpolated."""
    record: str | None = None
    """A hash of the row, or the rows, of the user's table that it came from."""
    repeat: int = 0
    """How many earlier realizations of its family are equal to it. Each gets another sampled answer."""

    @classmethod
    def quantized(
        cls,
        family: Family,
        realization: int,
        values: Values,
        origin: str = "built in",
        ends: tuple[Values, Values] | None = None,
    ) -> "Sample":
        low, high = ends or (values.min(axis=0), values.max(axis=0))
        outside = np.argwhere((values < low) | (values > high)).tolist()
        clipped = tuple(Clipped(t + 1, channel + 1, values[t, channel]) for t, channel in outside)
        states = quantize(values, low, high)
        return cls(family, realization, states, origin, (low.tolist(), high.tolist()), clipped=clipped)

    @classmethod
    def from_rows(
        cls, family: Family, realization: int, frame: pl.DataFrame, observations: pl.DataFrame | None
    ) -> "Sample":
        if family.kind.is_whole:
            messages, is_chat = frame.select("messages", "is_chat").row(0)
            return cls(family, realization, Exchange.from_json(messages, is_chat))
        if family.kind.is_text:
            return cls(family, realization, frame["text"].item())
        first = frame.head(family.channels)
        scale = None if first["low"].has_nulls() else (first["low"].to_list(), first["high"].to_list())
        states = frame["state"].to_numpy().astype(np.int64).reshape(-1, family.channels)
        observed = None if observations is None else observations["observed"].to_numpy().reshape(states.shape)
        return cls(family, realization, states, scale=scale, observed=observed)

    @cached_property
    def content(self) -> str:
        """Return a value that is equal for samples which make equal prompts."""
        if isinstance(self.data, Exchange):
            return digest(self.data.messages, self.data.is_chat, *filter(None, [self.data.settings]))
        return digest(self.data if isinstance(self.data, str) else self.data.tolist())

    @cached_property
    def source(self) -> Source:
        return Source(
            family=self.family.name,
            realization=self.realization,
            digest=self.content if self.family.kind.is_generated else digest(self.content, self.scale),
            length=len(self.data),
            origin=self.origin,
            record=self.record,
        )

    @cached_property
    def observed_digest(self) -> str:
        return digest(None if self.observed is None else self.observed.tolist())

    def has_other_data(self, catalog: Catalog) -> bool:
        """Return whether the lake has other data under its name, even if they round to the same states."""
        stored, family = catalog.sources.get(self.source.id), catalog.families.get(self.family.name)
        if stored is None or family is None:
            return False
        observations = catalog.parts_of(tables.OBSERVATIONS.slot(self.source.id))
        return (
            stored.digest != self.source.digest
            or family.kind != self.family.kind
            or any(part.version != self.observed_digest for part in observations)
        )

    @property
    def slot(self) -> Slot:
        return tables.data_table(self.family).slot(self.source.id)

    def lacking_parts(self, catalog: Catalog) -> list[NewPart]:
        parts = [] if catalog.covered(self.slot) else [self.part()]
        if self.fields is not None and self.has_new_fields(catalog):
            frame = tables.RECORDS.frame([field._asdict() for field in self.fields])
            parts.append(NewPart(tables.RECORDS, self.source.id, frame, version=digest(self.fields)))
        if self.clipped and not catalog.covered(tables.CLIPPED.slot(self.source.id)):
            frame = tables.CLIPPED.frame([value._asdict() for value in self.clipped])
            parts.append(NewPart(tables.CLIPPED, self.source.id, frame))
        if self.observed is not None and not catalog.covered(tables.OBSERVATIONS.slot(self.source.id)):
            t, channel = np.indices(self.observed.shape).reshape(2, -1)
            values = pl.Series(self.observed.ravel(), nan_to_null=True)
            frame = pl.DataFrame({"t": t + 1, "channel": channel + 1, "observed": values})
            parts.append(NewPart(tables.OBSERVATIONS, self.source.id, frame, version=self.observed_digest))
        return parts

    def _stored_fields(self, catalog: Catalog) -> str:
        """Return a hash of the fields that the lake has for this sample."""
        parts = catalog.parts_of(tables.RECORDS.slot(self.source.id))
        return parts[0].version if parts else digest(())

    def has_new_fields(self, catalog: Catalog) -> bool:
        return self.fields is not None and self._stored_fields(catalog) != digest(self.fields)

    def has_other_fields(self, catalog: Catalog) -> bool:
        """Return whether its fields will replace some that the lake has."""
        return self.has_new_fields(catalog) and self._stored_fields(catalog) != digest(())

    def part(self) -> NewPart:
        if isinstance(self.data, Exchange):
            frame = pl.DataFrame(
                {"text": [self.data.text], "messages": self.data.to_json(), "is_chat": self.data.is_chat}
            )
        elif isinstance(self.data, str):
            frame = pl.DataFrame({"text": [self.data]})
        else:
            t, channel = np.indices(self.data.shape).reshape(2, -1)
            low, high = (np.array(ends)[channel] for ends in self.scale) if self.scale else (None, None)
            frame = pl.DataFrame(
                {"t": t + 1, "channel": channel + 1, "state": self.data.ravel(), "low": low, "high": high}
            )
        return NewPart(tables.data_table(self.family), self.source.id, frame)

    def with_data(self, data: States) -> "Sample":
        return replace(self, data=data)

    def __str__(self) -> str:
        return str(self.source.id)
