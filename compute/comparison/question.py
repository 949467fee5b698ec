"""The inputs of a comparison: the user's options, and the tables that it reads from a lake."""

from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass
from typing import Protocol

import polars as pl

from attnlake.compute.spectral.graph import Doubles
from attnlake.store.catalog.selection import split_names
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import require_whole_characters


@dataclass(frozen=True)
class Question:
    by: str
    between: Sequence[object]
    controls: Sequence[str]
    """The names of the controls. An empty list asks for the usual controls."""
    group: str | None
    features: Sequence[str]
    seed: int
    names_families: bool
    """True if the user chose the families, so that none is left out for being a control."""
    is_partial: bool = False
    """True if the comparison may go ahead though some of its keys have rows pending."""

    def __post_init__(self) -> None:
        require_whole_characters(astuple(self), "the comparison's options")
        if not 0 <= self.seed < 2**32:
            raise AttnlakeError(f"--seed cannot be {self.seed}. Give a number from 0 to {2**32 - 1}.")


class Column(Protocol):
    """One measurement of every key, with NaN for gaps. It may be on disk until `np.asarray` reads it."""

    def __array__(self) -> Doubles: ...


class MeasurementTables(Protocol):
    """A comparison's access to keys, labels and measurements. `queries/measurements.py` explains each."""

    def keys(self) -> pl.DataFrame: ...
    def texts(self, keys: pl.DataFrame) -> pl.Series: ...
    def settings(self) -> pl.DataFrame: ...
    def label_names(self) -> list[str]: ...
    def label(self, name: str, keys: pl.DataFrame) -> pl.DataFrame | None: ...
    def features(self, keys: pl.DataFrame) -> tuple[pl.DataFrame, Sequence[Column]]: ...

    def measures(self, view: str, columns: str, keys: pl.DataFrame) -> tuple[pl.DataFrame, Doubles]: ...


def split(typed: Sequence[object], known: Collection[str]) -> list[str]:
    """Return the names as text, splitting at its commas any name that is not itself known.

    >>> split(["a, b", "c,d", True], known=["c,d"])
    ['a', 'b', 'c,d', 'true']
    """
    texts = [str(each).lower() if isinstance(each, bool) else str(each) for each in typed]
    return list(dict.fromkeys(split_names(texts, known)))
