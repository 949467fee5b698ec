"""Other graphs and signals of a layer."""

from dataclasses import dataclass, field, replace

import numpy as np

from attnlake.compute.spectral.graph import Array


@dataclass(frozen=True)
class GraphSignal:
    attention: Array
    hidden: Array
    response: slice = field(default_factory=lambda: slice(0))
    is_normalized: bool = False
    """Its modes are the normalized Laplacian's, and not the combinatorial one's."""

    def subgraph(self, nodes: slice) -> "GraphSignal":
        """Rows are not renormalised."""
        return GraphSignal(self.attention[nodes, nodes], self.hidden[nodes])


def centered(signal: GraphSignal) -> GraphSignal:
    deviations = signal.hidden - signal.hidden.mean(axis=0, dtype=np.float64)
    return replace(signal, hidden=deviations.astype(np.float32))


def unit(signal: GraphSignal) -> GraphSignal:
    """A state of length 0 stays as it is."""
    lengths = np.linalg.norm(signal.hidden, axis=1, keepdims=True)
    return replace(signal, hidden=(signal.hidden / np.where(lengths > 0, lengths, 1)).astype(np.float32))


def uniform(signal: GraphSignal) -> GraphSignal:
    """A_ij = 1/i for j ≤ i.

    >>> uniform(GraphSignal(np.eye(2), np.eye(2))).attention.tolist()
    [[1.0, 0.0], [0.5, 0.5]]
    """
    causal = np.tri(len(signal.attention), dtype=np.float32)
    return replace(signal, attention=causal / causal.sum(axis=1, keepdims=True))


def normalized(signal: GraphSignal) -> GraphSignal:
    return replace(signal, is_normalized=True)


def response(signal: GraphSignal) -> GraphSignal:
    return signal.subgraph(signal.response)


def numeric(signal: GraphSignal) -> GraphSignal:
    """Numbers and separators alternate, so the numbers are every other node."""
    return signal.subgraph(slice(None, None, 2))
