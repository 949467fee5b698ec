"""The probe: a logistic regression that tells two groups apart, scored on units that it has not seen.

Whatever a function here fits or chooses, it does from the rows that it is given as `train` alone.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold

from attnlake.compute.comparison.bootstrap import Counts, resampled_statistics
from attnlake.compute.comparison.labels import Integers, Labels, safe_ratio
from attnlake.compute.spectral.graph import Doubles

FOLDS, _INNER_FOLDS = 5, 3
_STRENGTHS, _USUAL_STRENGTH = (0.03, 0.3, 3, 30, 300), 3
"""The inverse penalties to try, each times the number of terms. Inputs are chosen at the usual one."""
_MOST_TERMS_FOR_NEWTON = 256
"""Newton's method reads the keys a few times. L-BFGS reads them up to hundreds of times, and the more often
the more keys there are, but it is the quicker for many terms."""
_ROWS_AT_ONCE = 1024
"""So few rows stay in the processor's cache while their terms are worked out."""


class Fold(NamedTuple):
    train: Integers
    test: Integers


@dataclass(frozen=True)
class Inputs:
    """Some measurements that a probe reads, and how it may use them."""

    values: NDArray[np.floating[Any]]
    """The measurements, as (key, measurement), with NaN for gaps."""
    names: Sequence[str] = ()
    setting: str = ""
    """The words that tell these inputs from the others of their readout."""
    pieces: int = 1
    """Each measurement's effect is a line of this many straight pieces, which bends at its quantiles."""
    inverse_penalty: float = 0.1
    is_of_response: bool = False
    """True if a key without a response has none of these measurements."""


@dataclass(frozen=True)
class Terms:
    """The terms of a regression. Each is one measurement, with its gaps filled, clipped to a range."""

    columns: Integers
    fills: Doubles
    lows: Doubles
    highs: Doubles

    @classmethod
    def of(cls, inputs: Inputs, train: Integers) -> "Terms":
        values = inputs.values[train]
        is_known = ~np.isnan(values)
        means = values.sum(axis=0, dtype=np.float64, where=is_known) / is_known.sum(axis=0).clip(min=1)
        inner = np.linspace(0, 1, inputs.pieces + 1)[1:-1]
        bends = np.quantile(np.where(is_known, values, means), inner, axis=0) if len(inner) else values[:0]
        edges = np.vstack([np.fmin.reduce(values), *bends, np.fmax.reduce(values)], dtype=np.float64)
        pieces, columns = np.nonzero(np.diff(edges, axis=0) > 1e-9 * np.abs(edges).max(axis=0))
        return cls(columns, means[columns], edges[pieces, columns], edges[pieces + 1, columns])

    def __call__(self, values: NDArray[np.floating[Any]]) -> Doubles:
        chosen = values[:, self.columns]
        return np.where(np.isnan(chosen), self.fills, chosen).clip(self.lows, self.highs)


@dataclass(frozen=True)
class Probe:
    """A fitted regression on one set of inputs, or on several together."""

    inputs: Iterable[Inputs]
    """The sets of inputs. They are gone through several times, and only one is held at a time."""
    terms: Sequence[Terms]
    weights: Doubles
    intercept: float

    @classmethod
    def fit(cls, inputs: Iterable[Inputs], labels: Labels, train: Integers) -> "Probe":
        terms = [Terms.of(each, train) for each in inputs]
        columns = _side_by_side(inputs, terms, train)
        if not columns.size:
            share = labels.values[train].mean()
            return cls(inputs, terms, np.empty(0), float(np.log(share / (1 - share))))
        # Each set has its own penalty, so that thousands of weak measurements do not drown a few strong ones.
        freedom = np.repeat([each.inverse_penalty for each in inputs], [len(own.columns) for own in terms])
        # In place, since the columns may be most of what the process holds.
        means = columns.mean(axis=0)
        columns -= means
        scales = np.sqrt(freedom * len(train) / np.einsum("kt,kt->t", columns, columns))
        columns *= scales
        solver = "newton-cholesky" if len(freedom) <= _MOST_TERMS_FOR_NEWTON else "lbfgs"
        fitted = LogisticRegression(solver=solver, max_iter=5000).fit(columns, labels.values[train])
        weights = fitted.coef_[0] * scales
        return cls(inputs, terms, weights, float(fitted.intercept_[0] - means @ weights))

    def log_odds(self, rows: Integers) -> Doubles:
        columns = _side_by_side(self.inputs, self.terms, rows)
        # Rounded, so that equal rows tie however the product is summed.
        return np.asarray(columns @ self.weights + self.intercept).round(10)


