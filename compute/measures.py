"""From one layer of one key to rows. `analyses.py` says which tables they go to."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from attnlake.compute.spectral import baselines, graph, spectra, variants
from attnlake.compute.spectral.variants import GraphSignal
from attnlake.store.definitions.arrays import (
    GINI,
    HEAD_ATTENTION,
    HEAD_ROWS,
    HEAD_STATISTICS,
    SINK_MASS,
    UNCOUNTED,
    Layer,
)
from attnlake.store.definitions.variants import Variant

Row = Mapping[str, Any]

_HFER_ACCURACY, _ENTROPY_ACCURACY = 1e-4, 5e-3


def spectral(device: str, layer: Layer) -> Iterator[Row]:
    yield _diagnostics(GraphSignal(layer.attention, layer.hidden), device)


def varied(variant: Variant, device: str, layer: Layer) -> Iterator[Row]:
    signal = getattr(variants, variant.name)(GraphSignal(layer.attention, layer.hidden, layer.response))
    if len(signal.hidden) > 1 or not variant.needs_response:  # A response of one token makes no graph.
        yield {"variant": variant.name, **_diagnostics(signal, device)}


def head_diagnostics(device: str, layer: Layer) -> Iterator[Row]:
    for head, attention in enumerate(layer.arrays[HEAD_ATTENTION], 1):
        found = _diagnostics(GraphSignal(attention, layer.hidden), device)
        # A sharp head's graph falls apart, or is a star. Its modes are then not unique, and nor are these.
        of_hfer, of_entropy = graph.left_open_by_ties(found["eigenvalues"], found["energies"])
        yield {
            "head": head,
            "fiedler": found["fiedler"],
            "hfer": found["hfer"] if of_hfer <= _HFER_ACCURACY else None,
            "spectral_entropy": found["spectral_entropy"] if of_entropy <= _ENTROPY_ACCURACY else None,
            "effective_support": found["effective_support"] if of_entropy <= _ENTROPY_ACCURACY else None,
        }


def head_stats(layer: Layer) -> Iterator[Row]:
    rows = layer.arrays[HEAD_ROWS]
    means = np.ma.masked_equal(rows, UNCOUNTED).mean(axis=-1, dtype=np.float64)
    for head, values in enumerate(means.tolist(), 1):
        yield {"head": head, **dict(zip(HEAD_STATISTICS, values, strict=True))}


def without_graph(layer: Layer) -> Iterator[Row]:
    energies, gini = baselines.positional_energies(layer.hidden), layer.arrays.get(GINI)
    yield {
        "gini": None if gini is None else float(gini[1:].mean(dtype=np.float64)),
        "sink_mass": float(layer.arrays[SINK_MASS].mean(dtype=np.float64)),
        "positional_hfer": graph.high_frequency_ratio(energies),
        "positional_support": graph.effective_support(energies),
    }


def singular(layer: Layer) -> Iterator[Row]:
    shares = baselines.singular_energy_shares(layer.hidden)
    yield {
        "energy_shares": shares,
        "effective_rank": baselines.effective_rank(shares),
        "mean_share": baselines.mean_share(layer.hidden),
    }


def hubs(layer: Layer) -> Iterator[Row]:
    share, node = graph.hub(layer.attention)
    yield {"hub_share": share, "hub_node": node}


def lookback(width: int, layer: Layer) -> Iterator[Row]:
    yield {"width": width, "shares": graph.lookback(layer.attention, width)}


def _diagnostics(signal: GraphSignal, device: str) -> Row:
    weights = graph.symmetrize(signal.attention)
    laplacian = graph.normalized_laplacian if signal.is_normalized else graph.laplacian
    if device == "cpu":
        eigenvalues, energies = spectra.modal_spectrum(weights, signal.hidden, laplacian)
        low = spectra.low_spectrum(weights)
    else:
        from attnlake.compute.gpu import eigensolve

        eigenvalues, energies, low = eigensolve(weights, signal.hidden, device, laplacian)
    return {
        "fiedler": float(low[1]) if len(low) > 1 else None,
        "hfer": graph.high_frequency_ratio(energies),
        "spectral_entropy": graph.spectral_entropy(energies),
        "effective_support": graph.effective_support(energies),
        "normalized_eigenvalues": low,
        "eigenvalues": eigenvalues,
        "energies": energies,
        "total_energy": float(energies.sum(dtype=np.float64)),
    }
