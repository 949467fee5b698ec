"""The labels of the keys compared, and the rank statistic of a measurement against them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, stats

Doubles = NDArray[np.float64]
Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Labels:
    values: Doubles
    """For each key: 0 or 1 for two groups, and otherwise any number."""
    units: Indices
    """For each key, from 0. Keys of one unit are not independent."""
    is_two_groups: bool

    @property
    def no_effect(self) -> float:
        return 0.5 if self.is_two_groups else 0.0

    def of(self, chosen: NDArray[np.bool_]) -> "Labels":
        return Labels(self.values[chosen], renumbered(self.units[chosen]), self.is_two_groups)

    def statistic(self, ranks: Doubles) -> Doubles:
        """The AUROC of group 1, or Spearman's ρ, for each column of `centred_ranks`. A constant has ρ = 0.

        >>> labels = Labels(np.array([0.0, 0, 1, 1]), np.arange(4), is_two_groups=True)
        >>> labels.statistic(centred_ranks(np.array([[1], [3], [2], [4]])))
        array([0.75])
        """
        keys = len(self.values)
        if self.is_two_groups:
            ones = self.values.sum()
            return np.asarray(0.5 + keys * (self.values @ ranks) / (ones * (keys - ones))).round(12)
        own = centred_ranks(self.values)
        return ratio(own @ ranks, np.linalg.norm(own) * np.linalg.norm(ranks, axis=0)).round(12)

    @property
    def fewest_units(self) -> int:
        """How many units the smaller group is in; for a number, how many there are."""
        sides = (self.values == 0, self.values == 1) if self.is_two_groups else (slice(None),)
        return min(len(np.unique(self.units[side])) for side in sides)


def centred_ranks(values: Doubles) -> Doubles:
    """Of each column, between −½ and ½. Ties share their mean."""
    keys = len(values)
    return np.asarray((stats.rankdata(values, axis=0) - (keys + 1) / 2) / keys)


def renumbered(values: NDArray[np.generic]) -> Indices:
    """Each value's, or row's, place among the distinct ones."""
    return np.unique(values, axis=0, return_inverse=True)[1].ravel()


def summing(sets: Indices, count: int | None = None) -> sparse.csr_array:
    """The matrix that adds up the rows in each set."""
    members = len(sets)
    shape = (count or sets.max() + 1, members)
    return sparse.csr_array((np.ones(members, np.float32), (sets, np.arange(members))), shape)


def means(sets: Indices, rows: Doubles) -> Doubles:
    """Of the rows in each set."""
    return np.asarray(summing(sets) @ rows / np.bincount(sets)[:, None])


def ratio(above: Doubles, below: Doubles) -> Doubles:
    """0 where only rounding keeps `below` from 0."""
    return np.asarray(above / np.where(below > 1e-9, below, np.inf))
