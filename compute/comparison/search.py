"""Testing every measurement against the labels, before and after the controls are taken out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from attnlake.compute.comparison.bootstrap import Counts, draw_weights, intervals
from attnlake.compute.comparison.controls import Controls, residuals
from attnlake.compute.comparison.labels import Labels, centred_ranks
from attnlake.compute.comparison.permutations import Permutations, Shuffles, corrected_p
from attnlake.compute.comparison.question import Column
from attnlake.compute.spectral.graph import Doubles
from attnlake.store.runner import Runner

_COLUMNS_IN_TASK = 32
_LEAST_LEFT = 0.01
"""The least share of a measurement's variance that counts as unexplained, and not as the curves' misfit."""


@dataclass(frozen=True)
class _SharedDesign:
    """The resamples and permutations that are shared by all measurements known for the same keys."""

    labels: Labels
    basis: Doubles
    known: NDArray[np.bool_]
    weights: Counts
    permutations: Permutations
    adjusted_permutations: Permutations


@dataclass(frozen=True)
class _ColumnsTask:
    design: _SharedDesign
    columns: list[int]
    values: Sequence[Column]


@dataclass(frozen=True)
class _TestedColumns:
    rows: pl.DataFrame
    largest: Doubles
    """The largest score in each permutation."""


def is_testable(values: Sequence[Column], labels: Labels) -> NDArray[np.bool_]:
    """Return, for each column, whether it is known for enough units of each group."""
    testable = np.zeros(len(values), bool)
    for known, columns in _columns_by_known_keys(values):
        if known.any():
            some = labels.subset(known)
            testable[columns] = some.fewest_units >= 2 and np.ptp(some.values) > 0
    return testable


def search(
    values: Sequence[Column], labels: Labels, controls: Controls, seed: int, runner: Runner
) -> pl.DataFrame:
    """Return a row of statistics for each of the measurements in `values`."""
    batches = [
        (known, [columns[at : at + _COLUMNS_IN_TASK] for at in range(0, len(columns), _COLUMNS_IN_TASK)])
        for known, columns in _columns_by_known_keys(values)
    ]

    def tasks() -> Iterator[_ColumnsTask]:
        for known, pieces in batches:
            some = labels.subset(known)
            weights = draw_weights(some, np.random.default_rng([seed, 1]))
            basis = controls.subset(known).basis(some)
            shuffles = Shuffles(some, known, np.random.default_rng([seed, 0]))
            plain = Permutations(shuffles, np.ones((known.sum(), 1)))
            design = _SharedDesign(some, basis, known, weights, plain, Permutations(shuffles, basis))
            yield from (_ColumnsTask(design, piece, [values[at] for at in piece]) for piece in pieces)

    total = sum(len(pieces) for _, pieces in batches)
    plain, controlled = zip(*runner.run("compare", _run, tasks(), total), strict=True)
    before, after = _corrected(plain), _corrected(controlled)
    adjusted = after.select(adjusted="statistic", adjusted_p="p", adjusted_low="low", adjusted_high="high")
    return before.hstack(adjusted).with_columns(keys=np.array([np.isfinite(own).sum() for own in values]))


def _columns_by_known_keys(values: Sequence[Column]) -> list[tuple[NDArray[np.bool_], list[int]]]:
    """Group the columns by the keys that have a value in them."""
    alike = defaultdict(list)
    for column, known in enumerate(map(np.isfinite, values)):
        alike[known.tobytes()].append(column)
    return [(np.frombuffer(known, bool), columns) for known, columns in alike.items()]


def _run(task: _ColumnsTask) -> tuple[_TestedColumns, _TestedColumns]:
    design = task.design
    ranks = centred_ranks(np.column_stack(task.values)[design.known])
    unexplained = ranks * (design.adjusted_permutations.share_left(ranks) > _LEAST_LEFT)
    adjusted = centred_ranks(residuals(unexplained, design.basis))
    return (
        _test(task, ranks, design.permutations.scores(ranks)),
        _test(task, adjusted, design.adjusted_permutations.scores(unexplained)),
    )


def _test(task: _ColumnsTask, ranks: Doubles, scores: Doubles) -> _TestedColumns:
    design = task.design
    statistic = design.labels.statistic(ranks)
    low, high = intervals(design.labels, design.weights, ranks)
    # An effect within units is no evidence for the opposite one over all keys.
    score = np.maximum(scores[0] * np.sign(statistic - design.labels.no_effect), 0)
    rows = {"column": task.columns, "statistic": statistic, "low": low, "high": high, "score": score}
    return _TestedColumns(pl.DataFrame(rows), np.abs(scores).max(axis=1))


def _corrected(pieces: tuple[_TestedColumns, ...]) -> pl.DataFrame:
    rows = pl.concat(piece.rows for piece in pieces).sort("column")
    largest = np.max([piece.largest for piece in pieces], axis=0)
    p = corrected_p(rows["score"].to_numpy(), largest)
    return rows.select("statistic", "low", "high", p=pl.Series(p))
