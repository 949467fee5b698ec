"""Made-up models whose behaviour is known."""

import shlex

import numpy as np
import polars as pl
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
        "fiedler": 0.5 - 0.03 * rank * time * chaotic - dip - 0.002 * rank,
        "hfer": 0.4 - 0.02 * time * (13 - rank),
        "effective_support": 5 + time * (1 + rank),
        "gini": 0.5 + rank / 200,
        "positional_hfer": 0.2 + rank / 200,
        "positional_support": 3 + rank / 30,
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


def add_model(
    lake, model, behaviour, realizations=3, noise=1e-3, equal=False, families=RANKS, controls=False
):
    rng = np.random.default_rng(0)
    ranks = {family: RANKS[family] for family in families}
    if controls:
        # Shuffled, each family behaves like one of the next rung.
        ranks |= {f"shuffled-{family}": rank + 1 for family, rank in ranks.items() if family != "words"}
    for family, rank in ranks.items():
        for realization in range(realizations):
            rows, forecasts = [], []
            for n in LENGTHS:
                row = {name: value * (1 + noise * rng.normal()) for name, value in behaviour(rank, n).items()}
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
            if controls:
                tables["variant_diagnostics"] = [
                    row | {"variant": variant} for row in rows for variant in ("centered", "uniform", "value")
                ]
            made_up.add(
                lake, model, family, realization, LENGTHS, tables, family if equal else None, forecasts
            )


def verdicts(lake):
    return set(api.sql(lake, "from findings")["verdict"])


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = Lake.create(tmp_path_factory.mktemp("claims"))
    add_model(lake, "published", as_published, controls=True)
    add_model(lake, "contrary", contrary, controls=True)
    return lake


def test_every_claim_holds_for_a_model_that_behaves_as_published(lake):
    rows = api.sql(lake, "from findings where model = 'published'")
    assert (
        rows.filter(verdict="holds").select("claim", "diagnostic").rows()
        == rows.select("claim", "diagnostic").rows()
    )
    assert (set(rows["n"]), set(rows["realizations"]), set(rows["reason"])) == ({500}, {3}, {None})
    assert set(rows.filter(origin="paper")["number"]) == set(range(1, 11))
    assert set(rows.filter(origin="attnlake")["number"]) == set(range(11, 16))


@pytest.mark.slow
def test_no_claim_holds_for_a_model_that_does_the_opposite(lake):
    rows = api.sql(lake, "from findings where model = 'contrary'")
    assert set(rows["verdict"]) == {"does not hold"}


@pytest.mark.slow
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
    query = "select statistic, low, high from findings where claim = '{}' and diagnostic = '{}'"
    found = api.sql(lake, query.format("chaos-lowers-fiedler", "fiedler")).row(0)
    interval = stats.t.interval(0.95, 4, np.mean(gaps), stats.sem(gaps))
    assert found == pytest.approx((np.mean(gaps), *interval), abs=1e-4)
    statistic, low, _ = api.sql(lake, query.format("hfer-rises-with-complexity", "hfer")).row(0)
    assert statistic == pytest.approx(np.mean(rhos))
    assert low < stats.t.interval(0.95, 4, np.mean(rhos), stats.sem(rhos))[0]
    assert "not enough data" in verdicts(lake)


@pytest.mark.slow
def test_equal_rank_correlations_have_the_interval_of_one_swap_in_one_realization(lake):
    """Of the two chaotic families, which share a rung, either may be the higher."""
    ranks = [rank for rank in RANKS.values() if rank <= 7]
    rho = stats.spearmanr(ranks, [0, 1, 2, 3, 4, 5]).statistic
    step = rho - stats.spearmanr(ranks, [1, 0, 2, 3, 4, 5]).statistic
    query = "select statistic, low, high from findings where model = 'published' and diagnostic = 'hfer_0.2'"
    assert api.sql(lake, query).row(0) == pytest.approx((rho, rho - 4.303 * step / 3, 1))


