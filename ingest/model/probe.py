"""Trying a newly loaded model on a short prompt, to learn how it may be run.

Each comparison is made in float32. In 16 bits, rounding would hide the differences, and the model's own eager
attention, which is the reference, would be the less exact of the two paths.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from attnlake.ingest.model import architecture
from attnlake.ingest.model.attention import Heads
from attnlake.ingest.model.memory import is_full_memory
from attnlake.ingest.model.network import Network
from attnlake.store.definitions.settings import AttentionPath
from attnlake.store.errors import AttnlakeError

_TOKENS = 24
COARSE_ROUNDING = 0.05
"""The total variation that rounding in 16 bits should stay under."""

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class ObservedAttention:
    """Every head's attention in one pass over one prompt."""

    layers: tuple[int, ...]
    weights: list[Tensor]
    """Each layer's weights, as (head, row, key)."""

    @classmethod
    def of(cls, network: Network, ids: list[int]) -> "ObservedAttention":
        layers, weights = [], []

        def observe(number: int, _: Tensor, heads: Heads) -> None:
            layers.append(number)
            groups = heads.groups(torch.arange(len(ids)), lead=0)
            weights.append(torch.cat([group.weights[0] for group in groups]).cpu())

        network.observe([ids], observe)
        return cls(tuple(layers), weights)

    def prefix(self, tokens: int) -> "ObservedAttention":
        return ObservedAttention(self.layers, [weights[:, :tokens, :tokens] for weights in self.weights])

    def distance(self, other: "ObservedAttention") -> float:
        """Return the total variation between the two, averaged over heads and rows, in the worst layer."""
        if (self.layers, [w.shape for w in self.weights]) != (other.layers, [w.shape for w in other.weights]):
            return np.inf
        pairs = zip(self.weights, other.weights, strict=True)
        return float(np.max([float((ours - theirs).abs().sum(-1).mean() / 2) for ours, theirs in pairs]))


@contextmanager
def tolerating_failure(shortcut: str, network: Network, may_be_refused: bool = False) -> Iterator[None]:
    """End the block quietly if it fails, since a model may raise anything when it is run by a shortcut.

    A full memory says nothing about the shortcut, and so is still an error. So is an `AttnlakeError`, unless
    `may_be_refused`.
    """
    try:
        yield
    except Exception as error:
        if is_full_memory(error) or (isinstance(error, AttnlakeError) and not may_be_refused):
            raise
        log.debug("%s fails on %s: %r", shortcut, network.name, error)


def probe(network: Network) -> Network:
    """Return the network with its heads counted, and on the fast path if that matches its own attention."""
    path, heads, shared, rounding = network.recall(_try_paths)
    return replace(
        network, attention_path=path, heads=dict(heads), shared_positions=shared, rounding_error=rounding
    )


def _try_paths(network: Network) -> tuple[AttentionPath, list[tuple[int, int]], int, float]:
    """Return the path, the layers with their heads, the shared positions and the rounding error."""
    exact, ids = in_float32(network), probe_ids(network)
    reference = _reference(exact, ids)
    distance = np.inf
    with tolerating_failure("The fast path", network, may_be_refused=True):
        distance = ObservedAttention.of(replace(exact, attention_path="fast"), ids).distance(reference)
    if distance < tolerance(exact):
        network = replace(network, attention_path="fast")
    half = len(ids) // 2
    shares_prefixes = ObservedAttention.of(exact, ids[:half]).distance(reference.prefix(half)) < tolerance(
        exact
    )
    rounding = ObservedAttention.of(network, ids).distance(reference) if exact.widened else 0.0
    shared = network.architecture.shared_positions if shares_prefixes else 0
    heads = list(zip(reference.layers, map(len, reference.weights), strict=True))
    return network.attention_path, heads, shared, rounding


def probe_ids(network: Network) -> list[int]:
    """Return the short, fixed prompt of random tokens on which a model is tried."""
    shape = network.architecture
    # A lake keeps what a loaded model made of these tokens, and NumPy never changes RandomState's stream.
    ids = np.random.RandomState(0).randint(min(shape.vocabulary, 1000), size=min(_TOKENS, shape.positions))
    return [int(token) for token in ids]


def in_float32(network: Network) -> Network:
    """Return the same network running in float32, or unchanged if its kernels take only 16 bits."""
    if network.dtype == "float32":
        return network
    widened = replace(network, widened=True)
    with tolerating_failure("A float32 pass", network, may_be_refused=True):
        widened.observe([probe_ids(network)[:2]], lambda *_: None)
        return widened
    return network


def tolerance(network: Network) -> float:
    """Return how far rounding alone may move one of the network's distributions, in total variation."""
    return 2e-3 if network.dtype == "float32" else COARSE_ROUNDING


def _reference(network: Network, ids: list[int]) -> ObservedAttention:
    """Return the model's own eager attention, and refuse the model if no graph can be made of that."""
    with network.refusing_failures():
        found = ObservedAttention.of(replace(network, attention_path="general"), ids)
    if not found.layers or len(set(found.layers)) < len(found.layers):
        raise network.unsupported("does not show one attention matrix for each head and layer")
    for layer, weights in zip(found.layers, found.weights, strict=True):
        if not weights.isfinite().all():
            raise network.not_finite(f"layer {layer}")
        if (weights.triu(1) > 0).any():
            raise architecture.not_causal(network.name, network.model.config.model_type)
        if (weights < 0).any():
            raise network.unsupported("has negative attention weights, which cannot be a graph's edges")
    return found
