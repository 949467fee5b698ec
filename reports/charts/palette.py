"""The colour and shape of each family, which are the same in every chart."""

import itertools
from collections.abc import Iterable

import altair as alt

from attnlake.reports.charts.style import INK
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.kinds import KINDS

# Regular inputs darken from green to violet along viridis; chaotic ones are warm.
_REGULAR = ("#8fd744", "#43bf71", "#20a386", "#25848e", "#33638d", "#433e85", "#2a0a3d")
_CHAOTIC = {"logistic-3.9": "#f0a202", "logistic-4.0": "#d55e00", "lorenz": "#b0154e"}
_OTHERS = ("#56b4e9", "#cc79a7", "#8c6d31", "#0072ff", "#8a8a8a", "#aa33cc", "#999933", "#ff8f80", INK)
_SHAPES = ("circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "triangle-right")

# In greyscale only the shapes are left. So each main family has its own, and every other period's is hollow.
# A hollow shape is an outline, and then a hole that is drawn the other way round.
_HOLLOW_SQUARE = "M-1.2,-1.2H1.2V1.2H-1.2ZM-.75,-.75V.75H.75V-.75Z"
_HOLLOW_DIAMOND = "M0,-1.6L1.6,0L0,1.6L-1.6,0ZM0,-1L-1,0L0,1L1,0Z"
_HOLLOW_TRIANGLE = "M0,-1.7L1.6,1.1H-1.6ZM0,-.8L-.85,.65H.85Z"
_RING = "M-1.5,0A1.5,1.5 0 0 1 1.5,0A1.5,1.5 0 0 1 -1.5,0ZM-1,0A1,1 0 0 0 1,0A1,1 0 0 0 -1,0Z"
_REGULAR_SHAPES = ("circle", _HOLLOW_SQUARE, "triangle-up", _HOLLOW_DIAMOND, "triangle-down", _RING, "square")
_CHAOTIC_SHAPES = ("diamond", _HOLLOW_TRIANGLE, "cross")


class Palette:
    """The colours, shapes and order of a lake's families. Adding a family changes no other's colour."""

    def __init__(self, catalog: Catalog) -> None:
        families = catalog.families.values()
        spare = zip(itertools.cycle(_OTHERS), itertools.cycle(_SHAPES[::-1]))
        self._marks = {
            f.name: next(spare) if f.complexity_rank is None else _built_in_mark(f.name, f.complexity_rank)
            for f in families
        }
        self._families = sorted(families, key=lambda f: (KINDS.index(f.kind), f.complexity_rank or 0, f.name))

    def order(self, families: Iterable[str]) -> list[str]:
        """Return the distinct names by kind and complexity. Names that the lake lacks come last."""
        present = set(families)
        return [f.name for f in self._families if f.name in present] + sorted(present - self._marks.keys())

    def scales(self, families: Iterable[str]) -> tuple[alt.Scale, alt.Scale]:
        """Return the families' scale of colours and their scale of shapes."""
        names = self.order(families)
        colours, shapes = zip(*(self._marks.get(name, (INK, "circle")) for name in names), strict=True)
        return alt.Scale(domain=names, range=list(colours)), alt.Scale(domain=names, range=list(shapes))


def _built_in_mark(family: str, complexity_rank: int) -> tuple[str, str]:
    for index, (name, colour) in enumerate(_CHAOTIC.items()):
        if family.endswith(name):
            return colour, _CHAOTIC_SHAPES[index]
    return _REGULAR[complexity_rank], _REGULAR_SHAPES[complexity_rank]
