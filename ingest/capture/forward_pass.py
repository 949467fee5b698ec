"""A pass that turns each layer into a graph and a signal over the prompt's nodes."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from attnlake.compute.spectral import graph
from attnlake.ingest.model.attention import Heads
from attnlake.ingest.model.network import Ending, Finished, Network, Output
from attnlake.ingest.capture.pooling import Pooling
from attnlake.ingest.capture.scores import LogProbabilities, node_scores
from attnlake.ingest.model.transfer import Arriving
from attnlake.ingest.tokens.prompt import Prompt
from attnlake.store.definitions.arrays import HIDDEN, Layer, LayerArray, required_arrays
from attnlake.store.definitions.settings import Pool


@dataclass(frozen=True)
class Wanted:
    layers: tuple[int, ...]
    pool: Pool = "last"
    arrays: frozenset[LayerArray] = required_arrays()
    scores: bool = False
    ending: Ending | None = None
    """Only for one prompt, and not with scores."""


@dataclass(frozen=True)
class Captured:
    """What a pass gives of one prompt, besides its layers."""

    underflowed_rows: int
    scores: LogProbabilities | None
    output: Output | None


def capture(
    network: Network, prompts: Sequence[Prompt], wanted: Wanted, write: Callable[[Layer], None]
) -> list[Captured]:
    """One pass. It hands over the first prompt's layers as they come, and then those of each other.

    Several prompts must have tokens as nodes. They are padded at their ends, where a causal model cannot see.
    """
    pooling = Pooling(prompts, wanted.pool, wanted.arrays)
    tokens = max(len(prompt.ids) for prompt in prompts)
    batch = [ids + ids[-1:] * (tokens - len(ids)) for ids in (prompt.ids for prompt in prompts)]
    waiting: list[list[Layer]] = [[] for _ in prompts]
    underflowed = torch.zeros(len(prompts), tokens, dtype=torch.long)
    arriving: deque[Arriving] = deque()

    def hand_over(at_most_left: int) -> None:
        while arriving and (len(arriving) > at_most_left or arriving[0].is_here):
            layer = arriving.popleft()
            number, arrays = layer.number, layer.wait()
            if arrays is None:
                raise network.not_finite(f"layer {number}")
            for place, prompt in enumerate(prompts):
                own = {array: values[place] for array, values in arrays.items()}
                waiting[place].append(Layer(number, own).prefix(prompt.n))
            write(waiting[0].pop())

    def observe(number: int, states: Tensor, heads: Heads) -> None:
        if number in wanted.layers:
            arriving.append(Arriving(number, {**pooling.attention(heads), HIDDEN: pooling.hidden(states)}))
            underflowed.add_(heads.underflowed)
            hand_over(at_most_left=1)
        if not (wanted.scores or wanted.ending) and number == wanted.layers[-1]:
            raise Finished

    scores: Sequence[LogProbabilities | None] = [None] * len(prompts)
    output = None
    if wanted.ending:
        output = network.observe_to_the_end(batch[0], observe, wanted.ending)
    elif wanted.scores:
        scores = node_scores(network, prompts, network.observe_to_the_head(batch, observe))
    else:
        network.observe(batch, observe)
    hand_over(at_most_left=0)
    for layers in waiting:
        for layer in layers:
            write(layer)
    return [
        Captured(int(rows[: len(prompt.ids)].sum()), own, output)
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