@pytest.mark.slow
def test_a_baselines_unit_does_not_change_how_well_it_separates(tmp_path):
    def in_other_units(rank, n):
        return (row := as_published(rank, n)) | {"gini": 1000 * row["gini"]}

    add_model(lake := Lake.create(tmp_path), "a", as_published)
    add_model(lake, "b", in_other_units)
    query = (
        "select statistic, low, high from findings where claim like '%separate-less' and diagnostic = 'gini'"
    )
    first, second = api.sql(lake, query).rows()
    assert first == pytest.approx(second, abs=1e-3)
    keys = api.sql(lake, "from diagnostics natural join baselines where model = 'a' and n = 500")
    keys = keys.filter(pl.col("family") != "words")
    logs = {
        name: np.log(keys.group_by("realization").agg(pl.col(name).std())[name]).mean()
        - np.log(keys.group_by("family").agg(pl.col(name).var())[name].mean()) / 2
        for name in ("fiedler", "gini")
    }
    assert first[0] == pytest.approx(logs["fiedler"] - logs["gini"])


@pytest.mark.slow
def test_models_are_judged_at_the_length_asked_for(lake):
    rows = api.sql(lake, "from findings_at(300) where model = 'published' and statistic is not null")
    assert set(rows["n"]) == {300}
    rises = [
        as_published(rank, 300)["effective_support"] - as_published(rank, 100)["effective_support"]
        for rank in (0, 2, 5, 6, 7, 7)
    ]
    assert rows.filter(claim="support-grows-with-n")["statistic"].item() == pytest.approx(
        np.mean(rises), abs=0.02
    )
    assert api.sql(lake, "from findings_at(500)").rows() == list(
        map(pytest.approx, api.sql(lake, "from findings").rows())
    )
    found = api.sql(lake, "select verdict, reason from findings_at(250)").rows()
    assert found
    for verdict, reason in found:
        assert (verdict, reason[:9]) == ("not enough data", "Never run")
        assert "250" in reason or "both periods" in reason


@pytest.mark.slow
def test_the_long_periods_are_judged_only_when_both_have_passed_their_turns(lake, tmp_path):
    add_model(Lake.create(tmp_path), "m", contrary, families=[name for name in RANKS if name != "period-64"])
    for place, view in ((lake, "findings_at(400)"), (tmp_path, "findings")):
        found = api.sql(place, f"select verdict, reason from {view} where number = 10").rows()
        assert found
        for verdict, reason in found:
            assert verdict == "not enough data"
            assert "both periods" in reason
            assert "--lengths 100,300,400,500 " in reason


def test_a_reason_tells_never_run_from_too_few_and_inconclusive(tmp_path):
    add_model(lake := Lake.create(tmp_path), "it's; one", as_published, realizations=1)
    add_model(lake, "noisy", lambda rank, n: as_published(0, n), noise=0.1)

    findings = api.sql(lake, "from findings")

    def reason(model, claim):
        rows = findings.filter(model=model, claim=claim)
        why, command = rows["reason"][0].split(" Run: ")
        return why.split(":")[0], shlex.split(command)[2:]

    options = ["--family", "main", "--lengths", "100,300,400,500", "--realizations"]
    assert reason("it's; one", "chaos-lowers-fiedler") == ("Too few", ["--model", "it's; one", *options, "3"])
    why, command = reason("noisy", "chaos-lowers-fiedler")
    assert (why, command[2:-1]) == ("Inconclusive", options)
    assert int(command[-1]) >= 6
    why, command = reason("noisy", "ordering-survives-shuffling")
    assert (why, command[2:6]) == ("Never run", ["--family", "main,shuffled", "--lengths", "500"])


