"""The labels of the keys compared, and the rank statistic of a measurement against them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, stats

from attnlake.compute.spectral.graph import Doubles

Integers = NDArray[np.int64]

_NUMBERS_IN_BLOCK, _SMALLEST_BLOCK = 2**20, 40


@dataclass(frozen=True)
class Labels:
    values: Doubles
    """Each key's label: 0 or 1 for two groups, and otherwise any number."""
    units: Integers
    """Each key's unit, from 0. Keys of one unit are not independent."""
    is_two_groups: bool

    @property
    def no_effect(self) -> float:
        """The statistic's value for a measurement that is unrelated to the labels."""
        return 0.5 if self.is_two_groups else 0.0

    def subset(self, chosen: NDArray[np.bool_]) -> "Labels":
        return Labels(self.values[chosen], dense_ranks(self.units[chosen]), self.is_two_groups)

    def statistic(self, ranks: Doubles) -> Doubles:
        """Return the AUROC of group 1, or Spearman's ρ, for each column of ranks. A constant has ρ = 0.

        >>> labels = Labels(np.array([0.0, 0, 1, 1]), np.arange(4), is_two_groups=True)
        >>> labels.statistic(centred_ranks(np.array([[1], [3], [2], [4]])))
        array([0.75])
        """
        keys = len(self.values)
        if self.is_two_groups:
            ones = self.values.sum()
            return np.asarray(0.5 + keys * (self.values @ ranks) / (ones * (keys - ones))).round(12)
        own = centred_ranks(self.values)
        return safe_ratio(own @ ranks, np.linalg.norm(own) * np.linalg.norm(ranks, axis=0)).round(12)

    @property
    def fewest_units(self) -> int:
        """The number of units in the smaller group, or of all units if the label is a number."""
        sides = (self.values == 0, self.values == 1) if self.is_two_groups else (slice(None),)
        return min(len(np.unique(self.units[side])) for side in sides)

    @property
    def unseen_share(self) -> float:
        """The largest share of a group that its sample misses wholly as often as one time in 40.

        No resample can show such units, so intervals that lie near a perfect order are widened for them.
        """
        return float(1 - 0.025 ** (1 / self.fewest_units))


def blocks_of(count: int, keys: int) -> list[slice]:
    """Divide `count` resamples or permutations into blocks that take little memory for this many keys.

    >>> blocks_of(60, keys=20_000)
    [slice(0, 52, None), slice(52, 60, None)]
    """
    size = max(_NUMBERS_IN_BLOCK // keys, _SMALLEST_BLOCK)
    return [slice(at, min(at + size, count)) for at in range(0, count, size)]


def centred_ranks(values: Doubles) -> Doubles:
    """Return the ranks within each column, scaled to lie between −½ and ½. Ties share their mean."""
    keys = len(values)
    return np.asarray((stats.rankdata(values, axis=0) - (keys + 1) / 2) / keys)


def dense_ranks(values: NDArray[np.generic]) -> Integers:
    """Return each value's, or row's, place among the distinct ones, from 0."""
    # With an axis, NumPy sorts even single numbers as records, which is many times as slow.
    return np.unique(values, axis=0 if values.ndim > 1 else None, return_inverse=True)[1].ravel()


def sum_matrix(sets: Integers, count: int | None = None) -> sparse.csr_array:
    """Return the matrix that adds up the rows in each set. `sets` gives each row's set."""
    members = len(sets)
    shape = (count or sets.max() + 1, members)
    return sparse.csr_array((np.ones(members, np.float32), (sets, np.arange(members))), shape)


def set_means(sets: Integers, rows: Doubles) -> Doubles:
    """Return the mean of the rows in each set."""
    return np.asarray(sum_matrix(sets) @ rows / np.bincount(sets)[:, None])


def safe_ratio(above: Doubles, below: Doubles) -> Doubles:
    """Divide, but return 0 where `below` is 0 up to rounding."""
    return np.asarray(above / np.where(below > 1e-9, below, np.inf))
