"""Permutation tests that respect the units, corrected by the largest statistic (Westfall and Young).

A *cell* is the keys of one unit that have one label. A unit with several cells, such as a pair, has its
labels shuffled among them. The units with one cell have theirs shuffled among those of a like size.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from attnlake.compute.comparison.controls import residuals
from attnlake.compute.comparison.labels import (
    Integers,
    Labels,
    centred_ranks,
    dense_ranks,
    safe_ratio,
    set_means,
)
from attnlake.compute.spectral.graph import Doubles

PERMUTATIONS = 2000


def draw_sort_keys(keys: int, rng: np.random.Generator) -> Doubles:
    """Return random numbers to shuffle by, as (permutation, key). Even measurements with gaps share them."""
    return rng.random((PERMUTATIONS - 1, keys))


class Permutations:
    """A permutation test of partial correlation: the controls are taken out of the shuffled labels too."""

    def __init__(self, labels: Labels, lots: Doubles, basis: Doubles) -> None:
        cells = _cells(labels)
        first_keys = np.unique(cells, return_index=True)[1]
        units = labels.units[first_keys]
        is_mixed = np.bincount(units)[units] > 1
        self._counted = _counted_keys(cells, is_mixed, labels, lots[0])
        self._cells = cells[self._counted]
        sizes = np.log2(np.bincount(self._cells)).astype(np.int64)
        self._blocks = blocks = dense_ranks(np.where(is_mixed, units, -1 - sizes))
        vectors, lengths, _ = linalg.svd(self._centred_cell_means(basis), full_matrices=False)
        self._basis = vectors[:, lengths > 1e-9]
        real = self._centred_cell_means(centred_ranks(labels.values)[:, None]).ravel()
        shuffled = np.empty((len(lots), len(real)))
        by_lot = np.argsort(blocks + lots[:, first_keys], axis=1)
        np.put_along_axis(shuffled, by_lot, real[np.lexsort((real, blocks))], axis=1)
        left = residuals(np.vstack([real, shuffled]).T, self._basis).T
        self._arrangements = safe_ratio(
            left * np.linalg.norm(real), np.linalg.norm(left, axis=1, keepdims=True)
        )
        self._variances = (np.bincount(blocks, real**2) / np.maximum(np.bincount(blocks) - 1, 1))[blocks]

    def scores(self, ranks: Doubles) -> Doubles:
        """Return the scores as (permutation, measurement), in standard deviations, the real labels first.

        On that scale measurements are alike, whatever their ties, their gaps and how alike a pair is.
        """
        cells = residuals(self._centred_cell_means(ranks), self._basis)
        variances = self._variances @ cells**2
        if self._basis.size:  # The noise may be largest just where the controls leave most of the labels.
            variances = np.maximum(variances, self._arrangements**2 @ cells**2)
        return safe_ratio(self._arrangements @ cells, np.sqrt(variances))

    def share_left(self, ranks: Doubles) -> Doubles:
        """Return the share of each measurement's variance within blocks that the controls leave."""
        cells = self._centred_cell_means(ranks)
        return safe_ratio(np.square(residuals(cells, self._basis)).sum(axis=0), np.square(cells).sum(axis=0))

    def _centred_cell_means(self, rows: Doubles) -> Doubles:
        """Return each cell's mean, less the mean of its block: the cells that it is shuffled among."""
        cells = set_means(self._cells, rows[self._counted])
        return cells - set_means(self._blocks, cells)[self._blocks]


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
