import dataclasses

import numpy as np
import pytest

import lakes
import tiny
from attnlake import api
from attnlake.compute import measures
from attnlake.store import AttnlakeError, Lake
from attnlake.store.definitions import analyses


def test_only_what_is_missing_is_computed(lake, model, tmp_path):
    assert [
        api.compute(lake, **ask).graphs
        for ask in ({}, {"lengths": "10,15"}, {"lengths": 15}, {"recompute": True})
    ] == [0, 10, 0, 30]
    lakes.build(tmp_path / "direct", model, lengths="10,15,24")
    lakes.assert_same_tables(lake, tmp_path / "direct")


def test_a_length_that_no_capture_covers_is_refused_whole(lake):
    with pytest.raises(AttnlakeError, match=r"cover n = 25 .*ingest --lengths"):
        api.compute(lake, lengths="12,25")
    assert api.status(lake).keys == 12


@pytest.mark.slow
def test_a_shared_capture_serves_a_prompt_only_as_far_as_they_agree(tmp_path, model):
    for name, values, n in (("long", [0, 1, 2, 3, 4, 9], 12), ("short", [0, 1, 9, 9, 9, 9], 4)):
        api.ingest(tmp_path, model=model, series=values, name=name, lengths=n)
    api.compute(tmp_path, lengths="3,8")
    keys = api.sql(
        tmp_path,
        "select family, list(n order by n), count(distinct capture_id) over () from keys group by family, "
        "capture_id order by family",
    )
    assert keys.rows() == [("long", [3, 8, 12], 1), ("short", [3, 4], 1)]


def test_a_corrected_algorithm_makes_its_tables_pending(lake, monkeypatch):
    stock, corrected = measures.graphless_baselines, dataclasses.replace(analyses.BASELINES, version="3")
    monkeypatch.setattr(analyses, "STANDARD", (analyses.SPECTRAL, corrected))
    monkeypatch.setattr(analyses, "BASELINES", corrected)
    monkeypatch.setattr(
        measures, "graphless_baselines", lambda layer: [r | {"sink_mass": 7.0} for r in stock(layer)]
    )
    assert api.status(lake).pending_keys == 12
    api.compute(lake)
    assert api.sql(lake, "select sink_mass from layer_baselines")["sink_mass"].to_list() == [7.0] * 24


def test_the_numeric_graph_keeps_the_numbers_and_does_not_renormalise(lake):
    api.compute(lake, graph="numeric", lengths="2,11")
    key = ("tiny", "logistic-3.9", 0, 11, 2)
    slow = tiny.slow_diagnostics(Lake(lake).attention(*key)[::2, ::2], Lake(lake).hidden(*key)[::2])
    where = "where family = 'logistic-3.9' and realization = 0 and layer = 2"
    found = api.sql(
        lake, f"select fiedler, hfer, effective_support from numeric_layer_diagnostics {where} and n = 11"
    )
    assert found.row(0, named=True) == pytest.approx(slow, rel=1e-4)
    assert api.sql(lake, f"select fiedler from numeric_layer_diagnostics {where} and n = 2").item() is None
    assert api.sql(lake, f"from numeric_modes {where} and n = 11").height == 6


def test_hfer_at_a_half_is_hfer_at_every_even_n(lake):
    api.compute(lake, lengths="2:24:2")
    both = api.sql(
        lake,
        "select a.hfer as a, b.hfer as b from hfer_at(0.5) a join layer_diagnostics b using (model, "
        "family, realization, n, layer)",
    )
    assert both.height == 6 * 12 * 2
    np.testing.assert_allclose(both["a"], both["b"], rtol=1e-12)
