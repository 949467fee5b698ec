"""Scoring each readout on held-out units, alone and fitted together with the baseline."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import stats

from attnlake.compute.comparison.bootstrap import allowing_for_unseen_units, draw_weights
from attnlake.compute.comparison.labels import Labels
from attnlake.compute.comparison.probe import (
    FOLDS,
    Fold,
    Inputs,
    Probe,
    choose_inputs,
    folds_of,
    held_out_aurocs,
    inner_folds,
)
from attnlake.compute.detection.readouts import BASELINE, BY_NAME
from attnlake.compute.spectral.graph import Doubles
from attnlake.store.runner import Runner

_WIDENING = 2**0.5
"""Resampling the held-out scores misses that each key also trains the other folds' probes. Where a label
cannot be predicted, that doubles the variance."""


@dataclass(frozen=True)
class Scores:
    rows: pl.DataFrame
    """One row for each readout, as `Detection.rows` has them."""
    log_odds: dict[str, Doubles]
    """Each readout's held-out prediction for each key."""
    folds: list[Fold]


class _Fit(NamedTuple):
    readout: str
    with_baseline: bool
    fold: int


def score_readouts(
    readouts: Mapping[str, Sequence[Inputs]], labels: Labels, seed: int, runner: Runner
) -> Scores:
    """Cross-validate the readouts, which include the baseline. Each gives the inputs to choose among."""
    keys = len(labels.values)
    folds = folds_of(labels, np.arange(keys), FOLDS, seed)
    inner = [inner_folds(labels, fold.train, seed) for fold in folds]
    rivals = [name for name in readouts if not BY_NAME[name].is_baseline]
    alone = {name: np.full(keys, np.nan) for name in readouts}
    together = {name: np.full(keys, np.nan) for name in rivals}
    chosen: dict[_Fit, Inputs] = {}

    def fit(task: _Fit) -> None:
        train, test = folds[task.fold]
        beside = [chosen[_Fit(BASELINE.name, False, task.fold)]] if task.with_baseline else []
        chosen[task] = choose_inputs(readouts[task.readout], beside, labels, inner[task.fold])
        scores = together if task.with_baseline else alone
        scores[task.readout][test] = Probe.fit([*beside, chosen[task]], labels, train).log_odds(test)

    for stage, names, with_baseline in (("readouts", list(readouts), False), ("gains", rivals, True)):
        tasks = [_Fit(name, with_baseline, fold) for name in names for fold in range(len(folds))]
        list(runner.run(stage, fit, tasks, len(tasks)))

    # The first column of weights is the keys as they are, and the others are resamples of the units.
    weights = np.hstack(
        [np.ones((keys, 1), np.uint8), draw_weights(labels, np.random.default_rng([seed, 1]))]
    )
    aurocs = {name: held_out_aurocs(scores, labels, folds, weights) for name, scores in alone.items()}
    rows = []
    for name, drawn in aurocs.items():
        auroc = drawn[0]
        widened = auroc + _WIDENING * (np.quantile(drawn[1:], [0.025, 0.975]) - auroc)
        low, high = allowing_for_unseen_units(labels, *widened.clip(0, 1))
        gain = gain_low = gain_high = None
        if name in together:
            gains = held_out_aurocs(together[name], labels, folds, weights) - aurocs[BASELINE.name]
            # The intervals hold for all the readouts at once, so that trying many finds no false gain.
            margin = stats.t.isf(0.025 / len(rivals), labels.fewest_units - 1) * _WIDENING * gains[1:].std()
            margin = max(margin, labels.unseen_share)
            gain, gain_low, gain_high = gains[0], gains[0] - margin, gains[0] + margin
        settings = Counter(chosen[_Fit(name, False, fold)].setting for fold in range(len(folds)))
        rows.append(
            (name, auroc, low, high, gain, gain_low, gain_high, settings.most_common(1)[0][0] or None)
        )
    numbers = dict.fromkeys(("auroc", "low", "high", "gain", "gain_low", "gain_high"), pl.Float64)
    frame = pl.DataFrame(rows, {"readout": pl.String, **numbers, "setting": pl.String}, orient="row")
    return Scores(frame.with_columns(pl.selectors.float().round(6)), alone, folds)
