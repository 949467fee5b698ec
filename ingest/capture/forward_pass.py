"""A pass that turns each layer into a graph and a signal over the prompt's nodes."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from attnlake.compute.spectral import graph
from attnlake.ingest.capture.pooling import Pooling
from attnlake.ingest.capture.scores import LogProbabilities, node_scores
from attnlake.ingest.model.attention import Heads
from attnlake.ingest.model.network import Network, Output, OutputRequest, StopPass
from attnlake.ingest.model.transfer import LayerTransfer
from attnlake.ingest.tokens.prompt import Prompt
from attnlake.store.definitions.arrays import HIDDEN, Layer, LayerArray, required_arrays
from attnlake.store.definitions.settings import Pool


@dataclass(frozen=True)
class CaptureRequest:
    """The layers, arrays and other results that a pass is to give."""

    layers: tuple[int, ...]
    pool: Pool = "last"
    arrays: frozenset[LayerArray] = required_arrays()
    scores: bool = False
    output_request: OutputRequest | None = None
    """The output to return as well. This is possible only for a single prompt, and without scores."""


@dataclass(frozen=True)
class CaptureResult:
    """Everything that a pass gives for one prompt, apart from its layers."""

    underflowed_rows: int
    scores: LogProbabilities | None
    output: Output | None


def capture(
    network: Network, prompts: Sequence[Prompt], request: CaptureRequest, write: Callable[[Layer], None]
) -> list[CaptureResult]:
    """Run one pass, and `write` the first prompt's layers as they come, and then each other prompt's.

    In a batch of several prompts, the nodes must be tokens. Shorter prompts are padded at their ends, which a
    causal model cannot see.
    """
    pooling = Pooling(prompts, request.pool, request.arrays)
    tokens = max(len(prompt.ids) for prompt in prompts)
    batch = [prompt.ids + prompt.ids[-1:] * (tokens - len(prompt.ids)) for prompt in prompts]
    waiting: list[list[Layer]] = [[] for _ in prompts]
    underflowed = torch.zeros(len(prompts), tokens, dtype=torch.long)
    transfers: deque[LayerTransfer] = deque()

    def write_arrived(at_most_left: int) -> None:
        while transfers and (len(transfers) > at_most_left or transfers[0].is_done):
            layer = transfers.popleft()
            number, arrays = layer.number, layer.wait()
            if arrays is None:
                raise network.not_finite(f"layer {number}")
            for place, prompt in enumerate(prompts):
                own = {array: values[place] for array, values in arrays.items()}
                waiting[place].append(Layer(number, own).prefix(prompt.n))
            write(waiting[0].pop())

    def observe(number: int, states: Tensor, heads: Heads) -> None:
        if number in request.layers:
            transfers.append(
                LayerTransfer(number, {**pooling.attention(heads), HIDDEN: pooling.hidden(states)})
            )
            underflowed.add_(heads.underflowed)
            write_arrived(at_most_left=1)
        if not (request.scores or request.output_request) and number == request.layers[-1]:
            raise StopPass

    scores: Sequence[LogProbabilities | None] = [None] * len(prompts)
    output = None
    if request.output_request:
        output = network.observe_with_output(batch[0], observe, request.output_request)
    elif request.scores:
        scores = node_scores(network, prompts, network.observe_to_the_head(batch, observe))
    else:
        network.observe(batch, observe)
    write_arrived(at_most_left=0)
    for layers in waiting:
        for layer in layers:
            write(layer)
    return [
        CaptureResult(int(rows[: len(prompt.ids)].sum()), own, output)
        for prompt, rows, own in zip(prompts, underflowed, scores, strict=True)
    ]


def layers_of(network: Network, prompt: Prompt, request: CaptureRequest) -> list[Layer]:
    """Capture one prompt, and return its layers without storing them."""
    layers: list[Layer] = []
    capture(network, [prompt], request, layers.append)
    return layers


def hub_share(network: Network, prompt: Prompt, layers: tuple[int, ...]) -> float:
    """Return the largest share of attention that one node takes, averaged over the layers."""
    captured = layers_of(network, prompt, CaptureRequest(layers))
    return float(np.mean([graph.hub(layer.attention)[0] for layer in captured]))
