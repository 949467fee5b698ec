"""From layers of keys to rows. `methods.py` says which analysis each function serves."""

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

Row = Mapping[str, Any]

Measure = Callable[[Sequence[Layer]], Iterable[Iterable[Row]]]
"""Takes some layers of one n, and gives any number of rows for each."""

_HFER_ACCURACY, _ENTROPY_ACCURACY = 1e-4, 5e-3


def per_layer(function: Callable[[Layer], Iterable[Row]]) -> Measure:
    """For what gains nothing from seeing several layers at once."""
    return partial(map, function)


def spectral(device: str, layers: Sequence[Layer]) -> Iterator[list[Row]]:
    for spectrum in solve([(layer.attention, layer.hidden) for layer in layers], device):
        yield [_diagnostics(spectrum)]


def varied(variant: Variant, device: str, layers: Sequence[Layer]) -> Iterator[list[Row]]:
    graphs = dict(enumerate(map(variant.apply, layers)))
    if variant.needs_response:  # A response of one token makes no graph.
        graphs = {place: (attention, x) for place, (attention, x) in graphs.items() if len(attention) > 1}
    spectra = dict(zip(graphs, solve(list(graphs.values()), device, variant.is_normalized), strict=True))
    for place in range(len(layers)):
        yield [{"variant": variant.name, **_diagnostics(spectra[place])}] if place in spectra else []


def head_diagnostics(device: str, layer: Layer) -> Iterator[Row]:
    graphs = [(attention, layer.hidden) for attention in layer.arrays[HEAD_ATTENTION]]
    for head, spectrum in enumerate(solve(graphs, device), 1):
        found = _diagnostics(spectrum)
        # A sharp head's graph falls apart, or is a star. Its modes are then not unique, and nor are these.
        of_hfer, of_entropy = graph.left_open_by_ties(spectrum.eigenvalues, spectrum.energies)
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


def _diagnostics(spectrum: Spectrum) -> Row:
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
