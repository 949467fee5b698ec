"""What is left of a measurement once the controls are regressed out."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from sklearn.pipeline import FeatureUnion, make_union
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer

from attnlake.compute.comparison.labels import Doubles, Labels, centred_ranks, means


@dataclass(frozen=True)
class Controls:
    numbers: Doubles
    """(key, control)."""
    indicators: Doubles
    """(key, value), for the values of the controls that are text."""

    def of(self, chosen: NDArray[np.bool_]) -> "Controls":
        return Controls(self.numbers[chosen], self.indicators[chosen])

    def basis(self, labels: Labels) -> Doubles:
        """Orthonormal columns that span all that the controls can explain.

        They are curves of the controls' ranks, so any measurement that only rises or only falls with a
        control is explained whole. Within a unit that has several labels they have slopes of their own: one
        that was fitted across pairs would make a difference between the two of a pair that have none.
        """
        keys, count = self.numbers.shape
        curved = [curves(keys).fit_transform(centred_ranks(self.numbers))] if count else []
        columns = np.hstack([np.ones((keys, 1)), *curved, self.indicators])
        units, values = labels.units, labels.values[:, None]
        is_mixed = means(units, np.abs(values - means(units, values)[units]))[units] > 1e-9
        within = is_mixed * (columns - means(units, columns)[units])
        return np.asarray(linalg.orth(np.hstack([columns, within]), rcond=1e-9))


def curves(keys: int) -> FeatureUnion:
    """A spline of each control, and their products. More keys can pay for more of them."""
    degree, knots = 3 if keys >= 100 else 2, min(max(round(keys ** (1 / 3)), 2), 12)
    return make_union(SplineTransformer(knots, degree), PolynomialFeatures(degree))


def residuals(ranks: Doubles, basis: Doubles) -> Doubles:
    """Rounded, so that what the controls explain whole leaves ties, and no rounding errors to be ranked."""
    return (ranks - basis @ (basis.T @ ranks)).round(9)
