"""The ROC curve and the calibration of a detector's held-out predictions."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy import special, stats
from sklearn.metrics import roc_curve

from attnlake.compute.comparison.labels import Integers
from attnlake.compute.spectral.graph import Doubles

_POINTS = 201
_KEYS_IN_BIN, _MOST_BINS = 15, 10


def roc(log_odds: Doubles, labels: Doubles, folds: Sequence[Integers]) -> pl.DataFrame:
    """Return the mean of the folds' ROC curves, weighted as in the AUROC, which is then the area under it."""
    across, heights, pairs = np.linspace(0, 1, _POINTS), [], []
    for rows in (rows for rows in folds if np.ptp(labels[rows])):
        false, true, _ = roc_curve(labels[rows], log_odds[rows])
        heights.append(np.interp(across, false, true))
        pairs.append(labels[rows].sum() * (1 - labels[rows]).sum())
    mean = np.average(heights, axis=0, weights=pairs)
    return pl.DataFrame({"false_positive_rate": [0.0, *across], "true_positive_rate": [0.0, *mean]})


def calibration(log_odds: Doubles, labels: Doubles) -> pl.DataFrame:
    """Return, for bins of about equal size, the mean probability and the share that have the last value."""
    is_scored = ~np.isnan(log_odds)
    probabilities, labels = special.expit(log_odds[is_scored]), labels[is_scored]
    count = int(np.clip(len(labels) // _KEYS_IN_BIN, 2, _MOST_BINS))
    bins = np.searchsorted(np.quantile(probabilities, np.linspace(0, 1, count + 1)[1:-1]), probabilities)
    rows = []
    for inside in (bins == each for each in np.unique(bins)):
        keys, hits = int(inside.sum()), int(labels[inside].sum())
        low, high = stats.binomtest(hits, keys).proportion_ci(method="wilson")
        rows.append((probabilities[inside].mean(), hits / keys, low, high, keys))
    return pl.DataFrame(rows, ["probability", "share", "low", "high", "keys"], orient="row")
