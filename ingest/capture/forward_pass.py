"""A pass that turns each layer into a graph and a signal over the prompt's nodes."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from attnlake.compute.spectral import graph
from attnlake.ingest.capture.pooling import Pooling
from attnlake.ingest.capture.scores import LogProbabilities, node_scores
from attnlake.ingest.capture.value_graph import ValueGraph
from attnlake.ingest.model import continuation
from attnlake.ingest.model.attention import Heads
from attnlake.ingest.model.network import Network, Output, OutputRequest, StopPass
from attnlake.ingest.model.transfer import LayerTransfer
from attnlake.ingest.tokens.prompt import Prompt
from attnlake.store.definitions.arrays import (
    ATTENTION,
    FINAL_HIDDEN,
    HIDDEN,
    VALUE_ATTENTION,
    Layer,
    LayerArray,
    required_arrays,
)
from attnlake.store.definitions.settings import Pool

Watch = Callable[[int, Tensor, Heads | None], None]
"""An observer of each attention layer. It also sees the last block's output, as a layer with no heads."""


@dataclass(frozen=True)
class Opening:
    """What a pass over the start of some prompts left, so that their own passes can go on from there."""

    nodes: int
    tokens: int
    """The number of its tokens, the lead included."""
    keys_and_values: continuation.KeysAndValues
    layers: dict[int, Layer]
    scores: LogProbabilities | None
    """The scores of its nodes and of the one after them, which all its prompts have too."""

    def fill_in(self, layer: Layer) -> None:
        """Write the opening's rows into a layer of one of its prompts."""
        for array, values in self.layers[layer.number].arrays.items():
            array.prefix(layer.arrays[array], self.nodes)[...] = values


@dataclass(frozen=True)
class CaptureRequest:
    """The layers, arrays and other results that a pass is to give."""

    layers: tuple[int, ...]
    pool: Pool = "last"
    arrays: frozenset[LayerArray] = required_arrays()
    scores: bool = False
    output_request: OutputRequest | None = None
    """The output to return as well. This is possible only for a single prompt, and without scores."""
    watchers: Sequence[Watch] = ()
    opening: Opening | None = None
    """The opening of all the prompts. The pass, and so the watchers, then have only the tokens after it."""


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
    opening = request.opening
    pooling = Pooling(prompts, request.pool, request.arrays, opening.nodes if opening else 0)
    value_pooling = (
        Pooling(prompts, request.pool, required_arrays()) if VALUE_ATTENTION in request.arrays else None
    )
    to_run = [Prompt.of_tokens(each.ids[opening.tokens :]) for each in prompts] if opening else prompts
    tokens = max(len(prompt.ids) for prompt in to_run)
    batch = [prompt.ids + prompt.ids[-1:] * (tokens - len(prompt.ids)) for prompt in to_run]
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
                if opening:
                    opening.fill_in(Layer(number, own))
                waiting[place].append(Layer(number, own).prefix(prompt.n))
            write(waiting[0].pop())

    keeps_final = FINAL_HIDDEN in request.arrays
    runs_to_end = request.scores or request.output_request or request.watchers
    last_arrays: dict[LayerArray, Tensor] = {}

    def observe(number: int, states: Tensor, heads: Heads) -> None:
        for watch in request.watchers:
            watch(number, states, heads)
        if number not in request.layers:
            return
        arrays = pooling.attention(heads)
        if HIDDEN in request.arrays:
            arrays[HIDDEN] = pooling.hidden(states)
        if value_pooling:
            arrays[VALUE_ATTENTION] = value_pooling.attention(ValueGraph(network, number, heads))[ATTENTION]
        underflowed.add_(heads.underflowed)
        if keeps_final and number == request.layers[-1]:
            last_arrays.update(arrays)
            return
        transfers.append(LayerTransfer(number, arrays))
        write_arrived(at_most_left=1)
        if number == request.layers[-1] and not runs_to_end:
            raise StopPass

    def observe_final(_: object, __: object, output: Any) -> None:
        states = output if isinstance(output, Tensor) else output[0]
        for watch in request.watchers:
            watch(len(network.blocks) + 1, states, None)
        if keeps_final and request.layers:
            transfers.append(
                LayerTransfer(request.layers[-1], last_arrays | {FINAL_HIDDEN: pooling.hidden(states)})
            )

    output = entering_head = None
    after_opening = continuation.continuing(opening.keys_and_values) if opening else nullcontext()
    with network.blocks[-1].register_forward_hook(observe_final), after_opening:
        if request.output_request:
            output = network.observe_with_output(batch[0], observe, request.output_request)
        elif request.scores:
            entering_head = network.observe_to_the_head(batch, observe)
        else:
            network.observe(batch, observe)
    scores: Sequence[LogProbabilities | None] = [None] * len(prompts)
    if entering_head is not None:
        scores = of_run = node_scores(network, to_run, entering_head)
        if opening and opening.scores is not None:
            scores = [np.concatenate([opening.scores, own[1:]]) for own in of_run]
    write_arrived(at_most_left=0)
    for layers in waiting:
        for layer in layers:
            write(layer)
    return [
        CaptureResult(int(rows[: len(prompt.ids)].sum()), own, output)
        for prompt, rows, own in zip(to_run, underflowed, scores, strict=True)
    ]


def open_with(network: Network, prompt: Prompt, nodes: int, request: CaptureRequest) -> Opening:
    """Run a prompt's first `nodes` nodes as an opening. Its prompts must have the next node in common too."""
    start, tokens = (
        Prompt.of_tokens(prompt.tokens[: nodes + 1].tolist(), prompt.lead),
        prompt.positions(nodes),
    )
    layers: list[Layer] = []
    # With a watcher, the pass goes through every layer.
    watched = replace(request, watchers=[*request.watchers, lambda *_: None])
    with continuation.keeping(tokens) as kept:
        [result] = capture(network, [start], watched, layers.append)
    # Any further calls are those of the one-token passes that give logits.
    by_number = {layer.number: layer.prefix(nodes) for layer in layers}
    return Opening(nodes, tokens, kept[: len(network.layers)], by_number, result.scores)


def layers_of(network: Network, prompt: Prompt, request: CaptureRequest) -> list[Layer]:
    """Capture one prompt, and return its layers without storing them."""
    layers: list[Layer] = []
    capture(network, [prompt], request, layers.append)
    return layers


def hub_share(network: Network, prompt: Prompt, layers: tuple[int, ...]) -> float:
    """Return the largest share of attention that one node takes, averaged over the layers."""
    captured = layers_of(network, prompt, CaptureRequest(layers))
    return float(np.mean([graph.hub(layer.attention)[0] for layer in captured]))
