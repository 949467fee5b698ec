"""The statistics of `detect`, on made-up measurements."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

from attnlake.compute.comparison.bootstrap import draw_weights
from attnlake.compute.comparison.labels import Labels
from attnlake.compute.comparison.probe import Inputs, Probe, folds_of, held_out_aurocs
from attnlake.compute.detection import curves, scoring
from attnlake.compute.detection.scoring import score_readouts
from attnlake.compute.runners import TaskRunner


def labels_of(values, units=None):
    return Labels(
        np.asarray(values, float), np.arange(len(values)) if units is None else units, is_two_groups=True
    )


def made_up(rng, keys=120):
    """Lengths, and three readouts that know only the lengths: in noise, as a curve, and not at all."""
    lengths = rng.integers(5, 60, (keys, 2)).astype(float)
    first = (lengths[:, :1] - 30) / 15
    return lengths[:, 0], {
        "baseline": [Inputs(lengths, pieces=pieces) for pieces in (1, 4, 16)],
        "spectral": [Inputs(first * rng.normal(size=20) + rng.normal(size=(keys, 20)))],
        "log-self": [Inputs(np.hstack([first, first**2, np.tanh(3 * first)]))],
        "hidden": [Inputs(rng.normal(size=(keys, 60)), setting=str(layer)) for layer in range(2)],
    }


def scored(readouts, labels):
    return score_readouts(readouts, labels, 0, TaskRunner())


def test_nothing_is_fitted_or_chosen_on_a_held_out_fold(monkeypatch):
    """If all that is known of a fold's other keys changes, the prediction for one of its keys does not."""
    rng = np.random.default_rng(0)
    _, readouts = made_up(rng, keys=40)
    readouts = {"baseline": readouts["baseline"][:2], "hidden": readouts["hidden"]}
    labels = labels_of(readouts["hidden"][0].values[:, :3].sum(1) > 0)
    readouts["hidden"][0].values[::3, 0] = np.nan
    [fold, *_] = folds_of(labels, np.arange(40), 5, 0)
    monkeypatch.setattr(scoring, "folds_of", lambda *_: [fold])
    watched, others = fold.test[0], fold.test[1:]

    def predictions(readouts, labels):
        seen = []

        def judge(scores, *rest):
            seen.append(scores[watched])
            return held_out_aurocs(scores, *rest)

        monkeypatch.setattr(scoring, "held_out_aurocs", judge)
        scored(readouts, labels)
        return seen

    def changed(inputs, rows):
        values = inputs.values.copy()
        values[rows] = 50 * rng.normal(size=values[rows].shape)
        return replace(inputs, values=values)

    before, flipped = predictions(readouts, labels), labels.values.copy()
    flipped[fold.test] = 1 - flipped[fold.test]
    assert len(before) == 3  # The two readouts alone, and the two together.
    assert (
        predictions(
            {name: [changed(each, others) for each in own] for name, own in readouts.items()},
            labels_of(flipped),
        )
        == before
    )
    in_training = {name: [changed(each, fold.train[:1]) for each in own] for name, own in readouts.items()}
    assert all(np.not_equal(predictions(in_training, labels), before))


def test_a_perfect_detector_and_a_gain_of_nothing_still_have_intervals():
    labels = labels_of(np.arange(60) % 2)
    telling = [Inputs(10 * labels.values[:, None] + np.random.default_rng(0).normal(size=(60, 1)))]
    row = scored({"baseline": telling, "hidden": telling}, labels).rows.filter(readout="hidden")
    bound = binomtest(30, 30).proportion_ci().low
    found = row.select("auroc", "low", "high", "gain", "gain_low", "gain_high").row(0)
    assert found == pytest.approx((1, bound, 1, 0, bound - 1, 1 - bound), abs=1e-6)


def test_no_fold_divides_a_unit_even_within_the_training_keys():
    labels = labels_of(np.arange(60) % 2, units=np.arange(60) // 3)
    for outer in folds_of(labels, np.arange(60), 5, 0):
        inner = folds_of(labels, outer.train, 3, 0)
        assert sorted(np.concatenate([fold.test for fold in inner])) == list(outer.train)
        assert all(
            set(labels.units[fold.train]).isdisjoint(labels.units[fold.test]) for fold in [outer, *inner]
        )


def test_the_probe_is_a_logistic_regression_on_standardized_measurements():
    rng = np.random.default_rng(1)
    values = rng.normal(size=(80, 4)) * [1, 100, 0.01, 0] + 7
    labels, every = labels_of(values[:, 0] + rng.normal(size=80) > 7), np.arange(80)
    standard = StandardScaler().fit_transform(values)
    expected = LogisticRegression(C=0.2, tol=1e-8).fit(standard, labels.values).decision_function(standard)
    np.testing.assert_allclose(
        Probe.fit([Inputs(values, inverse_penalty=0.2)], labels, every).log_odds(every), expected, atol=5e-3
    )


def test_the_auroc_ranks_keys_within_their_folds_and_is_the_area_under_the_curve():
    rng = np.random.default_rng(2)
    labels = labels_of(rng.random(90) < 0.4)
    scores, folds = (labels.values + rng.normal(size=90)).round(1), folds_of(labels, np.arange(90), 5, 0)
    scores[folds[0].test] += 100
    weights = np.hstack([np.ones((90, 1), np.float32), draw_weights(labels, rng)[:, :3]])
    for drawn, found in zip(weights.T, held_out_aurocs(scores, labels, folds, weights), strict=True):
        each = [
            roc_auc_score(labels.values[test], scores[test], sample_weight=drawn[test]) for _, test in folds
        ]
        pairs = [
            (drawn * labels.values)[test].sum() * (drawn * (1 - labels.values))[test].sum()
            for _, test in folds
        ]
        assert found == pytest.approx(np.average(each, weights=pairs), abs=1e-5)
    across, up = curves.roc(scores, labels.values, [fold.test for fold in folds]).to_numpy().T
    assert np.trapezoid(up, across) == pytest.approx(held_out_aurocs(scores, labels, folds).item(), abs=3e-3)


LABELS = {
    "meaningless": lambda rng, length: rng.random(len(length)) < 0.5,
    "long": lambda rng, length: length > 35,
    "middling": lambda rng, length: abs(length - 30) < 12,
    "likelier if long": lambda rng, length: length + 12 * rng.normal(size=len(length)) > 32,
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "runs", "most"), [("meaningless", 20, 1), *((kind, 4, 0) for kind in list(LABELS)[1:])]
)
def test_a_label_that_is_meaningless_or_only_length_shows_no_gain(kind, runs, most):
    claims = 0
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        length, readouts = made_up(rng)
        claims += scored(readouts, labels_of(LABELS[kind](rng, length))).rows["gain_low"].max() > 0
    assert claims <= most


@pytest.mark.slow
def test_a_planted_signal_is_found_in_its_layer_and_adds_to_a_baseline_that_also_predicts():
    rng = np.random.default_rng(0)
    length, readouts = made_up(rng, keys=300)
    signal = rng.normal(size=300)
    readouts["hidden"][1].values[:, :20] += signal[:, None]
    rows = scored(readouts, labels_of(length / 15 + 1.5 * signal + 0.5 * rng.normal(size=300) > 2)).rows
    assert rows.filter(rows["gain_low"] > 0)["readout", "setting"].rows() == [("hidden", "1")]
    assert rows.filter(readout="baseline")["low"].item() > 0.6
