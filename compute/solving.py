"""Which solver each graph goes to. Small ones, and all on a GPU, are solved in stacks."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from attnlake.compute.spectral import graph, spectra, stacks
from attnlake.compute.spectral.graph import Array
from attnlake.compute.spectral.variants import GraphSignal

_SMALL = 48
"""Up to this many nodes, calling LAPACK for each graph takes longer than the arithmetic."""
_STACK_VALUES = {"cpu": 2**19, "cuda": 2**26}


class Spectrum(NamedTuple):
    eigenvalues: Array
    energies: Array
    low: Array
    """The normalized Laplacian's smallest eigenvalues."""


def solve(signals: Sequence[GraphSignal], device: str) -> list[Spectrum]:
    alike: dict[tuple[tuple[int, ...], bool], list[int]] = defaultdict(list)
    for place, signal in enumerate(signals):
        alike[signal.hidden.shape, signal.is_normalized].append(place)
    found: dict[int, Spectrum] = {}
    for ((n, features), _), places in alike.items():
        height = max(1, _STACK_VALUES[device.partition(":")[0]] // (n * (n + features)))
        for start in range(0, len(places), height):
            some = places[start : start + height]
            found.update(zip(some, _solve_alike([signals[place] for place in some], device), strict=True))
    return [found[place] for place in range(len(signals))]


def _solve_alike(signals: list[GraphSignal], device: str) -> list[Spectrum]:
    attention, hidden = [each.attention for each in signals], [each.hidden for each in signals]
    with suppress(np.linalg.LinAlgError):  # Alone, a graph has a second solver to fall back on.
        if device != "cpu":
            from attnlake.compute import gpu

            return _unstacked(gpu.solve(attention, hidden, signals[0].is_normalized, device))
        if len(attention[0]) <= _SMALL:
            doubles = np.array(attention, np.float64), np.array(hidden, np.float64)
            return _unstacked(stacks.solve(np, *doubles, signals[0].is_normalized))
    return list(map(_solve_alone, signals))


def _unstacked(stacked: Sequence[Array]) -> list[Spectrum]:
    eigenvalues, energies, low = (values.astype(np.float32) for values in stacked)
    return [Spectrum(*each) for each in zip(eigenvalues, energies, low, strict=True)]


def _solve_alone(signal: GraphSignal) -> Spectrum:
    weights = graph.symmetrize(signal.attention)
    laplacian = graph.normalized_laplacian if signal.is_normalized else graph.laplacian
    return Spectrum(*spectra.modal_spectrum(weights, signal.hidden, laplacian), spectra.low_spectrum(weights))