def _side_by_side(inputs: Iterable[Inputs], terms: Sequence[Terms], rows: Integers) -> Doubles:
    """Return the terms of all the inputs as one matrix of (row, term)."""
    ends = np.cumsum([len(own.columns) for own in terms])
    columns = np.empty((len(rows), ends[-1]))
    for each, own, end in zip(inputs, terms, ends, strict=True):
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            block = slice(start, start + _ROWS_AT_ONCE)
            columns[block, end - len(own.columns) : end] = own(each.values[rows[block]])
    return columns


def folds_of(labels: Labels, rows: Integers, count: int, seed: int) -> list[Fold]:
    """Divide the rows into folds of whole units, leaving out any whose training rows have only one label."""
    own = labels.subset(np.isin(np.arange(len(labels.values)), rows))
    if (count := min(count, own.fewest_units)) < 2:
        return []
    splits = StratifiedGroupKFold(count, shuffle=True, random_state=seed).split(rows, own.values, own.units)
    return [
        Fold(rows[train], rows[test]) for train, test in splits if len(test) and np.ptp(own.values[train])
    ]


def inner_folds(labels: Labels, train: Integers, seed: int) -> list[Fold]:
    """Divide the training rows into the folds by which inputs are chosen."""
    return folds_of(labels, train, _INNER_FOLDS, seed)


def choose_inputs(
    candidates: Sequence[Inputs], beside: Sequence[Inputs], labels: Labels, folds: Sequence[Fold]
) -> Inputs:
    """Return the candidate, with the penalty, that best predicts the folds when fitted with `beside`."""

    def at_strength(inputs: Inputs, strength: float) -> Inputs:
        return replace(inputs, inverse_penalty=strength / (inputs.pieces * inputs.values.shape[1]))

    def loss(inputs: Inputs) -> float:
        total = 0.0
        for fold in folds:
            log_odds = Probe.fit([*beside, inputs], labels, fold.train).log_odds(fold.test)
            total += np.logaddexp(0, (1 - 2 * labels.values[fold.test]) * log_odds).sum()
        return total

    usual = [at_strength(each, _USUAL_STRENGTH) for each in candidates]
    best = min(usual, key=loss) if len(usual) > 1 else usual[0]
    return min((at_strength(best, strength) for strength in _STRENGTHS), key=loss)


def held_out_aurocs(
    scores: Doubles, labels: Labels, folds: Sequence[Fold], weights: Counts | None = None
) -> Doubles:
    """Return the AUROC of held-out scores, under each resample of `weights` or else as they are.

    Only keys of one fold are ranked against each other, since each fold has a probe of its own.
    """
    weights = np.ones((len(scores), 1), np.uint8) if weights is None else weights
    in_order, pairs = np.zeros(weights.shape[1]), np.zeros(weights.shape[1])
    for _, test in folds:
        own, drawn = Labels(labels.values[test], labels.units[test], is_two_groups=True), weights[test]
        count = drawn[own.values == 1].sum(axis=0, dtype=float) * drawn[own.values == 0].sum(axis=0)
        aurocs = resampled_statistics(own, drawn, scores[test, None]).ravel()
        in_order += count * np.nan_to_num(aurocs - 0.5)
        pairs += count
    return (0.5 + safe_ratio(in_order, pairs)).round(6)
