"""Permutation tests that respect the units, corrected by the largest statistic (Westfall and Young).

A *cell* is the keys of one unit that have one label. A unit with several cells, such as a pair, has its
labels shuffled among them. The units with one cell have theirs shuffled among those of a like size.
"""

import copy
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from attnlake.compute.comparison.controls import residuals
from attnlake.compute.comparison.labels import (
    Integers,
    Labels,
    blocks_of,
    centred_ranks,
    dense_ranks,
    safe_ratio,
    set_means,
)
from attnlake.compute.spectral.graph import Doubles

PERMUTATIONS = 2000


class Shuffles:
    """The labels of the cells in every permutation, with the real labels first.

    `known` says which of all the keys the labels are of. Lots are drawn for every key, so that even
    measurements with gaps share them.
    """

    def __init__(self, labels: Labels, known: NDArray[np.bool_], rng: np.random.Generator) -> None:
        cells = _cells(labels)
        first_keys = np.unique(cells, return_index=True)[1]
        units = labels.units[first_keys]
        is_mixed = np.bincount(units)[units] > 1
        self._counted = _counted_keys(cells, is_mixed, labels, copy.deepcopy(rng).random(len(known))[known])
        self._cells = cells[self._counted]
        sizes = np.log2(np.bincount(self._cells)).astype(np.int64)
        self._blocks = blocks = dense_ranks(np.where(is_mixed, units, -1 - sizes))
        self.real = real = self.centred_cell_means(centred_ranks(labels.values)[:, None]).ravel()
        self.variances = (np.bincount(blocks, real**2) / np.maximum(np.bincount(blocks) - 1, 1))[blocks]
        # Each label is kept as its place among the distinct labels, which usually takes one byte.
        self._levels, places = np.unique(real, return_inverse=True)
        self._places = np.empty((PERMUTATIONS, len(real)), np.min_scalar_type(len(self._levels)))
        self._places[0], shuffled = places, self._places[1:]
        in_order, drawing_keys = places[np.lexsort((real, blocks))], np.flatnonzero(known)[first_keys]
        for some in blocks_of(len(shuffled), len(known)):
            lots = rng.random((some.stop - some.start, len(known)))[:, drawing_keys]
            np.put_along_axis(shuffled[some], np.argsort(blocks + lots, axis=1), in_order, axis=1)

    def __iter__(self) -> Iterator[Doubles]:
        """Yield the labels of a few permutations at a time, as (permutation, cell)."""
        for some in blocks_of(*self._places.shape):
            yield self._levels.take(self._places[some])

    def centred_cell_means(self, rows: Doubles) -> Doubles:
        """Return each cell's mean, less the mean of its block: the cells that it is shuffled among."""
        cells = set_means(self._cells, rows[self._counted])
        return cells - set_means(self._blocks, cells)[self._blocks]


class Permutations:
    """A permutation test of partial correlation: the controls are taken out of the shuffled labels too."""

    def __init__(self, shuffles: Shuffles, basis: Doubles) -> None:
        self._shuffles = shuffles
        vectors, lengths, _ = linalg.svd(shuffles.centred_cell_means(basis), full_matrices=False)
        self._basis = vectors[:, lengths > 1e-9]

    def scores(self, ranks: Doubles) -> Doubles:
        """Return the scores as (permutation, measurement), in standard deviations, the real labels first.

        On that scale measurements are alike, whatever their ties, their gaps and how alike a pair is.
        """
        cells = residuals(self._shuffles.centred_cell_means(ranks), self._basis)
        squares, length = cells**2, np.linalg.norm(self._shuffles.real, axis=0, keepdims=True)
        usual_variances, scores = self._shuffles.variances @ squares, []
        for left in self._shuffles:
            if not self._basis.size:
                scores.append(safe_ratio(left @ cells, np.sqrt(usual_variances)))
                continue
            left -= (left @ self._basis) @ self._basis.T
            left_squares = left.round(9, out=left) ** 2
            # What the controls leave of the labels is stretched to the length of the whole labels.
            stretch = safe_ratio(length, np.sqrt(left_squares.sum(axis=1, keepdims=True)))
            # The noise may be largest just where the controls leave most of the labels.
            variances = np.maximum(usual_variances, stretch**2 * (left_squares @ squares))
            scores.append(safe_ratio(stretch * (left @ cells), np.sqrt(variances)))
        return np.vstack(scores)

    def share_left(self, ranks: Doubles) -> Doubles:
        """Return the share of each measurement's variance within blocks that the controls leave."""
        cells = self._shuffles.centred_cell_means(ranks)
        return safe_ratio(np.square(residuals(cells, self._basis)).sum(axis=0), np.square(cells).sum(axis=0))


def _cells(labels: Labels) -> Integers:
    """Return each key's cell. If a numeric label varies mostly between units, each unit is one cell."""
    ranks = centred_ranks(labels.values)
    between = set_means(labels.units, ranks[:, None])[labels.units].var()
    if not labels.is_two_groups and between > ranks.var() / 2:
        return labels.units
    return dense_ranks(np.column_stack([labels.units, labels.values]))


def _counted_keys(
    cells: Integers, is_mixed: NDArray[np.bool_], labels: Labels, lots: Doubles
) -> NDArray[np.bool_]:
    """Return which keys count. A small cell's mean is noisier, so large cells are cut to the usual size."""
    sizes = np.bincount(cells)
    sides = np.bincount(cells, labels.values) > 0 if labels.is_two_groups else np.zeros(len(sizes), bool)
    usual = [np.median(sizes[~is_mixed & (sides == side)]) for side in np.unique(sides[~is_mixed])]
    places = np.empty(len(cells), np.int64)
    places[np.lexsort((lots, cells))] = np.arange(len(cells)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return np.asarray(is_mixed[cells] | (places < min(usual, default=0)))


def corrected_p(scores: Doubles, largest: Doubles) -> Doubles:
    """Return, for each score, the share of permutations (the real one too) whose largest score reaches it.

    >>> corrected_p(np.array([3.0, 1.5, 0.0]), largest=np.array([3.0, 1.0, 2.0, 1.5]))
    array([0.25, 0.75, 1.  ])
    """
    below = np.searchsorted(np.sort(largest), scores - 1e-9)
    return (len(largest) - below) / len(largest)
