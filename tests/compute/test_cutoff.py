"""The mode on a cutoff counts in proportion, in new rows and in those of earlier releases."""

import shutil

import numpy as np
import pytest
from polars.testing import assert_frame_equal

from attnlake import api
from attnlake.compute.spectral import graph, pictures
from attnlake.store import Lake, PendingError
from attnlake.store.definitions.records import Change

PROMPTS = [{"text": "the cat" + "!" * k, "answer": "no" + "?" * (k // 2)} for k in range(4)]
COLUMNS = {
    "layer_diagnostics": "hfer",
    "numeric_layer_diagnostics": "hfer",
    "layer_baselines": "positional_hfer",
    "head_diagnostics": "hfer",
    "variant_diagnostics": "hfer",
}


def build(lake, model):
    options = {"model": model, "label": "m", "heads": "full"}
    api.ingest(lake, family="lorenz", realizations=1, lengths="9:12", **options)
    api.ingest(lake, prompts=PROMPTS, response="answer", **options)
    api.compute(lake, graph="uniform,response,numeric")
    api.graph(lake, family="lorenz", n=9)


def rows(lake, view):
    found = api.sql(lake, f"from {view} order by all")
    assert found.height
    return found


@pytest.fixture(scope="module")
def new(tmp_path_factory, model):
    build(lake := tmp_path_factory.mktemp("new"), model)
    return lake


@pytest.fixture(scope="module")
def as_released(tmp_path_factory, model):
    """The same lake with the numbers, and the versions, that release 0.2 wrote."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(graph, "upper_half", lambda n: 1.0 * (np.arange(n) >= n // 2))
        build(lake := tmp_path_factory.mktemp("old"), model)
    parts = [part for shelf in Lake(lake).catalog().tables.values() for part in shelf if part.version == "2"]
    Lake(lake).commit(lambda _: Change(put=tuple(part.model_copy(update={"version": "1"}) for part in parts)))
    return lake


@pytest.fixture
def old(as_released, tmp_path):
    return shutil.copytree(as_released, tmp_path / "old")


@pytest.mark.parametrize("n", range(2, 9))
def test_equal_energies_are_half_high_at_every_n(n):
    assert graph.high_frequency_ratio(np.ones(n)) == 0.5
    assert pictures.high_frequency_shares_in_basis(np.eye(n), np.ones((n, 1))).sum() == pytest.approx(0.5)


def test_any_fraction_counts_the_mode_on_its_cutoff_in_proportion(new):
    key = "family = 'lorenz' and n = 11 and layer = 2"
    shares = api.sql(new, f"from modes where {key} order by mode")["energy_share"].to_numpy()
    expected = {0.5: shares[6:].sum() + shares[5] / 2, 0.3: shares[8:].sum() + 0.3 * shares[7], 1: 1, 0: 0}
    for q, share in expected.items():
        assert api.sql(new, f"select hfer from hfer_at({q}) where {key}").item() == pytest.approx(share)
    assert api.sql(new, f"select hfer from layer_diagnostics where {key}").item() == pytest.approx(
        expected[0.5]
    )


def test_the_nodes_shares_sum_to_hfer_at_an_odd_n(new):
    query = (
        "select sum(high_frequency_share), any_value(hfer) from graph_nodes natural join layer_diagnostics"
    )
    total, hfer = api.sql(new, query).row(0)
    assert total == pytest.approx(hfer, abs=1e-6)


@pytest.mark.parametrize(
    "view",
    [pytest.param(view, marks=() if view.startswith("layer_") else pytest.mark.slow) for view in COLUMNS],
)
def test_a_pruned_lake_gives_the_new_value_or_null_and_never_the_old(old, new, view):
    api.prune(old)
    ours, right = rows(old, view)[COLUMNS[view]], rows(new, view)[COLUMNS[view]]
    np.testing.assert_allclose(ours.drop_nulls(), right.filter(ours.is_not_null()), atol=1e-7)
    if view.endswith("layer_diagnostics"):
        assert ours.null_count() == 0
    else:
        assert right.null_count() < ours.null_count() < len(ours)


@pytest.mark.slow
def test_a_mean_over_prompts_does_not_rest_on_the_even_ones_alone(old):
    means = api.sql(old, "select hfer_mean from variant_summary where family = 'prompts'")
    assert means["hfer_mean"].to_list() == [None, None]


@pytest.mark.slow
def test_a_comparison_waits_for_the_outdated_rows(old):
    with pytest.raises(PendingError):
        api.compare(old, "realization", family="prompts")


@pytest.mark.slow
def test_compute_makes_only_the_outdated_rows_again(old, new):
    assert api.sql(old, "select count(high_frequency_share) from graph_nodes").item() == 0
    assert 0 < api.status(old).pending_keys < api.status(old).keys
    api.compute(old)
    api.graph(old, family="lorenz", n=9)
    assert api.status(old).pending_keys == 0
    for view in (*COLUMNS, "graph_nodes"):
        assert_frame_equal(rows(old, view), rows(new, view), abs_tol=1e-7)


@pytest.mark.slow
def test_outdated_rows_stay_known_through_a_merge_and_a_compaction(old, new, tmp_path):
    api.merge(tmp_path / "piece", old, tensors=False)
    api.compact(old, now=True)
    for lake in (tmp_path / "piece", old):
        assert_frame_equal(rows(lake, "layer_diagnostics"), rows(new, "layer_diagnostics"), abs_tol=1e-7)
