"""Choosing the eigensolver for each graph. Small graphs are solved in stacks, and always on the CPU."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from attnlake.compute.spectral import graph, spectra, stacks
from attnlake.compute.spectral.graph import Floats

_SMALL = 48
"""The most nodes at which a call of LAPACK for each graph takes longer than the arithmetic."""
_STACK_VALUES = 2**19


class Spectrum(NamedTuple):
    eigenvalues: Floats
    energies: Floats
    low: Floats
    """The normalized Laplacian's smallest eigenvalues."""


def solve(
    graphs: Sequence[tuple[Floats, Floats]], device: str, is_normalized: bool = False
) -> list[Spectrum]:
    """Return the spectrum of each graph, which is given as its attention and its hidden states."""
    if device != "cpu":
        from attnlake.compute import gpu

        gpu.require_device(device)
    stacked: dict[int, Spectrum] = {}
    for places in _stacks_of_small_graphs(graphs):
        with suppress(np.linalg.LinAlgError):  # Alone, a graph has a second solver to fall back on.
            solved = _solve_stack([graphs[place] for place in places], is_normalized)
            stacked.update(zip(places, solved, strict=True))
    return [
        stacked[place] if place in stacked else _solve_alone(attention, hidden, device, is_normalized)
        for place, (attention, hidden) in enumerate(graphs)
    ]


def _stacks_of_small_graphs(graphs: Sequence[tuple[Floats, Floats]]) -> Iterator[list[int]]:
    """Yield the places of the graphs in each stack. The graphs of a stack have one shape."""
    by_shape: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for place, (_, hidden) in enumerate(graphs):
        if len(hidden) <= _SMALL:
            by_shape[hidden.shape].append(place)
    for (n, features), places in by_shape.items():
        height = max(1, _STACK_VALUES // (n * (n + features)))
        for start in range(0, len(places), height):
            yield places[start : start + height]


def _solve_stack(graphs: list[tuple[Floats, Floats]], is_normalized: bool) -> list[Spectrum]:
    attention, hidden = zip(*graphs, strict=True)
    solved = stacks.solve(np.array(attention, np.float64), np.array(hidden, np.float64), is_normalized)
    eigenvalues, energies, low = (values.astype(np.float32) for values in solved)
    return [Spectrum(*each) for each in zip(eigenvalues, energies, low, strict=True)]


def _solve_alone(attention: Floats, hidden: Floats, device: str, is_normalized: bool) -> Spectrum:
    weights = graph.symmetrize(attention)
    laplacian = graph.normalized_laplacian if is_normalized else graph.laplacian
    low = spectra.low_spectrum(weights)  # On the CPU, where a few eigenvalues cost far less than all.
    if device != "cpu":
        from attnlake.compute import gpu

        with suppress(np.linalg.LinAlgError):
            signal = np.require(hidden, requirements=["C_CONTIGUOUS", "WRITEABLE"])  # As torch needs it.
            return Spectrum(*gpu.modal_spectrum(laplacian(weights), signal, device), low)
    return Spectrum(*spectra.modal_spectrum(weights, hidden, laplacian), low)
