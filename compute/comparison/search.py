"""Every measurement against the labels, as it is and after the controls."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from attnlake.compute.comparison.bootstrap import Bootstrap, draw_weights
from attnlake.compute.comparison.controls import Controls, residuals
from attnlake.compute.comparison.labels import Doubles, Labels, centred_ranks
from attnlake.compute.comparison.permutations import Permutations, corrected_p, draw_lots
from attnlake.store.runner import Runner

_COLUMNS_IN_TASK = 32
_LEAST_LEFT = 0.01
"""Of a measurement's variance. Less may be only the curves' misfit, as for `logprob`, n times its mean."""


@dataclass(frozen=True)
class _Setting:
    """What measurements that the same keys have can share."""

    labels: Labels
    basis: Doubles
    bootstrap: Bootstrap
    permutations: Permutations
    adjusted_permutations: Permutations


@dataclass(frozen=True)
class _Task:
    setting: _Setting
    columns: list[int]
    values: Doubles


@dataclass(frozen=True)
class _Tested:
    rows: pl.DataFrame
    largest: Doubles
    """The largest score in each permutation."""


def is_testable(values: Doubles, labels: Labels) -> NDArray[np.bool_]:
    """Whether enough keys, on each side, have each column."""
    testable = np.zeros(values.shape[1], bool)
    for known, columns in _by_keys(values):
        if known.any():
            some = labels.of(known)
            testable[columns] = some.fewest_units >= 2 and np.ptp(some.values) > 0
    return testable


def search(values: Doubles, labels: Labels, controls: Controls, seed: int, runner: Runner) -> pl.DataFrame:
    """A row for each column of `values`, a (key, measurement) matrix with NaN for gaps."""
    batches = [
        (known, [columns[at : at + _COLUMNS_IN_TASK] for at in range(0, len(columns), _COLUMNS_IN_TASK)])
        for known, columns in _by_keys(values)
    ]

    def tasks() -> Iterator[_Task]:
        lots = draw_lots(len(values), np.random.default_rng([seed, 0]))
        for known, pieces in batches:
            some = labels.of(known)
            bootstrap = Bootstrap(some, draw_weights(some, np.random.default_rng([seed, 1])))
            basis = controls.of(known).basis(some)
            tests = (Permutations(some, lots[:, known], each) for each in (np.ones((known.sum(), 1)), basis))
            setting = _Setting(some, basis, bootstrap, *tests)
            yield from (_Task(setting, columns, values[:, columns][known]) for columns in pieces)

    total = sum(len(pieces) for _, pieces in batches)
    before, after = (
        _corrected(stage) for stage in zip(*runner.run("compare", _run, tasks(), total), strict=True)
    )
    adjusted = after.select(adjusted="statistic", adjusted_p="p", adjusted_low="low", adjusted_high="high")
    return before.hstack(adjusted).with_columns(keys=np.isfinite(values).sum(axis=0))


def _by_keys(values: Doubles) -> list[tuple[NDArray[np.bool_], list[int]]]:
    """The columns, gathered by which keys have them."""
    alike = defaultdict(list)
    for column, known in enumerate(np.isfinite(values).T):
        alike[known.tobytes()].append(column)
    return [(np.frombuffer(known, bool), columns) for known, columns in alike.items()]


def _run(task: _Task) -> tuple[_Tested, _Tested]:
    ranks, setting = centred_ranks(task.values), task.setting
    unexplained = ranks * (setting.adjusted_permutations.share_left(ranks) > _LEAST_LEFT)
    adjusted = centred_ranks(residuals(unexplained, setting.basis))
    return (
        _test(task, ranks, setting.permutations.scores(ranks)),
        _test(task, adjusted, setting.adjusted_permutations.scores(unexplained)),
    )


def _test(task: _Task, ranks: Doubles, scores: Doubles) -> _Tested:
    setting = task.setting
    statistic = setting.labels.statistic(ranks)
    low, high = zip(*map(setting.bootstrap.interval, ranks.T), strict=True)
    # An effect within units is no evidence for the opposite one over all keys.
    score = np.maximum(scores[0] * np.sign(statistic - setting.labels.no_effect), 0)
    rows = {"column": task.columns, "statistic": statistic, "low": low, "high": high, "score": score}
    return _Tested(pl.DataFrame(rows), np.abs(scores).max(axis=1))


def _corrected(pieces: tuple[_Tested, ...]) -> pl.DataFrame:
    rows = pl.concat(piece.rows for piece in pieces).sort("column")
    largest = np.max([piece.largest for piece in pieces], axis=0)
    return rows.select(
        "statistic", "low", "high", p=pl.Series(corrected_p(rows["score"].to_numpy(), largest))
    )
