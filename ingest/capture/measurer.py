"""What an ingest that keeps no tensors asks of `compute`. `compute/in_pass.py` implements it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.analyses import Analysis
from attnlake.store.definitions.arrays import Layer, LayerArray
from attnlake.store.definitions.records import Capture
from attnlake.store.files.parts import NewPart


class Measuring(Protocol):
    """The measuring of some captures' layers, which takes the place of writing them."""

    arrays: frozenset[LayerArray]
    """The arrays that the layers must have. If there are none, no layer need be added."""

    def add(self, layer: Layer) -> None:
        """Take the next layer. All of one capture's layers come before the next capture's."""

    def parts(self) -> list[NewPart]:
        """Return the rows of all the captures, once their last layer has been added."""


class Measurer(Protocol):
    def analyses(self, catalog: Catalog) -> list[Analysis]:
        """Return the analyses that a capture in this lake is to get."""

    def measuring(
        self, catalog: Catalog, captures: Sequence[Capture], lengths: Mapping[str, Collection[int]]
    ) -> Measuring:
        """Begin to make the rows that the captures lack. `lengths` has each one's n under its id."""
