"""The mathematics of a token-graph picture: positions, colours, clusters and node energies."""

from dataclasses import dataclass
from typing import Literal

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from attnlake.compute.spectral import fourier, springs
from attnlake.compute.spectral.graph import Doubles, Floats

SEED = 42

LayoutMethod = Literal["energy", "force"]


@dataclass(frozen=True)
class Layout:
    method: LayoutMethod = "energy"
    iterations: int = 100
    jitter: float = 0.0
    """The standard deviation of the noise added to the start."""

    def __str__(self) -> str:
        return f"{self.method}, {self.iterations} iterations, jitter {self.jitter:g}"


def spiral(n: int) -> Doubles:
    """Return the starting positions of every layout: the nodes in order, along an outward spiral."""
    t = np.linspace(0, 1, n)
    angle = -np.pi / 2 + 2 * np.pi * (2.25 if n < 80 else 2.75) * t
    return _normalize((0.15 + 0.85 * t)[:, None] * np.column_stack([np.cos(angle), np.sin(angle)]))


def positions(weights: Floats, layout: Layout) -> Doubles:
    """Return a spring layout of the graph without self-loops, centred, with a largest radius of 1."""
    start = spiral(len(weights))
    start = _normalize(start + np.random.default_rng(SEED).normal(0, layout.jitter, start.shape))
    if not layout.iterations:
        return start  # The energy method would still take a step.
    if layout.method == "energy":
        return _normalize(springs.relax(weights, start, layout.iterations))
    found = nx.spring_layout(
        _network(weights),
        pos=dict(enumerate(start)),
        iterations=layout.iterations,
        seed=SEED,
        method=layout.method,
    )
    return _normalize(np.array([found[node] for node in range(len(weights))]))


def colours(signal: Floats) -> Doubles:
    """Return the first three uncentred SVD coordinates, each scaled to [0, 1], as red, green and blue.

    Each axis points so that its coordinate of largest size is positive.
    """
    left, values, _ = np.linalg.svd(signal.astype(np.float64), full_matrices=False)
    coordinates = np.zeros((len(signal), 3))
    coordinates[:, : len(values)] = (left * values)[:, :3]
    coordinates *= np.sign(coordinates[np.abs(coordinates).argmax(axis=0), range(3)])
    span = np.ptp(coordinates, axis=0)
    shifted = coordinates - coordinates.min(axis=0)
    return np.asarray(np.divide(shifted, span, out=np.full_like(shifted, 0.5), where=span >= 1e-12))


def clusters(weights: Floats) -> NDArray[np.int64]:
    """Return each node's Louvain community, from 1 in node order. Edges below average weight do not count."""
    average = weights[np.triu_indices(len(weights), 1)].mean(dtype=np.float64) * (1 - 1e-6)
    communities = nx.community.louvain_communities(_network(weights, above=average), seed=SEED)
    labels = np.empty(len(weights), np.int64)
    for number, members in enumerate(sorted(communities, key=min), 1):
        labels[list(members)] = number
    return labels


def high_frequency_shares(weights: Floats, signal: Floats) -> Doubles:
    """Return each node's share of ‖X‖²_F in the top half of the modes. The shares sum to HFER."""
    return high_frequency_shares_in_basis(fourier.fourier_basis(weights)[1], signal)


def high_frequency_shares_in_basis(basis: Doubles, signal: Floats) -> Doubles:
    # For an odd n, the mean of the shares with the middle mode and without it.
    firsts = {len(basis) // 2, (len(basis) + 1) // 2}
    rough = [np.square(fourier.band_pass(basis, signal, slice(first, None))).sum(axis=1) for first in firsts]
    total = np.square(signal, dtype=np.float64).sum()
    return np.asarray(np.mean(rough, axis=0) / (total or 1))


def strong_edges(weights: Floats, kappa: float) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the pairs i < j whose weight is above κ/n."""
    source, target = np.nonzero(np.triu(weights, 1) > kappa / len(weights))
    return source, target


def block_means(matrix: Floats | Doubles, span: int, is_causal: bool = True) -> Doubles:
    """Return the mean of each square of `span` nodes. By default only causal entries count.

    >>> block_means(np.array([[1.0, 0.0], [0.25, 0.25]]), 2).tolist()
    [[0.5]]
    """
    edges = np.arange(0, len(matrix), span)
    sums = np.add.reduceat(np.add.reduceat(matrix, edges, axis=1, dtype=np.float64), edges, axis=0)
    sizes = np.diff(edges, append=len(matrix))
    counts = np.outer(sizes, sizes)
    if is_causal:
        np.fill_diagonal(counts, sizes * (sizes + 1) // 2)
    return np.asarray(sums / counts)


def _network(weights: Floats, above: float = 0) -> nx.Graph:
    network = nx.empty_graph(len(weights))
    source, target = strong_edges(weights, kappa=above * len(weights))
    network.add_weighted_edges_from(
        zip(source.tolist(), target.tolist(), weights[source, target].tolist(), strict=True)
    )
    return network


def _normalize(points: Doubles) -> Doubles:
    centred = points - points.mean(axis=0)
    return np.asarray(centred / (np.linalg.norm(centred, axis=1).max() or 1))
