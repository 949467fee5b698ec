"""Forecasts in a series' own units, and the lookback, through a real tiny model."""

import numpy as np
import pytest

from attnlake import api
from attnlake.store import AttnlakeError, Lake

VALUES = 20 + np.arange(24) / 8 + np.sin(np.arange(24))


@pytest.fixture(scope="module")
def lake(tmp_path_factory, model):
    lake = tmp_path_factory.mktemp("series")
    options = {"series": VALUES, "scale": "first:8", "lengths": "16,40", "forecast": "5,20"}
    api.ingest(lake, model=model, label="m", **options)
    api.compute(lake, lookback="3,10")
    return lake


@pytest.mark.parametrize("t", [5, 20])
def test_a_forecast_is_scored_in_the_series_units_against_what_really_came(lake, t):
    low, high = VALUES[:8].min(), VALUES[:8].max()
    if t < 8:  # The first 8 values would give the next one away.
        low, high = np.interp(
            [50, 950], [0, 1000], VALUES[:t].min() + np.ptp(VALUES[:t]) * np.array([-0.5, 1.5])
        )
    step = (high - low) / 900
    chances = api.sql(lake, f"from extrapolation_distribution where t = {t} order by state")[
        "probability"
    ].to_numpy()
    values = low + (np.arange(1000) - 50) * step
    row = api.sql(lake, f"from forecast_errors where t = {t}").row(0, named=True)
    actual, mean = VALUES[t], chances @ values
    assert (actual > high) == (t == 20)
    expected = {
        "actual": actual,
        "forecast": mean,
        "error": abs(mean - actual),
        "crps": chances @ np.abs(values - actual) - chances @ np.abs(values - values[:, None]) @ chances / 2,
        "last_error": abs(VALUES[t - 1] - actual),
        "mean_error": abs(VALUES[:t].mean() - actual),
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected, abs=step)
    ends = np.quantile(values, [0.1, 0.9], weights=chances, method="inverted_cdf")
    assert [row["low"], row["high"]] == pytest.approx(ends)
    summary = api.sql(lake, f"select crps_mean, coverage from forecast_summary where t = {t}").row(0)
    assert summary == (row["crps"], ends[0] <= actual <= ends[1])


def test_clipped_values_are_kept_through_a_merge(lake, tmp_path):
    api.merge(tmp_path, lake)
    clipped = api.sql(tmp_path, "select clipped from states where clipped is not null order by t")["clipped"]
    assert clipped.to_list() == VALUES[VALUES[:8].max() < VALUES].tolist()


def test_the_lookback_is_the_mean_weight_on_all_before_a_boundary(lake):
    rows = api.sql(lake, "select n, width, node, share from lookback where layer = 2 order by all").rows()
    expected = []
    for n in (16, 40):
        attention = Lake(lake).attention("m", "series", 0, n, 2)
        for width in (3, 10):
            for before in range(width, n - width + 1):
                share = attention[before : before + width, :before].sum() / width
                expected.append(pytest.approx((n, width, before + 1, share), abs=1e-6))
    assert rows == expected
    assert api.compute(lake, lookback=3).graphs == 0
    with pytest.raises(AttnlakeError, match="Give 20 or less"):
        api.compute(lake, lookback=21)
