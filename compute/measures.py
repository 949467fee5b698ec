"""The functions that turn a layer's arrays into table rows. `methods.py` pairs each with its analysis."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from attnlake.compute.solving import Spectrum, solve
from attnlake.compute.spectral import baselines, graph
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

ResultRow = Mapping[str, Any]

Measure = Callable[[Sequence[Layer]], Iterable[Iterable[ResultRow]]]
"""A function that takes some layers of one n, and gives any number of rows for each layer."""

_HFER_ACCURACY, _ENTROPY_ACCURACY = 1e-4, 5e-3


def per_layer(function: Callable[[Layer], Iterable[ResultRow]]) -> Measure:
    """Make a `Measure` of a function that takes one layer at a time."""
    return partial(map, function)


def diagnostics(device: str, layers: Sequence[Layer]) -> Iterator[list[ResultRow]]:
    for spectrum in solve([(layer.attention, layer.hidden) for layer in layers], device):
        yield [_spectrum_row(spectrum)]


def variant_diagnostics(variant: Variant, device: str, layers: Sequence[Layer]) -> Iterator[list[ResultRow]]:
    graphs = dict(enumerate(map(variant.apply, layers)))
    if variant.needs_response:  # A response of one token makes no graph.
        graphs = {place: (attention, x) for place, (attention, x) in graphs.items() if len(attention) > 1}
    spectra = dict(zip(graphs, solve(list(graphs.values()), device, variant.is_normalized), strict=True))
    for place in range(len(layers)):
        yield [{"variant": variant.name, **_spectrum_row(spectra[place])}] if place in spectra else []


def head_diagnostics(device: str, layer: Layer) -> Iterator[ResultRow]:
    graphs = [(attention, layer.hidden) for attention in layer.arrays[HEAD_ATTENTION]]
    for head, spectrum in enumerate(solve(graphs, device), 1):
        found = _spectrum_row(spectrum)
        # A sharp head's graph falls apart, or is a star. Its modes are then not unique, and nor are these.
        hfer_doubt, entropy_doubt = graph.ambiguity_from_ties(spectrum.eigenvalues, spectrum.energies)
        yield {
            "head": head,
            "fiedler": found["fiedler"],
            "hfer": found["hfer"] if hfer_doubt <= _HFER_ACCURACY else None,
            "spectral_entropy": found["spectral_entropy"] if entropy_doubt <= _ENTROPY_ACCURACY else None,
            "effective_support": found["effective_support"] if entropy_doubt <= _ENTROPY_ACCURACY else None,
        }


def head_stats(layer: Layer) -> Iterator[ResultRow]:
    rows = layer.arrays[HEAD_ROWS]
    means = np.ma.masked_equal(rows, UNCOUNTED).mean(axis=-1, dtype=np.float64)
    for head, values in enumerate(means.tolist(), 1):
        yield {"head": head, **dict(zip(HEAD_STATISTICS, values, strict=True))}


def graphless_baselines(layer: Layer) -> Iterator[ResultRow]:
    energies, gini = baselines.positional_energies(layer.hidden), layer.arrays.get(GINI)
    yield {
        "gini": None if gini is None else float(gini[1:].mean(dtype=np.float64)),
        "sink_mass": float(layer.arrays[SINK_MASS].mean(dtype=np.float64)),
        "positional_hfer": graph.high_frequency_ratio(energies),
        "positional_support": graph.effective_support(energies),
    }


def singular_values(layer: Layer) -> Iterator[ResultRow]:
    shares = baselines.singular_energy_shares(layer.hidden)
    yield {
        "energy_shares": shares,
        "effective_rank": baselines.effective_rank(shares),
        "mean_share": baselines.mean_share(layer.hidden),
    }


def hubs(layer: Layer) -> Iterator[ResultRow]:
    share, node = graph.hub(layer.attention)
    yield {"hub_share": share, "hub_node": node}


def lookback(width: int, layer: Layer) -> Iterator[ResultRow]:
    yield {"width": width, "shares": graph.lookback(layer.attention, width)}


def _spectrum_row(spectrum: Spectrum) -> ResultRow:
    eigenvalues, energies, low = spectrum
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
