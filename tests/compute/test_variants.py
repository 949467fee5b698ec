"""Null graphs, other signals and singular values, against the same done slowly on the stored tensors."""

import numpy as np
import polars as pl
import pytest

import lakes
import tiny
from attnlake import api
from attnlake.compute.spectral import baselines
from attnlake.store import AttnlakeError, Lake
from attnlake.store.definitions.arrays import ATTENTION, HIDDEN, Layer
from attnlake.store.definitions.variants import variants_named

KEY = ("tiny", "logistic-3.9", 1, 10)
OF_KEY = f"where (model, family, realization, n) = {KEY} and layer = 2"
THREE = "fiedler, hfer, effective_support"


def by_the_book(variant, a, x):
    if variant == "normalized":
        w = (a + a.T) / 2
        values, basis = np.linalg.eigh(np.eye(len(w)) - w / np.sqrt(np.outer(w.sum(1), w.sum(1))))
        shares = np.square(basis.T @ x).sum(1) / np.square(x).sum()
        support = np.exp(-shares @ np.log(shares))
        hfer = (shares[len(w) // 2 :].sum() + shares[(len(w) + 1) // 2 :].sum()) / 2
        return {"fiedler": values[1], "hfer": hfer, "effective_support": support}
    changed = {
        "centered": (a, x - x.mean(0)),
        "unit": (a, x / np.linalg.norm(x, axis=1)[:, None]),
        "uniform": (np.array([[(j <= i) / (i + 1) for j in range(len(a))] for i in range(len(a))]), x),
        "numeric": (a[::2, ::2], x[::2]),
    }
    return tiny.slow_diagnostics(*changed[variant])


@pytest.mark.parametrize(
    "variant", [each.name for each in variants_named(["all"]) if not each.needs_response]
)
def test_a_variant_is_its_definition(lake, cli, variant):
    assert cli("compute", "--graph", variant, "--lake", lake).exit_code == 0
    [row] = api.sql(lake, f"select variant, {THREE} from variant_diagnostics {OF_KEY}").to_dicts()
    tensors = (read(*KEY, 2).astype(float) for read in (Lake(lake).attention, Lake(lake).hidden))
    assert row.pop("variant") == variant
    assert row == pytest.approx(by_the_book(variant, *tensors), rel=1e-4)


@pytest.mark.slow
def test_variants_share_a_table_and_each_is_computed_merged_and_replaced_apart(lake, cli, tmp_path):
    assert "Computed" in cli("compute", "--graph", "unit, centered", "--graph", "unit", "--lake", lake).stdout
    assert api.compute(lake, graph=["centered", "unit"]).graphs == 0
    assert api.compute(lake, graph="all").graphs > 0
    api.compute(lake, graph="unit", recompute=True)
    api.merge(tmp_path / "copy", lake)
    counts = api.sql(tmp_path / "copy", "select variant, count(*) from variant_diagnostics group by all")
    assert dict(counts.rows()) == dict.fromkeys(["centered", "unit", "uniform", "normalized", "numeric"], 24)
    assert api.sql(lake, "from numeric_layer_diagnostics").height == 24


def test_an_unknown_variant_is_refused_with_the_choices(lake, cli):
    before = lakes.contents(lake / "tables")
    refused = cli("compute", "--graph", "unit,centred", "--lake", lake)
    assert (refused.exit_code, "'centered'" in refused.stderr) == (2, True)
    with pytest.raises(AttnlakeError, match=r"no graph variant 'centred'.*centered"):
        api.compute(lake, graph="unit,centred")
    assert lakes.contents(lake / "tables") == before


def test_the_response_variant_is_the_responses_subgraph_as_it_stands(tmp_path, model):
    prompts = pl.DataFrame({"text": ["Why so?", "Well? "], "answer": ["For 3 causes.", "Y"]})
    api.ingest(tmp_path, model=model, label="m", prompts=prompts, response="answer", name="qa")
    api.ingest(tmp_path, label="m", prompt=["Why so?", "No answer."], name="bare")
    api.compute(tmp_path, graph="response,numeric")
    rows = api.sql(
        tmp_path, f"select family, realization, n, {THREE} from variant_diagnostics where layer = 2"
    )
    [(family, realization, n, *found)] = rows.rows()  # One token makes no graph.
    nodes = api.sql(
        tmp_path, "select node - 1 from nodes where realization = 0 and part = 'response' order by 1"
    )
    key, nodes = ("m", family, realization, n, 2), nodes.to_series().to_numpy()
    slow = tiny.slow_diagnostics(
        Lake(tmp_path).attention(*key)[nodes][:, nodes], Lake(tmp_path).hidden(*key)[nodes]
    )
    assert (realization, 1 < len(nodes) < n) == (0, True)
    assert found == pytest.approx(list(slow.values()), rel=1e-4)
    assert api.compute(tmp_path, graph="response").graphs == 0


def test_equal_states_have_no_centred_energy_and_a_zero_state_has_no_direction():
    def varied(name, hidden):
        [variant] = variants_named([name])
        return variant.apply(Layer(1, {ATTENTION: np.eye(7, dtype=np.float32), HIDDEN: hidden}))[1]

    hidden = np.full((7, 3), 0.1, np.float32)
    assert not varied("centered", hidden).any()
    assert not varied("unit", varied("centered", hidden)).any()
    assert baselines.mean_share(np.zeros((2, 2), np.float32)) is None
    assert baselines.effective_rank(baselines.singular_energy_shares(hidden)) == pytest.approx(1, abs=1e-6)


def test_svd_gives_every_layer_and_leaves_the_last_layers_view_as_it_was(lake, cli):
    before = api.sql(lake, "from svd_energy order by all")
    assert cli("compute", "--svd", "--lake", lake).exit_code == 0
    x = Lake(lake).hidden(*KEY, 2).astype(float)
    s = np.linalg.svd(x, compute_uv=False)
    expected = (
        np.exp(-(s / s.sum()) @ np.log(s / s.sum())),
        1 - np.square(x - x.mean(0)).sum() / np.square(x).sum(),
        np.square(s[:3]).sum() / np.square(s).sum(),
    )
    both = "layer_svd natural join svd_energy_at(3)"
    query = f"select effective_rank, mean_share, cumulative_share from {both} {OF_KEY}"
    assert api.sql(lake, query).row(0) == pytest.approx(expected, rel=1e-5)
    assert api.sql(lake, "from layer_svd").height == 24
    assert api.sql(lake, "from svd_energy order by all").equals(before)
    assert api.compute(lake, svd=True).graphs == 0
