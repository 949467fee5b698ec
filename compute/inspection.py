"""The arrays that the `inspect` page shows for one layer of one key, averaged down to fit a page."""

from dataclasses import dataclass

import numpy as np

from attnlake.compute.spectral import fourier, graph, pictures
from attnlake.compute.spectral.graph import Doubles
from attnlake.store.definitions.arrays import Array
from attnlake.store.files.raw_attention import lead_shares
from attnlake.store.keys import Key
from attnlake.store.lake import Lake


@dataclass(frozen=True)
class Spans:
    """The number of nodes that are averaged into one block, in each kind of picture."""

    attention: int
    heads: int
    modes: int
    graph: int


@dataclass(frozen=True)
class LayerView:
    layer: int
    attention: list[Doubles]
    """The lower triangle of block means, row by row: of the head mean, and then of each head."""
    lead_shares: list[Doubles]
    """The mean weight that each block of rows gives the lead, in the same order."""
    eigenvalues: Doubles
    energies: Doubles
    """Each mode's share of the energy."""
    modes: Doubles
    """The mean of u², for each block of nodes and block of modes."""
    shares: Doubles
    """Each node's high-frequency share."""
    positions: Doubles
    """The position of each block of nodes in the token graph."""


def view_head(lake: Lake, key: Key, layer: int, head: int) -> tuple[Array, Array]:
    """Return the lower triangle of one head's attention, row by row, and each row's weight on the lead."""
    return lake.attention(*key, layer, head)[np.tril_indices(key.n)], read_lead_shares(lake, key, layer)[head]


def view_layer(lake: Lake, key: Key, heads: int, spans: Spans, layer: int) -> LayerView:
    attention, hidden = lake.attention(*key, layer), lake.hidden(*key, layer)
    blocks = pictures.block_means(attention, spans.attention)
    of_heads = [
        pictures.block_means(lake.attention(*key, layer, head), spans.heads) for head in range(1, heads + 1)
    ]
    on_lead = read_lead_shares(lake, key, layer)[: heads + 1]
    eigenvalues, basis = fourier.fourier_basis(graph.symmetrize(attention))
    energies = fourier.modal_energy(basis, hidden)
    coarse = pictures.block_means(attention, spans.graph) * spans.graph
    return LayerView(
        layer,
        attention=[means[np.tril_indices(len(means))] for means in (blocks, *of_heads)],
        lead_shares=[
            _block_means(shares, spans.heads if head else spans.attention)
            for head, shares in enumerate(on_lead)
        ],
        eigenvalues=eigenvalues,
        energies=energies / (energies.sum() or 1),
        modes=pictures.block_means(np.square(basis), spans.modes, is_causal=False),
        shares=pictures.high_frequency_shares_in_basis(basis, hidden),
        positions=pictures.positions(graph.symmetrize(coarse.astype(np.float32)), pictures.Layout()),
    )


def read_lead_shares(lake: Lake, key: Key, layer: int) -> Array:
    """Return each node's weight on the lead: a row for the mean over heads, and then any heads' rows."""

    def read() -> Array:
        capture = lake.capture(key)
        return lead_shares(lake.tensors(capture), capture, layer)[:, : key.n]

    return lake.retry_if_changed(read)


def _block_means(values: Array, span: int) -> Doubles:
    edges = np.arange(0, len(values), span)
    return np.add.reduceat(values, edges, dtype=np.float64) / np.diff(edges, append=len(values))
