"""The other graphs and signals that `compute --graph` can make of a layer.

Each is made by the function of its name in `compute/spectral/variants.py`.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import suggest


@dataclass(frozen=True)
class Variant:
    name: str
    meaning: str
    needs_numbers: bool = False
    needs_response: bool = False
    has_own_views: bool = False
    """Its modes are kept too, in tables and views that start with its name."""

    @property
    def prefix(self) -> str:
        return f"{self.name}_"


VARIANTS = (
    Variant("centered", "the hidden states minus their mean over nodes"),
    Variant("unit", "each hidden state scaled to length 1"),
    Variant("uniform", "uniform causal attention in place of the model's"),
    Variant("normalized", "the modes of the normalized Laplacian"),
    Variant("response", "the graph of the response alone", needs_response=True),
    Variant("numeric", "the graph of the numbers alone", needs_numbers=True, has_own_views=True),
)
WITH_OWN_VIEWS = tuple(variant for variant in VARIANTS if variant.has_own_views)


def variants_named(names: Iterable[str]) -> list[Variant]:
    """Each of `names` may be several, with commas between them."""
    known = {variant.name: [variant] for variant in VARIANTS} | {"all": list(VARIANTS)}
    chosen = []
    for name in (name.strip() for several in names for name in str(several).split(",")):
        if name not in known:
            raise AttnlakeError(f"There is no graph variant {name!r}. {suggest(name, known)}")
        chosen += known[name]
    return list(dict.fromkeys(chosen))
