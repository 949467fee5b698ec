"""The other graphs that `compute --graph` can make of a layer.

Each gets its own tables and views, under its name, from the function of that name in
`compute/spectral/variants.py`.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Variant:
    name: str
    meaning: str
    """A sentence for its views' comments."""
    needs_numbers: bool = False
    """It makes no sense for text."""

    @property
    def prefix(self) -> str:
        return f"{self.name}_"


VARIANTS = (Variant("numeric", "For the graph of the numbers alone.", needs_numbers=True),)
