"""A pass that turns each layer into a graph and a signal over the prompt's nodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from attnlake.compute.spectral import graph
from attnlake.ingest.model.attention import Heads
from attnlake.ingest.model.network import Finished, Network
from attnlake.ingest.model.pooling import Pooling
from attnlake.ingest.model.scores import LogProbabilities, node_scores
from attnlake.ingest.prompts import Prompt
from attnlake.store.definitions.arrays import HIDDEN, Layer, LayerArray, required_arrays
from attnlake.store.definitions.settings import Pool


@dataclass(frozen=True)
class Wanted:
    layers: tuple[int, ...]
    pool: Pool = "last"
    arrays: frozenset[LayerArray] = required_arrays()
    scores: bool = False


@dataclass(frozen=True)
class Captured:
    """What a pass gives of one prompt, besides its layers."""

    underflowed_rows: int
    scores: LogProbabilities | None


def capture(
    network: Network, prompts: Sequence[Prompt], wanted: Wanted, write: Callable[[Layer], None]
) -> list[Captured]:
    """One pass. It hands over the first prompt's layers as they come, and then those of each other.

    Several prompts must have tokens as nodes. They are padded at their ends, where a causal model cannot see.
    """
    pooling, tokens = Pooling(prompts, wanted.pool, wanted.arrays), max(len(prompt.ids) for prompt in prompts)
    batch = [ids + ids[-1:] * (tokens - len(ids)) for ids in (prompt.ids for prompt in prompts)]
    waiting: list[list[Layer]] = [[] for _ in prompts]
    underflowed = torch.zeros(len(prompts), tokens, dtype=torch.long)

    def observe(number: int, states: Tensor, heads: Heads) -> None:
        if number in wanted.layers:
            arrays = {**pooling.attention(heads), HIDDEN: pooling.hidden(states)}
            underflowed.add_(heads.underflowed)
            for place, prompt in enumerate(prompts):
                layer = Layer(number, {array: values[place] for array, values in arrays.items()})
                waiting[place].append(_finite(network, layer.prefix(prompt.n)))
            write(waiting[0].pop())
        if not wanted.scores and number == wanted.layers[-1]:
            raise Finished

    scores: Sequence[LogProbabilities | None] = [None] * len(prompts)
    if wanted.scores:
        scores = node_scores(network, prompts, network.observe_to_the_head(batch, observe))
    else:
        network.observe(batch, observe)
    for layers in waiting:
        for layer in layers:
            write(layer)
    return [
        Captured(int(rows[: len(prompt.ids)].sum()), own)
        for prompt, rows, own in zip(prompts, underflowed, scores, strict=True)
    ]


def layers_of(network: Network, prompt: Prompt, wanted: Wanted) -> list[Layer]:
    layers: list[Layer] = []
    capture(network, [prompt], wanted, layers.append)
    return layers


def hub_share(network: Network, prompt: Prompt, layers: tuple[int, ...]) -> float:
    """Its mean over the layers."""
    captured = layers_of(network, prompt, Wanted(layers))
    return float(np.mean([graph.hub(layer.attention)[0] for layer in captured]))


def _finite(network: Network, layer: Layer) -> Layer:
    if not all(np.isfinite(values).all() for values in layer.arrays.values()):
        raise network.not_finite(f"layer {layer.number}")
    return layer
