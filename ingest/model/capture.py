"""A pass that turns each layer into a graph and a signal over the prompt's nodes."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from attnlake.compute.spectral import graph
from attnlake.ingest.model.attention import Heads
from attnlake.ingest.model.network import Finished, Network
from attnlake.ingest.model.pooling import Pooling
from attnlake.ingest.prompts import Prompt
from attnlake.store.definitions.arrays import HIDDEN, Layer, LayerArray, required_arrays
from attnlake.store.definitions.settings import Pool


def capture(
    network: Network,
    prompt: Prompt,
    layers: tuple[int, ...],
    pool: Pool,
    arrays: frozenset[LayerArray],
    write: Callable[[Layer], None],
) -> int:
    """Hand over each layer as it comes. Returns the count of underflowed rows."""
    pooling, underflowed = Pooling(prompt, pool, arrays), 0

    def observe(number: int, states: Tensor, heads: Heads) -> None:
        nonlocal underflowed
        if number in layers:
            layer = Layer(number, {**pooling.attention(heads), HIDDEN: pooling.hidden(states)})
            if not all(np.isfinite(values).all() for values in layer.arrays.values()):
                raise network.not_finite(f"layer {number}")
            underflowed += heads.underflowed
            write(layer)
        if number == layers[-1]:
            raise Finished

    network.observe(prompt.ids, observe)
    return underflowed


def hub_share(network: Network, prompt: Prompt, layers: tuple[int, ...]) -> float:
    """Its mean over the layers."""
    shares: list[float] = []

    def measure(layer: Layer) -> None:
        shares.append(graph.hub(layer.attention)[0])

    capture(network, prompt, layers, "last", required_arrays(), measure)
    return float(np.mean(shares))
