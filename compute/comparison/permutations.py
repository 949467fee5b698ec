"""Permutation tests that respect the units, corrected by the largest statistic (Westfall and Young).

A *cell* is the keys of one unit that have one label. A unit with several cells, such as a pair, has its
labels shuffled among them. The units with one cell have theirs shuffled among each other.
"""

import numpy as np

from attnlake.compute.comparison.labels import (
    Array,
    Indices,
    Labels,
    centred_ranks,
    ratio,
    renumbered,
    summing,
)

PERMUTATIONS = 2000


def draw_lots(keys: int, rng: np.random.Generator) -> Array:
    """(permutation, key). Measurements that only some keys have take those keys' lots, and so move along."""
    return rng.random((PERMUTATIONS - 1, keys))


class Permutations:
    def __init__(self, labels: Labels, lots: Array) -> None:
        self._cells = renumbered(np.column_stack([labels.units, labels.values]))
        first_keys = np.unique(self._cells, return_index=True)[1]
        units = labels.units[first_keys]
        self._blocks = blocks = renumbered(np.where(np.bincount(units)[units] > 1, units, -1))
        ranks = self._centred(centred_ranks(labels.values)[first_keys, None]).ravel()
        shuffled = np.empty((len(lots), len(ranks)))
        by_lot = np.argsort(blocks + lots[:, first_keys], axis=1)
        np.put_along_axis(shuffled, by_lot, ranks[np.lexsort((ranks, blocks))], axis=1)
        self._arrangements = np.vstack([ranks, shuffled])
        self._variances = (np.bincount(blocks, ranks**2) / np.maximum(np.bincount(blocks) - 1, 1))[blocks]

    def scores(self, ranks: Array) -> Array:
        """(permutation, measurement), the real labels first, in standard deviations over all permutations.

        On that scale measurements are alike, whatever their ties, their gaps and how alike a pair is.
        """
        cells = self._centred(_means(self._cells, ranks))
        return ratio(self._arrangements @ cells, np.sqrt(self._variances @ cells**2))

    def _centred(self, cells: Array) -> Array:
        return cells - _means(self._blocks, cells)[self._blocks]


def corrected_p(scores: Array, largest: Array) -> Array:
    """The share of the permutations, the real one among them, whose largest score reaches each of these.

    >>> corrected_p(np.array([3.0, 1.5, 0.0]), largest=np.array([3.0, 1.0, 2.0, 1.5]))
    array([0.25, 0.75, 1.  ])
    """
    below = np.searchsorted(np.sort(largest), scores - 1e-9)
    return (len(largest) - below) / len(largest)


def _means(sets: Indices, rows: Array) -> Array:
    return np.asarray(summing(sets) @ rows / np.bincount(sets)[:, None])
