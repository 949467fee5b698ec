import numpy as np
import pytest

from attnlake import api
from attnlake.ingest.inputs import families
from attnlake.store import Lake
from attnlake.store.draft import commit

# From a separate float64 implementation: the first states of realizations 0 and 1.
FIRST_STATES = {
    "constant": ([599] * 6, [478] * 6),
    "period-2": ([50, 950, 50, 950, 50, 950], [950, 50, 950, 50, 950, 50]),
    "period-4": ([862, 266, 950, 50, 862, 266], [266, 950, 50, 862, 266, 950]),
    "period-8": ([364, 940, 76, 849, 306, 950], [364, 940, 76, 849, 306, 950]),
    "period-16": ([950, 50, 809, 401, 930, 104], [55, 814, 390, 935, 93, 852]),
    "period-32": ([807, 406, 929, 109, 864, 274], [850, 308, 950, 50, 806, 408]),
    "period-64": ([50, 805, 410, 927, 113, 867], [844, 323, 949, 51, 807, 406]),
    "logistic-3.9": ([576, 902, 219, 720, 700, 738], [439, 948, 59, 323, 875, 308]),
    "logistic-4.0": ([599, 907, 215, 588, 916, 182], [478, 948, 59, 84, 181, 498]),
}
LORENZ = (
    [315, 537, 628, 735, 858, 816, 659, 578, 565, 591],
    [277, 496, 585, 688, 810, 773, 618, 537, 523, 546],
)
# Table 1 of the paper.
ENTROPY = [
    (0, 0),
    (1, 0),
    (2, 0),
    (3, 0),
    (3.625, 0),
    (4.039, 0.001),
    (4.293, 0.002),
    (6.222, 0.057),
    (6.295, 0.053),
]


def states(name, realization=0):
    return families.generate(families.built_in(name), realization).data


@pytest.mark.parametrize("name", FIRST_STATES)
def test_first_states_match_the_reference(name):
    assert tuple(states(name, j)[:6, 0].tolist() for j in (0, 1)) == FIRST_STATES[name]


@pytest.mark.parametrize("realization", [0, 1])
def test_lorenz_starts_as_the_reference_does_up_to_its_scale(realization):
    """Late states differ between CPUs, and they set the window's range."""
    ours = states("lorenz", realization)[:10, 0]
    assert np.abs(np.polyval(np.polyfit(ours, LORENZ[realization], 1), ours) - LORENZ[realization]).max() < 1


@pytest.mark.slow
def test_table_1_comes_out_of_sql_with_the_published_values(tmp_path):
    samples = [families.generate(family, j) for family in families.SUITES["main"] for j in range(20)]
    assert len({sample.content for sample in samples}) == 138
    commit(
        Lake.create(tmp_path), [r for s in samples for r in (s.family, s.source)], [s.part() for s in samples]
    )
    *rows, lorenz = api.sql(tmp_path, "select entropy_bits_mean, entropy_bits_std from table_1").rows()
    assert [(round(mean, 3), round(std, 3)) for mean, std in rows] == ENTROPY
    assert lorenz[0] == pytest.approx(6.360, abs=0.02)


def test_the_extra_suite_draws_from_one_stream_in_order():
    rng = np.random.RandomState(43)
    first = np.concatenate([rng.normal(300, 10**0.5, 250), rng.normal(700, 10**0.5, 250)])
    second = rng.normal(np.repeat([300, 700, 300], [175, 150, 175]), 10**0.5)
    walk, drift = 500 + rng.normal(0, 18, 499).cumsum(), 350 + (rng.normal(0, 18, 499) + 2.5).cumsum()
    assert states("gaussian-switch-1", 1)[:, 0].tolist() == first.round().tolist()
    assert states("gaussian-switch-2", 1)[:, 0].tolist() == second.round().tolist()
    assert states("random-walk", 1)[:9, 0].tolist() == [500, *walk[:8].round()]
    wall = np.argmax((drift > 850) | (drift < 150))
    reflected = 2 * (850 if drift[wall] > 850 else 150) - drift[wall]
    assert states("drift-walk", 1)[: wall + 2, 0].tolist() == [350, *drift[:wall].round(), round(reflected)]
    assert (states("sine").shape, states("sine").min(), states("sine")[0, 0], states("sine").max()) == (
        (500, 1),
        50,
        500,
        950,
    )


def test_the_logistic_family_takes_any_r():
    assert [f.name for f in families.choose(["logistic-3.70", "logistic-4"], {})] == [
        "logistic-3.7",
        "logistic-4.0",
    ]
    x = [np.random.default_rng(42).uniform(0.3, 0.7)]
    for _ in range(100_999):
        x.append(3.7 * x[-1] * (1 - x[-1]))
    x = x[100_000:]
    assert (
        states("logistic-3.7")[:, 0].tolist()
        == np.round(50 + (np.array(x) - min(x)) / np.ptp(x) * 900).tolist()
    )


def test_three_channels_have_their_own_starts_phases_and_scales():
    starts = np.random.default_rng(42).uniform(0.3, 0.7, (2, 3))
    assert states("three-channel-constant", 1)[0].tolist() == np.round(50 + 900 * starts[1]).tolist()
    for name in ("period-16", "logistic-3.9", "lorenz"):
        three = states(f"three-channel-{name}")
        assert (three.shape, three.min(axis=0).tolist(), three.max(axis=0).tolist()) == (
            (1000, 3),
            [50] * 3,
            [950] * 3,
        )
        assert len({tuple(channel) for channel in three.T}) == 3
    assert states("three-channel-logistic-3.9")[:, 0].tolist() == states("logistic-3.9")[:, 0].tolist()


def test_each_n_of_a_shuffled_family_is_its_own_prompt(tmp_path, model):
    done = api.ingest(
        tmp_path, model=model, family="shuffled-logistic-3.9", realizations=2, lengths="11,20", forecast=3
    )
    assert (done.captures, done.forecast_passes) == (4, 0)
    order = np.random.default_rng(np.random.SeedSequence([42, 7, 1, 6])).permutation(6)
    seen = api.sql(
        tmp_path, "select state from nodes where realization = 1 and n = 11 and kind = 'number' order by node"
    )
    assert seen["state"].to_list() == states("logistic-3.9", 1)[order, 0].tolist()
    assert api.sql(tmp_path, "from states").is_empty()
