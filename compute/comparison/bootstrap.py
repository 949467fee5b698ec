"""Percentile intervals for AUROC and ρ, for thousands of measurements on the same resamples.

A resample is a weight for each key, so a measurement is sorted once and its ranks are running sums.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from attnlake.compute.comparison.labels import (
    Integers,
    Labels,
    blocks_of,
    dense_ranks,
    safe_ratio,
    sum_matrix,
)
from attnlake.compute.spectral.graph import Doubles

RESAMPLES = 1000

Counts = NDArray[np.uint8]
"""How often each key is in each resample, as (key, resample). A count of 256 has a chance below 1e-500."""

_Weights = NDArray[np.float32]
"""An array of (key, resample), or of (level, resample). A level is one distinct value."""


def draw_weights(labels: Labels, rng: np.random.Generator) -> Counts:
    """Return how often each key is in each resample. Units are drawn whole, and groups keep their sizes."""
    share = np.bincount(labels.units, labels.values) / np.bincount(labels.units)
    # Units of the first group, of both, and of the second.
    strata = np.floor(share) + np.ceil(share) if labels.is_two_groups else np.zeros_like(share)
    counts = np.empty((len(share), RESAMPLES), np.uint8)
    for stratum in np.unique(strata):
        units = np.flatnonzero(strata == stratum)
        chances = np.full(len(units), 1 / len(units))
        for block in blocks_of(RESAMPLES, len(units)):
            counts[units, block] = rng.multinomial(len(units), chances, block.stop - block.start).T
    return counts[labels.units]


def intervals(labels: Labels, weights: Counts, values: Doubles) -> Doubles:
    """Return the 95% interval of each column's statistic, as (low or high, column)."""
    drawn = resampled_statistics(labels, weights, values)
    return allowing_for_unseen_units(labels, *np.nanquantile(drawn, [0.025, 0.975], axis=0)).round(5)


def allowing_for_unseen_units(labels: Labels, low: Doubles, high: Doubles) -> Doubles:
    """Widen the intervals that lie too near to a perfect order, which no resample can disturb.

    >>> labels = Labels(np.repeat([0.0, 1], 30), np.arange(60), is_two_groups=True)
    >>> allowing_for_unseen_units(labels, low=np.array([1, 0.6, 0]), high=np.array([1, 0.8, 0])).round(2)
    array([[0.88, 0.6 , 0.  ],
           [1.  , 0.8 , 0.12]])
    """
    strongest = 1 - labels.unseen_share
    strongest_reversed = 2 * labels.no_effect - strongest
    return np.array([np.minimum(low, strongest), np.maximum(high, strongest_reversed)])


def resampled_statistics(labels: Labels, weights: Counts, values: Doubles) -> Doubles:
    """Return the statistics as (resample, column of `values`). A resample with only one label has NaN."""
    label_levels, by_levels = dense_ranks(labels.values), [_by_level(column) for column in values.T]
    found = np.empty((weights.shape[1], len(by_levels)))
    for block in blocks_of(len(found), len(values)):
        resamples = _Resamples(label_levels, weights[:, block].astype(np.float32), labels.is_two_groups)
        found[block] = np.column_stack([resamples.statistics(by_level) for by_level in by_levels])
        found[block][resamples.squares <= 0] = np.nan
    return found


def _by_level(values: Doubles) -> sparse.csr_array:
    """Return the matrix that adds up the keys of each level. Empty rows make its height a square number."""
    levels = dense_ranks(values)
    return sum_matrix(levels, (math.isqrt(levels.max()) + 1) ** 2)


class _Resamples:
    """One block of the resamples, with the labels' ranks in each."""

    def __init__(self, label_levels: Integers, weights: _Weights, is_two_groups: bool) -> None:
        self._weights, self._is_two_groups = weights, is_two_groups
        self._total = weights.sum(axis=0, dtype=np.float64)
        sizes = sum_matrix(label_levels) @ weights
        ranks = np.cumsum(sizes, axis=0) - sizes / 2 - self._total.astype(np.float32) / 2
        self._weighted_ranks = weights * ranks[label_levels]
        self.squares = self._sum_of_squares(sizes)

    def statistics(self, by_level: sparse.csr_array) -> Doubles:
        """Return one measurement's statistic in each resample."""
        sizes, label_ranks = by_level @ self._weights, by_level @ self._weighted_ranks
        squares = None if self._is_two_groups else self._sum_of_squares(sizes)
        # A level's rank is the weight up to and with it, less half its own.
        products: Doubles = -np.einsum("lr,lr->r", label_ranks, sizes) / 2
        products += np.einsum("lr,lr->r", label_ranks, _accumulate(sizes))
        if squares is None:
            return 0.5 + safe_ratio(products, 2 * self.squares)
        return safe_ratio(products, np.sqrt(self.squares * squares))

    def _sum_of_squares(self, sizes: _Weights) -> Doubles:
        """Return the sum of the squared centred ranks, given the size of each tie."""
        cubes = np.einsum("lr,lr,lr->r", sizes, sizes, sizes, dtype=np.float64)
        return np.asarray((self._total**3 - cubes) / 12)


def _accumulate(sizes: _Weights) -> _Weights:
    """Take running sums down a square number of rows, in place. This is several times as fast as `cumsum`."""
    side = math.isqrt(len(sizes))
    blocks = sizes.reshape(side, side, -1)
    for row in range(1, side):
        blocks[:, row] += blocks[:, row - 1]
    blocks[1:] += np.cumsum(blocks[:-1, -1], axis=0)[:, None]
    return sizes
