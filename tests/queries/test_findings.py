"""Made-up models whose behaviour is known."""

import numpy as np
import pytest
from scipy import stats

import made_up
from attnlake import api
from attnlake.queries import connect
from attnlake.store import Lake

RANKS = {
    "constant": 0,
    "period-4": 2,
    "period-32": 5,
    "period-64": 6,
    "logistic-4.0": 7,
    "lorenz": 7,
    "words": 12,
}
LENGTHS = (100, 300, 400, 500)


def as_published(rank, n):
    """Every claim holds."""
    time, chaotic = n / 500, rank >= 7
    dip = 0.05 * (rank in (5, 6) and n in (300, 400))
    return {
        "fiedler": 0.5 - 0.03 * rank * time * chaotic - dip,
        "hfer": 0.4 - 0.02 * time * (13 - rank),
        "effective_support": 5 + time * (1 + rank),
        "gini": 0.5 + rank / 200,
        "positional_hfer": 0.2 + rank / 200,
        "positional_support": 3 + rank / 10,
        "error": 50 * (1 + 3 * chaotic) / (1 + time),
    }


def contrary(rank, n):
    """Every claim fails."""
    time, chaotic = 1.2 - n / 500, rank >= 7
    return {
        "fiedler": 0.3 + (0.02 + 0.1 * time) * chaotic + 0.05 * (rank in (5, 6) and n in (300, 400)),
        "hfer": 0.9 - 0.01 * rank if n > 100 else 0.1 + 0.05 * rank,
        "effective_support": 20 + time * (1 + rank) - rank * 0.3,
        "gini": 0.9 - rank / 20,
        "positional_hfer": 0.9 - rank / 20,
        "positional_support": 20 - rank,
        "error": 50 * (4 - 3 * chaotic) / (1 + time),
    }


def add_model(lake, model, behaviour, realizations=3, noise=1e-3, equal=False, families=RANKS):
    rng = np.random.default_rng(0)
    for family in families:
        for realization in range(realizations):
            rows, forecasts = [], []
            for n in LENGTHS:
                row = {
                    name: value * (1 + noise * rng.normal())
                    for name, value in behaviour(RANKS[family], n).items()
                }
                energies = np.concatenate([[1 - row["hfer"]], np.zeros(n - 2), [row["hfer"]]])
                row |= {
                    "n": n,
                    "energies": energies,
                    "total_energy": 1,
                    "normalized_eigenvalues": [0, *[row["fiedler"]] * 10],
                }
                rows += [row | {"layer": layer} for layer in (1, 2)]
                logs = np.full(1000, -np.inf)
                logs[[0, 900]] = np.log([1 - row["error"] / 900, row["error"] / 900])
                forecasts.append({"t": n // 2, "target": 0, "log_probabilities": logs})
            tables = dict.fromkeys(["diagnostics", "modes", "baselines"], rows)
            made_up.add(
                lake, model, family, realization, LENGTHS, tables, family if equal else None, forecasts
            )


def verdicts(lake):
    return set(api.sql(lake, "from findings")["verdict"])


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = Lake.create(tmp_path_factory.mktemp("claims"))
    add_model(lake, "published", as_published)
    add_model(lake, "contrary", contrary)
    return lake


def test_every_claim_holds_for_a_model_that_behaves_as_published(lake):
    rows = api.sql(lake, "from findings where model = 'published'")
    assert (
        rows.filter(verdict="holds").select("claim", "diagnostic").rows()
        == rows.select("claim", "diagnostic").rows()
    )
    assert (set(rows["number"]), set(rows["n"]), set(rows["realizations"])) == (set(range(1, 11)), {500}, {3})


def test_no_claim_holds_for_a_model_that_does_the_opposite(lake):
    assert (
        api.sql(
            lake,
            "select claim, diagnostic, statistic from findings where model = 'contrary' and verdict != "
            "'does not hold'",
        ).rows()
        == []
    )


def test_statistics_and_intervals_match_scipy(tmp_path):
    add_model(lake := Lake.create(tmp_path), "noisy", as_published, realizations=5, noise=0.3)
    rows = api.sql(
        lake,
        "from diagnostics join families using (family) where n = 500 and kind = 'main' order by realization",
    )
    gaps, rhos = [], []
    for _, one in rows.group_by("realization"):
        chaotic, fiedler = one["complexity_rank"] == 7, one["fiedler"]
        gaps.append(fiedler.filter(~chaotic).mean() - fiedler.filter(chaotic).mean())
        rhos.append(stats.spearmanr(one["hfer"], one["complexity_rank"]).statistic)
    for claim, values in (("chaos-lowers-fiedler", gaps), ("hfer-rises-with-complexity", rhos)):
        low, high = stats.t.interval(0.95, 4, np.mean(values), stats.sem(values))
        found = api.sql(
            lake,
            f"select statistic, low, high from findings where claim = '{claim}' and diagnostic in "
            "('fiedler', 'hfer')",
        )
        assert found.row(0) == pytest.approx((np.mean(values), low, min(high, 1)), abs=1e-3)
    assert "not enough data" in verdicts(lake)


def test_the_t_quantiles_are_students(lake):
    with connect(lake) as connection:
        found = (
            connection.sql("select internal.t_quantile(df)::double from range(1, 200) as r (df)")
            .pl()
            .to_series()
        )
    np.testing.assert_allclose(found, stats.t.ppf(0.975, range(1, 200)), rtol=5e-4)


@pytest.mark.parametrize(
    "settings",
    [{"realizations": 1}, {"equal": True, "noise": 0}, {"families": ["lorenz"], "realizations": 1}],
)
def test_one_realization_or_equal_ones_are_not_enough_data(tmp_path, settings):
    add_model(Lake.create(tmp_path), "m", as_published, **settings)
    assert verdicts(tmp_path) == {"not enough data"}


def test_a_stray_long_or_short_prompt_does_not_move_the_verdicts(tmp_path):
    add_model(lake := Lake.create(tmp_path), "m", as_published)
    made_up.add(lake, "m", "lorenz", 3, [900], {"diagnostics": [{"n": 900, "layer": 1, "fiedler": 2.0}]})
    made_up.add(lake, "m", "period-2", 0, [500], {"diagnostics": [{"n": 500, "layer": 1, "fiedler": 0.0}]})
    for realization in (0, 1):
        made_up.add(lake, "m", "period-8", realization, [100], {"diagnostics": [{"n": 100, "layer": 1}]})
    assert api.sql(lake, "select distinct n, realizations, verdict from findings").rows() == [
        (500, 3, "holds")
    ]


def test_models_are_compared_on_the_families_they_share(tmp_path):
    lake = Lake.create(tmp_path)
    for model, means in (("a", [1, 3, 5, 99]), ("b", [9, 5, 1])):
        for family, mean in zip(RANKS, means, strict=False):
            for realization, offset in enumerate([-1, 0, 1]):
                made_up.add(
                    lake,
                    model,
                    family,
                    realization,
                    [4],
                    {"diagnostics": [{"n": 4, "layer": 1, "hfer": mean + offset / 2}]},
                )
    assert api.sql(lake, "from model_separation order by model").rows() == [
        pytest.approx(("a", "hfer", 4, 3, 2, 0.5, 4, 1)),
        pytest.approx(("b", "hfer", 4, 3, 4, 0.5, 8, -1)),
    ]
