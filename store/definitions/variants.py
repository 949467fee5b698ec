"""The graph variants: other graphs and signals that `compute --graph` can make of a layer.

To add a variant, write its function and list it in `VARIANTS`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from attnlake.store.definitions.arrays import ATTENTION, VALUE_ATTENTION, Array, Layer, LayerArray
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import suggest


@dataclass(frozen=True)
class Variant:
    """A variant is a change to a layer's attention or hidden states, made before the graph is measured."""

    name: str
    meaning: str
    apply: Callable[[Layer], tuple[Array, Array]]
    """The function that returns the attention and hidden states to measure. A lambda would not pickle."""
    graph: LayerArray = ATTENTION
    """The array that the graph is made from. Only an ingest can add an optional one."""
    is_normalized: bool = False
    """True if the modes are those of the normalized Laplacian, and not of the combinatorial Laplacian."""
    needs_numbers: bool = False
    needs_response: bool = False
    has_own_views: bool = False
    """True if the variant's modes are kept too, in tables and views that start with its name."""

    @property
    def prefix(self) -> str:
        return f"{self.name}_"


def _centered(layer: Layer) -> tuple[Array, Array]:
    deviations = layer.hidden - layer.hidden.mean(axis=0, dtype=np.float64)
    return layer.attention, deviations.astype(np.float32)


def _unit(layer: Layer) -> tuple[Array, Array]:
    lengths = np.linalg.norm(layer.hidden, axis=1, keepdims=True)
    return layer.attention, (layer.hidden / np.where(lengths > 0, lengths, 1)).astype(np.float32)


def _uniform(layer: Layer) -> tuple[Array, Array]:
    causal = np.tri(len(layer.attention), dtype=np.float32)
    return causal / causal.sum(axis=1, keepdims=True), layer.hidden


def _unchanged(layer: Layer) -> tuple[Array, Array]:
    return layer.attention, layer.hidden


def _response(layer: Layer) -> tuple[Array, Array]:
    """Keep the response's nodes. The rows of attention are not renormalised."""
    return layer.attention[layer.response, layer.response], layer.hidden[layer.response]


def _numeric(layer: Layer) -> tuple[Array, Array]:
    """Keep every other node, since numbers and separators alternate. The rows are not renormalised."""
    return layer.attention[::2, ::2], layer.hidden[::2]


def _value(layer: Layer) -> tuple[Array, Array]:
    return layer.arrays[VALUE_ATTENTION], layer.hidden


VARIANTS = (
    Variant("centered", "the hidden states minus their mean over nodes", _centered),
    Variant("unit", "each hidden state scaled to length 1", _unit),
    Variant("uniform", "uniform causal attention in place of the model's", _uniform),
    Variant("normalized", "the modes of the normalized Laplacian", _unchanged, is_normalized=True),
    Variant("response", "the graph of the response alone", _response, needs_response=True),
    Variant("numeric", "the graph of the numbers alone", _numeric, needs_numbers=True, has_own_views=True),
    VALUE := Variant("value", "each edge weighted by the length of what it carries", _value, VALUE_ATTENTION),
)
WITH_OWN_VIEWS = tuple(variant for variant in VARIANTS if variant.has_own_views)


def variants_named(names: Iterable[str]) -> list[Variant]:
    """Return the named variants, each once. A name may be several names with commas between.

    The name `all` stands for all that need no pass of their own.
    """
    known = {variant.name: [variant] for variant in VARIANTS}
    known["all"] = [variant for variant in VARIANTS if not variant.graph.is_optional]
    chosen = []
    for name in (name.strip() for several in names for name in str(several).split(",")):
        if name not in known:
            raise AttnlakeError(f"There is no graph variant {name!r}. {suggest(name, known)}")
        chosen += known[name]
    return list(dict.fromkeys(chosen))
