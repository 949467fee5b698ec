"""The statistics of `compare`, against SciPy and scikit-learn, and in seeded simulations."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from attnlake.compute.comparison import job
from attnlake.compute.comparison import search as searching
from attnlake.compute.comparison.bootstrap import draw_weights, intervals, resampled_statistics
from attnlake.compute.comparison.controls import Controls
from attnlake.compute.comparison.labels import Labels
from attnlake.compute.runners import local

VALUES = np.array(
    [
        [2.1, 3.4, 1.9, 5.0, 3.4, 2.8, 0.7, 4.4, 3.0, 2.2, 1.1, 3.9, 2.6, 3.4, 0.2, 4.1],
        [3.3, 5.2, 4.0, 2.0, 6.1, 3.4, 4.8, 2.9, 5.5, 1.5, 4.4, 3.7, 6.6, 2.4, 5.0, 4.2],
    ]
).ravel()
GROUPS = np.repeat([0.0, 1.0], 16)
LEVELS = np.repeat([0.0, 1, 2, 3, 4, 5, 7, 7], 4)
FEATURES = 300


@pytest.fixture(scope="module")
def runner():
    with local(1, None) as runner:
        yield runner


@pytest.fixture
def quickly(monkeypatch):
    """The tests of p look at no interval, and a permutation test keeps its level with fewer permutations."""
    monkeypatch.setattr("attnlake.compute.comparison.permutations.PERMUTATIONS", 400)
    monkeypatch.setattr("attnlake.compute.comparison.bootstrap.RESAMPLES", 1)
    monkeypatch.setattr(
        "attnlake.compute.comparison.search.intervals", lambda *given: np.zeros((2, given[-1].shape[1]))
    )


def search(matrix, *rest):
    return searching.search(matrix.T, *rest)


def probe_aurocs(matrix, *rest):
    return job.probe_aurocs(matrix.T, *rest)


def labelled(values, units=None):
    return Labels(values, np.arange(len(values)) if units is None else units, len(set(values)) == 2)


def controlled(keys, *numbers):
    return Controls(np.column_stack([np.empty((keys, 0)), *numbers]), np.empty((keys, 0)))


def spearman(labels, values):
    return stats.spearmanr(labels, values).statistic


def auroc(first, second, axis=-1):
    return stats.mannwhitneyu(second, first, axis=axis).statistic / (first.shape[axis] * second.shape[axis])


def correlated(rng, keys):
    """Each feature is 0.9 like the one before it, as neighbouring layers are."""
    values = rng.normal(size=(keys, FEATURES))
    for column in range(1, FEATURES):
        values[:, column] = 0.9 * values[:, column - 1] + 0.19**0.5 * values[:, column]
    return values


def row_of(values, labels, runner):
    return search(values[:, None], labels, controlled(len(values)), 0, runner).row(0, named=True)


@pytest.mark.parametrize(("labels", "reference"), [(GROUPS, roc_auc_score), (LEVELS, spearman)])
@pytest.mark.parametrize(
    "units",
    [pytest.param(np.arange(32), marks=pytest.mark.slow), np.arange(32) % 16],
    ids=["single", "paired"],
)
@pytest.mark.slow
def test_a_statistic_and_its_interval_equal_the_libraries_on_the_same_resamples(
    runner, labels, reference, units
):
    design = labelled(labels, units)
    weights = draw_weights(design, np.random.default_rng([0, 1])).astype(int)
    expected = [reference(labels.repeat(counts), VALUES.repeat(counts)) for counts in weights.T]
    row = row_of(VALUES, design, runner)
    assert row["statistic"] == pytest.approx(reference(labels, VALUES))
    assert [row["low"], row["high"]] == pytest.approx(np.quantile(expected, [0.025, 0.975]), abs=1e-5)
    assert np.array_equal(weights[:16], weights[16:]) == (units.max() == 15)


@pytest.mark.parametrize(
    ("design", "samples", "statistic", "paired"),
    [
        (labelled(GROUPS), (VALUES[:16], VALUES[16:]), auroc, False),
        (labelled(GROUPS, np.arange(32) % 16), (VALUES[:16], VALUES[16:]), auroc, True),
        (
            labelled(LEVELS),
            (LEVELS, VALUES),
            lambda x, y, axis: stats.spearmanrho(x, y, axis=axis).statistic,
            True,
        ),
    ],
)
def test_an_interval_is_scipys_own_bootstrap_up_to_chance(runner, design, samples, statistic, paired):
    expected = stats.bootstrap(
        samples, statistic, paired=paired, method="percentile", rng=0
    ).confidence_interval
    row = row_of(VALUES, design, runner)
    assert (row["low"], row["high"]) == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize("size", [8, 15, 30, 100])
def test_intervals_hold_the_true_auroc_even_where_the_groups_hardly_overlap(size):
    rng, labels = np.random.default_rng(0), labelled(np.repeat([0.0, 1], size))
    weights = draw_weights(labels, rng)
    for truth in (0.003, 0.5, 0.9, 0.97, 0.997):
        shift = 2**0.5 * stats.norm.ppf(truth) * labels.values[:, None]
        low, high = intervals(labels, weights, rng.normal(size=(2 * size, 500)) + shift)
        assert ((low <= truth) & (truth <= high)).mean() > 0.9, truth


def test_a_perfect_order_of_a_number_shows_no_more_than_its_units_can(runner):
    values = np.arange(20.0)
    rising, falling = (row_of(sign * values, labelled(values), runner) for sign in (1, -1))
    bound = stats.binomtest(20, 20).proportion_ci().low
    found = [row[end] for row in (rising, falling) for end in ("low", "high")]
    assert found == pytest.approx([bound, 1, -1, -bound], abs=1e-5)


@pytest.mark.slow
def test_thousands_of_keys_lose_no_accuracy_in_a_resample():
    rng = np.random.default_rng(0)
    labels = labelled(rng.integers(0, 2, 20_000).astype(float))
    values, weights = rng.normal(labels.values), draw_weights(labels, rng)[:, :3]
    expected = [roc_auc_score(labels.values, values, sample_weight=counts) for counts in weights.T]
    assert resampled_statistics(labels, weights, values[:, None]).ravel() == pytest.approx(expected, abs=1e-5)


def test_the_p_of_one_feature_is_scipys_permutation_test_up_to_chance(runner):
    samples = VALUES[:16], VALUES[16:]
    for units, kind in ((None, "independent"), (np.arange(32) % 16, "samples")):
        expected = stats.permutation_test(samples, auroc, permutation_type=kind, rng=0).pvalue
        assert row_of(VALUES, labelled(GROUPS, units), runner)["p"] == pytest.approx(expected, abs=0.012)


def test_a_feature_with_gaps_is_judged_on_the_keys_that_have_it(runner):
    has = np.arange(32) % 3 > 0
    values = np.column_stack([VALUES, np.where(has, VALUES, np.nan), np.ones(32)])
    rows = search(values, labelled(GROUPS), controlled(32), 0, runner)
    assert rows.select("statistic", "keys").rows() == [
        pytest.approx((roc_auc_score(GROUPS, VALUES), 32)),
        pytest.approx((roc_auc_score(GROUPS[has], VALUES[has]), 21)),
        (0.5, 32),
    ]
    assert rows["p"][2] == 1


def meaningless(design, rng, keys=60):
    """Features that follow length, and each other within a unit, and labels that follow nothing."""
    units = np.arange(keys) // {"single": 1, "number": 1, "paired": 2, "grouped": 3}[design]
    lengths = rng.integers(8, 80, keys)
    values = correlated(rng, keys) + 2 * correlated(rng, keys)[units] + 30 / lengths[:, None]
    labels = {
        "single": rng.permutation(np.arange(keys) % 3 == 0),
        "number": rng.integers(0, 8, keys),
        "paired": np.arange(keys) % 2,
        "grouped": units % 2,
    }[design]
    return values, labelled(labels.astype(float), units), controlled(keys, lengths)


@pytest.mark.parametrize("design", ["single", "number", "paired", "grouped"])
def test_the_size_of_the_blocks_changes_no_result(runner, monkeypatch, design):
    values, *rest = meaningless(design, np.random.default_rng(0))
    values = values[:, :4]
    values[::7, 1] = np.nan
    whole = search(values, *rest, 0, runner)
    monkeypatch.setattr("attnlake.compute.comparison.labels._NUMBERS_IN_BLOCK", 60 * 70)
    assert search(values, *rest, 0, runner).equals(whole)


def test_folds_that_take_turns_give_the_same_probe(monkeypatch):
    design = meaningless("single", np.random.default_rng(0))
    with local(2, None) as runner:
        together = probe_aurocs(*design, 0, runner)
        monkeypatch.setattr(job, "_LARGE_PROBE", 1)
        assert probe_aurocs(*design, 0, runner) == together


@pytest.mark.parametrize("design", ["single", "number", "paired", "grouped"])
@pytest.mark.slow
def test_labels_that_mean_nothing_give_a_finding_in_5_of_100_searches(runner, quickly, design):
    rng, runs = np.random.default_rng(1), 200
    least = pl.concat(search(*meaningless(design, rng), seed, runner).min() for seed in range(runs))
    fewest, most = stats.binom.interval(0.99, runs, 0.05)
    assert fewest <= (least["p"] < 0.05).sum() <= most
    assert (least["adjusted_p"] < 0.05).sum() <= most


@pytest.mark.parametrize("design", ["single", "paired", "grouped"])
@pytest.mark.slow
def test_the_probe_stays_at_chance_for_labels_that_mean_nothing(runner, design):
    rng = np.random.default_rng(2)
    probes = [probe_aurocs(*meaningless(design, rng, keys=120), seed, runner) for seed in range(12)]
    assert np.mean([each.features for each in probes]) == pytest.approx(0.5, abs=0.06)
    assert np.mean([each.controls for each in probes]) == pytest.approx(0.5, abs=0.06)


def length_in_disguise(rng, keys):
    """The longer prompts have label 1, and every feature is a curve of length, with noise."""
    labels = np.arange(keys) % 2.0
    lengths = np.round(np.exp(rng.normal(3 + 0.6 * labels, 0.4)))
    curves = [40 / lengths, np.log(lengths) * 3, (np.log(lengths) - 3) ** 2 * 3]
    return (
        correlated(rng, keys) + np.column_stack(curves * (FEATURES // 3)),
        labelled(labels),
        controlled(keys, lengths),
    )


@pytest.mark.slow
def test_an_effect_that_is_only_length_goes_once_it_is_adjusted(runner, quickly):
    rng, runs = np.random.default_rng(3), 60
    searches = [search(*length_in_disguise(rng, 200), seed, runner) for seed in range(runs)]
    assert min((rows["p"] < 0.05).sum() for rows in searches) >= 200
    assert max((rows["adjusted"] - 0.5).abs().mean() for rows in searches) < 0.05
    assert (
        sum(rows["adjusted_p"].min() < 0.05 for rows in searches) <= stats.binom.interval(0.99, runs, 0.05)[1]
    )


def false_alarms(runner, design, column, runs=100):
    """In how many searches a column of p has a value under 0.05, beyond what chance allows."""
    rng = np.random.default_rng(5)
    alarms = sum(search(*design(rng), seed, runner)[column].min() < 0.05 for seed in range(runs))
    return max(0, alarms - stats.binom.interval(0.99, runs, 0.05)[1])


def pairs_of_unlike_length(rng, pairs=100):
    """Long pairs have larger features. The second of a pair is longer, which changes nothing."""
    labels, units = np.arange(2 * pairs) % 2.0, np.arange(2 * pairs) // 2
    lengths = rng.normal(30, 8, pairs)[units]
    values = correlated(rng, pairs)[units] + lengths[:, None] / 8 + correlated(rng, 2 * pairs) / 10
    return (
        values,
        labelled(labels, units),
        controlled(2 * pairs, lengths + labels * rng.uniform(0, 6, 2 * pairs)),
    )


@pytest.mark.slow
def test_a_control_makes_no_difference_within_pairs_that_have_none(runner, quickly):
    assert false_alarms(runner, pairs_of_unlike_length, "adjusted_p") == 0
    values, labels, controls = pairs_of_unlike_length(np.random.default_rng(0))
    values[1::2, 0] = values[::2, 0]
    values[:, 1] += labels.values / 3
    equal, shifted = search(values, labels, controls, 0, runner).select("adjusted", "adjusted_p").rows()[:2]
    assert (equal, shifted[1] < 0.05) == ((0.5, 1), True)


@pytest.mark.parametrize("power", [-2, 2])
@pytest.mark.slow
def test_noise_that_changes_with_length_gives_no_finding(runner, quickly, power):
    def design(rng):
        labels = (np.arange(200) % 4 == 0) * 1.0
        lengths = np.exp(rng.normal(0.7 * labels, 0.4))
        return correlated(rng, 200) * lengths[:, None] ** power, labelled(labels), controlled(200, lengths)

    assert false_alarms(runner, design, "adjusted_p") == 0


@pytest.mark.parametrize(("rare", "common"), [((1, 1), (8, 8)), ((1, 4), (3, 10))])
@pytest.mark.slow
def test_units_whose_size_goes_with_the_label_give_no_finding_and_hide_no_effect(
    runner, quickly, rare, common
):
    def design(rng, effect=0):
        sizes = np.concatenate(
            [rng.integers(*rare, 12, endpoint=True), rng.integers(*common, 30, endpoint=True)]
        )
        units = np.arange(42).repeat(sizes)
        values = correlated(rng, len(units)) + correlated(rng, 42)[units] / 3
        values[:, 0] += effect * (units < 12)
        return values, labelled((units < 12) * 1.0, units), controlled(len(units))

    assert false_alarms(runner, design, "p") == 0
    assert search(*design(np.random.default_rng(0), effect=3), 0, runner)["p"][0] < 0.05


def test_a_number_that_varies_mostly_between_units_is_tested_between_them(runner):
    rng, units = np.random.default_rng(6), np.arange(120) // 4
    labels = labelled(units + rng.normal(0, 0.01, 120), units)
    assert row_of(units + rng.normal(0, 3, 120), labels, runner)["p"] < 0.05


def test_what_the_controls_fix_without_noise_is_gone_though_the_curves_fit_it_only_nearly(runner):
    rng, labels = np.random.default_rng(7), np.arange(1000) % 2.0
    response = np.ceil(np.exp(rng.normal(1 + labels, 0.6)))
    whole = rng.integers(8, 60, 500).repeat(2) + response
    values = np.column_stack([response / whole, response**2 / whole, 1 / whole + 1 / response])
    rows = search(
        values, labelled(labels, np.arange(1000) // 2), controlled(1000, whole, response), 0, runner
    )
    assert rows["p"].max() < 0.05 < rows["adjusted_p"].min()


def test_a_planted_effect_is_found_in_its_place_and_by_the_probe(runner):
    values, labels, controls = length_in_disguise(np.random.default_rng(4), 400)
    without = probe_aurocs(values, labels, controls, 0, runner)
    values[:, 137] += 1.5 * labels.values
    rows = search(values, labels, controls, 0, runner).with_row_index()
    [found] = rows.filter(pl.col("adjusted_p") < 0.05).to_dicts()
    assert (found["index"], found["adjusted_low"] > 0.6) == (137, True)
    planted = probe_aurocs(values, labels, controls, 0, runner)
    assert without.features < without.controls + 0.02 < planted.features
