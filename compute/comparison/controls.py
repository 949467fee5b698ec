"""Regressing the controls, such as length, out of a measurement."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from sklearn.pipeline import FeatureUnion, make_union
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer

from attnlake.compute.comparison.labels import Labels, centred_ranks, set_means
from attnlake.compute.spectral.graph import Doubles


@dataclass(frozen=True)
class Controls:
    numbers: Doubles
    """The numeric controls, as (key, control)."""
    indicators: Doubles
    """A column of 0 and 1 for each value of the controls that are text, as (key, value)."""

    def subset(self, chosen: NDArray[np.bool_]) -> "Controls":
        return Controls(self.numbers[chosen], self.indicators[chosen])

    def basis(self, labels: Labels) -> Doubles:
        """Return orthonormal columns that span all that the controls can explain.

        The columns are curves of the controls' ranks, so a measurement that only rises or only falls with a
        control is explained whole. Units with several labels, such as pairs, get slopes of their own. A slope
        fitted across pairs would invent a difference within a pair.
        """
        keys, count = self.numbers.shape
        curved = [_curves(keys).fit_transform(centred_ranks(self.numbers))] if count else []
        columns = np.hstack([np.ones((keys, 1)), *curved, self.indicators])
        units, values = labels.units, labels.values[:, None]
        is_mixed = set_means(units, np.abs(values - set_means(units, values)[units]))[units] > 1e-9
        within = is_mixed * (columns - set_means(units, columns)[units])
        return np.asarray(linalg.orth(np.hstack([columns, within]), rcond=1e-9))


def knots(keys: int) -> int:
    """Return how many knots a control's curve has. More keys get more flexible curves."""
    return min(max(round(float(keys ** (1 / 3))), 2), 12)


def _curves(keys: int) -> FeatureUnion:
    """Return a transformer to splines and products of the controls."""
    degree = 3 if keys >= 100 else 2
    return make_union(SplineTransformer(knots(keys), degree), PolynomialFeatures(degree))


def residuals(ranks: Doubles, basis: Doubles) -> Doubles:
    """Return what the basis leaves unexplained, rounded so that rounding errors tie and are not ranked."""
    return (ranks - basis @ (basis.T @ ranks)).round(9)