@pytest.mark.slow
def test_the_commands_in_the_reasons_add_what_was_never_run(tmp_path, model, cli, monkeypatch):
    """Text needs a folder of the user's, and the turns need more positions than a tiny model has."""
    monkeypatch.setattr(api, "report", lambda *_, **__: "")
    api.ingest(tmp_path, model=model, family="constant,period-2", lengths=12, realizations=1)
    api.compute(tmp_path)
    query = "select reason from findings where statistic is null and number not in (8, 10)"
    commands = {reason.split(" Run: ")[1] for reason in api.sql(tmp_path, query)["reason"]}
    for command in sorted(commands):
        cli(*shlex.split(command)[1:], "--lake", tmp_path)
    assert len(commands) == 6
    assert api.sql(tmp_path, query).is_empty()


@pytest.mark.slow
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
@pytest.mark.slow
def test_one_realization_or_equal_ones_are_not_enough_data(tmp_path, settings):
    add_model(Lake.create(tmp_path), "m", as_published, **settings)
    assert verdicts(tmp_path) == {"not enough data"}


@pytest.mark.slow
def test_a_stray_long_or_short_prompt_does_not_move_the_verdicts(tmp_path):
    add_model(lake := Lake.create(tmp_path), "m", as_published)
    made_up.add(lake, "m", "lorenz", 3, [900], {"diagnostics": [{"n": 900, "layer": 1, "fiedler": 2.0}]})
    made_up.add(lake, "m", "period-2", 0, [500], {"diagnostics": [{"n": 500, "layer": 1, "fiedler": 0.0}]})
    for realization in (0, 1):
        made_up.add(lake, "m", "period-8", realization, [100], {"diagnostics": [{"n": 100, "layer": 1}]})
    query = "select distinct n, realizations, verdict from findings where origin = 'paper'"
    assert api.sql(lake, query).rows() == [(500, 3, "holds")]


def add_means(lake, model, means, lengths):
    for family, mean in zip(RANKS, means, strict=False):
        for realization, offset in enumerate([-0.5, 0, 0.5]):
            rows = [{"n": n, "layer": 1, "hfer": mean + offset} for n in lengths.get(family, [4, 8])]
            made_up.add(lake, model, family, realization, [row["n"] for row in rows], {"diagnostics": rows})


def test_models_are_compared_on_the_families_they_share_at_every_n(tmp_path):
    add_means(
        lake := Lake.create(tmp_path), "a", [1, 3, 5, 99], {"constant": [4, 8, 16], "period-4": [4, 8, 16]}
    )
    add_means(lake, "b", [9, 5, 1], {"constant": [8]})
    names = "constant, period-4, period-32"
    assert api.sql(lake, "from model_separation order by model, n").rows() == [
        pytest.approx(("a", "hfer", 4, 3, 2, 0.5, 4, 1, names)),
        pytest.approx(("a", "hfer", 8, 3, 2, 0.5, 4, 1, names)),
        pytest.approx(("b", "hfer", 8, 3, 4, 0.5, 8, -1, names)),
    ]


@pytest.mark.slow
def test_an_interrupted_ingest_of_another_model_changes_no_separation(tmp_path):
    all_but_one = dict.fromkeys(list(RANKS)[:5], (4, 8, 16))
    add_means(lake := Lake.create(tmp_path), "a", [1, 3, 5, 20, 40, 41], all_but_one)
    before = api.sql(lake, "from model_separation order by n")
    add_means(lake, "b", [9, 5], {"constant": [4], "period-4": [4]})
    assert api.sql(lake, "from model_separation order by n").rows() == list(map(pytest.approx, before.rows()))
    assert before["families"].to_list() == [6, 6]


@pytest.mark.parametrize(("kind", "rows"), [("text", 3), ("prompts", 0)])
@pytest.mark.slow
def test_a_users_prompts_are_not_the_papers_text(tmp_path, kind, rows):
    lake = Lake.create(tmp_path)
    add_model(lake, "m", as_published, realizations=1, families=["constant", "period-4", "lorenz"])
    row = as_published(12, 500) | {"n": 500, "layer": 1}
    made_up.add(lake, "m", "words", 0, [500], {"diagnostics": [row]}, kind=kind)
    assert api.sql(lake, "from findings where number = 8 and statistic is not null").height == rows
