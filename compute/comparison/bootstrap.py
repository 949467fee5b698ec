"""Percentile intervals for AUROC and ρ, for thousands of measurements on the same resamples.

A resample is a weight for each key, so a measurement is sorted once and its ranks are running sums.
"""

import math

import numpy as np
from numpy.typing import NDArray

from attnlake.compute.comparison.labels import Labels, dense_ranks, safe_ratio, sum_matrix
from attnlake.compute.spectral.graph import Doubles

RESAMPLES = 1000

_Weights = NDArray[np.float32]
"""An array of (key, resample), or of (level, resample). A level is one distinct value."""


def draw_weights(labels: Labels, rng: np.random.Generator) -> _Weights:
    """Return how often each key is in each resample. Units are drawn whole, and groups keep their sizes."""
    share = np.bincount(labels.units, labels.values) / np.bincount(labels.units)
    # Units of the first group, of both, and of the second.
    strata = np.floor(share) + np.ceil(share) if labels.is_two_groups else np.zeros_like(share)
    counts = np.empty((len(share), RESAMPLES), np.float32)
    for stratum in np.unique(strata):
        size = np.count_nonzero(strata == stratum)
        counts[strata == stratum] = rng.multinomial(size, np.full(size, 1 / size), RESAMPLES).T
    return counts[labels.units]


class Bootstrap:
    def __init__(self, labels: Labels, weights: _Weights) -> None:
        self._labels, self._weights = labels, weights
        self._total = weights.sum(axis=0, dtype=np.float64)
        levels = dense_ranks(labels.values)
        sizes = sum_matrix(levels) @ weights
        ranks = np.cumsum(sizes, axis=0) - sizes / 2 - self._total.astype(np.float32) / 2
        self._weighted_ranks = weights * ranks[levels]
        self._squares = self._sum_of_squares(sizes)

    def interval(self, values: Doubles) -> tuple[float, float]:
        """Return the 95% interval of one measurement's statistic, skipping resamples with only one label."""
        low, high = np.quantile(self.statistics(values)[self._squares > 0], [0.025, 0.975]).round(5)
        return low, high

    def statistics(self, values: Doubles) -> Doubles:
        """Return one measurement's statistic in each resample."""
        levels = dense_ranks(values)
        side = math.isqrt(levels.max()) + 1
        by_level = sum_matrix(levels, side * side)
        sizes, label_ranks = by_level @ self._weights, by_level @ self._weighted_ranks
        squares = None if self._labels.is_two_groups else self._sum_of_squares(sizes)
        # A level's rank is the weight up to and with it, less half its own.
        products: Doubles = -np.einsum("lr,lr->r", label_ranks, sizes) / 2
        products += np.einsum("lr,lr->r", label_ranks, _accumulate(sizes, side))
        if squares is None:
            return 0.5 + safe_ratio(products, 2 * self._squares)
        return safe_ratio(products, np.sqrt(self._squares * squares))

    def _sum_of_squares(self, sizes: _Weights) -> Doubles:
        """Return the sum of the squared centred ranks, given the size of each tie."""
        cubes = np.einsum("lr,lr,lr->r", sizes, sizes, sizes, dtype=np.float64)
        return np.asarray((self._total**3 - cubes) / 12)


def _accumulate(sizes: _Weights, side: int) -> _Weights:
    """Take running sums down `side`² rows, in place. Blocks are several times as fast as `np.cumsum`."""
    blocks = sizes.reshape(side, side, -1)
    for row in range(1, side):
        blocks[:, row] += blocks[:, row - 1]
    blocks[1:] += np.cumsum(blocks[:-1, -1], axis=0)[:, None]
    return sizes
