"""No value after t reaches the forecast at t, and no invented value is scored."""

import logging

import numpy as np
import pytest
from scipy import stats

import tiny
from attnlake import api
from attnlake.store import AttnlakeError, Lake
from attnlake.store.definitions import tables
from attnlake.store.definitions.records import Change
from attnlake.store.draft import commit
from attnlake.store.files.parts import NewPart
from attnlake.store.keys import RunId
from tiers import slow_after

NOISE = np.random.default_rng(0).normal(size=24)


@pytest.fixture
def ingest(tmp_path, model):
    def run(values, **options):
        api.ingest(tmp_path, **{"model": model, "label": "m", "series": values, "lengths": 8} | options)

    return run


@pytest.mark.parametrize(
    "scale", slow_after(2, ["window", "shared", "first:6", "first:11", "first:18", "-3:3"])
)
def test_changing_any_value_after_t_never_changes_the_forecast_at_t(tmp_path, ingest, scale):
    values = NOISE.copy()
    values[[4, 10, 11]] = np.nan  # The past ends in a gap.
    later = np.concatenate([values[:12], 50 + 9 * NOISE[12:]])
    for name, series in (("one", values), ("other", later)):
        ingest(series, name=name, scale=scale, gaps="interpolate", forecast="12,20")
    query = "select probability, value from extrapolation_distribution "
    query += "where family = '{}' and t = {} order by state"
    one, other = (api.sql(tmp_path, query.format(name, 12)).to_numpy() for name in ("one", "other"))
    np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-7)
    one, other = (api.sql(tmp_path, query.format(name, 20)).to_numpy() for name in ("one", "other"))
    assert not np.allclose(one, other, rtol=1e-2)


def test_the_model_reads_the_past_on_states_250_to_750(tmp_path, ingest):
    ingest([10, 30, 20, 35, 90, 1], forecast="3,4")
    model, tokenizer = tiny.model(), tiny.tokenizer()
    for t, text, target in ((3, "250,750,500,", 875), (4, "250,650,450,750,", 999)):
        ids = [0, *tokenizer(f"{text}{target}", add_special_tokens=False)["input_ids"]]
        query = f"from extrapolation select target, target_logprob + ln(numeric_mass), scale where t = {t}"
        expected = pytest.approx(float(sum(tiny.slow_scores(model, ids)[-3:])), abs=1e-3)
        assert api.sql(tmp_path, query).row(0) == (target, expected, "past")
    query = "select value from extrapolation_distribution where t = 3 and state in (250, 750) order by state"
    assert api.sql(tmp_path, query)["value"].to_list() == pytest.approx([10, 30])
    assert api.sql(tmp_path, "select actual from forecast_errors order by t")["actual"].to_list() == [35, 90]
    assert api.sql(tmp_path, "select scale from families").item() == "window"


def test_an_untrained_model_cannot_see_a_jump_coming(tmp_path, ingest):
    rng = np.random.default_rng(1)
    windows = np.column_stack([rng.normal(size=(10, 20)), rng.choice([-50, 50], 10)])
    ingest(windows.ravel(), window=21, realizations=10, forecast=20)
    error, last = api.sql(tmp_path, "select error_mean, last_error_mean from forecast_summary").row(0)
    assert (error, last) == pytest.approx((50, 50), abs=2)


def test_an_invented_value_is_marked_and_is_neither_a_target_nor_a_baseline(tmp_path, ingest):
    ingest([1, 3, np.nan, 9, 2, 5], gaps="interpolate", forecast="2,3")
    assert api.sql(tmp_path, "select t, observed from states where is_interpolated").rows() == [(3, None)]
    assert api.sql(tmp_path, "select t from extrapolation").rows() == [(3,)]
    assert api.sql(tmp_path, "select actual, last_error, mean_error from forecast_errors").rows() == [
        (9, 6, 7)
    ]


def test_each_baseline_has_a_paired_difference_with_its_interval(tmp_path, ingest):
    values = np.random.default_rng(2).normal(size=(5, 12))
    ingest(values.ravel(), window=12, realizations=5, forecast="2,9")
    ingest(values.ravel(), window=12, realizations=5, season=4)
    errors = api.sql(tmp_path, "from forecast_errors where t = 9 order by realization")["error"].to_numpy()
    naive = {"last": values[:, 8], "mean": values[:, :9].mean(axis=1), "seasonal": values[:, 5]}
    query = "select baseline, difference, low, high from forecast_differences where t = {} order by baseline"
    for (name, forecast), row in zip(naive.items(), api.sql(tmp_path, query.format(9)).rows(), strict=True):
        theirs = np.abs(forecast - values[:, 9])
        interval = stats.ttest_rel(errors, theirs).confidence_interval()
        assert row == pytest.approx((name, (errors - theirs).mean(), *interval), abs=1e-3)
    assert api.sql(tmp_path, query.format(2))["baseline"].to_list() == ["last", "mean"]


def test_gaps_cannot_be_dropped_out_of_a_season(ingest):
    with pytest.raises(AttnlakeError, match="would shift the --season"):
        ingest([1, 2, np.nan, 2, 1, 2], gaps="drop", season=2)


def test_the_interval_rests_on_the_series_where_there_are_several(tmp_path, ingest):
    ingest(NOISE.reshape(2, 12), rows=True, window=4, realizations=6, forecast=3)
    ingest(
        {"id": np.repeat(["a", "b"], 12), "y": NOISE},
        group="id",
        name="long",
        window=4,
        realizations=6,
        forecast=3,
    )
    found = api.sql(tmp_path, "select realizations, units from forecast_differences")
    assert found.rows() == [(6, 2)] * 4


def test_a_series_in_the_lake_is_forecast_without_its_file(tmp_path, ingest):
    ingest(NOISE, forecast=10)
    ingest(None, family="series", realizations=1, label="other", forecast=10)
    one, other = api.sql(tmp_path, "select forecast from forecast_errors")["forecast"]
    assert one == pytest.approx(other)


@pytest.mark.slow
def test_forecasts_of_an_earlier_release_are_kept_marked_and_never_pooled(tmp_path, ingest):
    ingest(NOISE)
    lake = Lake(tmp_path)
    lake.commit(lambda catalog: Change(drop=tuple(catalog.parts("observations"))))
    row = {"t": 10, "target": 5, "log_probabilities": np.full(1000, -np.log(1000)), "numeric_mass": 1.0}
    commit(
        lake, parts=[NewPart(tables.FORECASTS, RunId("m", "series", 0), tables.FORECASTS.frame([row]), (10,))]
    )
    with pytest.raises(AttnlakeError, match="give its file again with --series"):
        ingest(None, family="series", realizations=1, forecast=10)
    with pytest.raises(AttnlakeError, match="no data for the chart"):
        api.chart(tmp_path, "forecast-errors")
    ingest(NOISE, forecast=10)
    for view in ("forecast_summary", "extrapolation_summary"):
        found = api.sql(tmp_path, f"select scale, may_leak, realizations from {view} order by scale")
        assert found.rows() == [("past", False, 1), ("unknown", True, 1)]


def test_the_note_says_what_the_model_read(ingest, caplog):
    caplog.set_level(logging.INFO, "attnlake")
    ingest(NOISE)
    assert "The model reads the first 4 values of each window" in caplog.text
