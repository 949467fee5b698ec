"""Each figure draws the numbers of the views that it stands for."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import lakes
import made_up
import tiny
from attnlake import api
from attnlake.reports.figures.index import FIGURES
from attnlake.store import Lake


def data_of(chart):
    return json.loads(chart.data.to_dict()["values"])


def test_a_chart_shows_the_numbers_of_its_view(lake):
    [curve] = [
        c
        for c in data_of(api.chart(lake, "diagnostics", family="logistic-3.9"))
        if c["panel"] == "Fiedler value"
    ]
    rows = api.sql(lake, "from diagnostic_summary where family = 'logistic-3.9' order by n")
    assert curve["n"] == [10, 24]
    np.testing.assert_allclose(
        [curve["mean"], curve["high"]],
        [rows["fiedler_mean"], rows["fiedler_mean"] + rows["fiedler_std"]],
        rtol=1e-4,
    )


def test_figure_12_is_the_mean_over_layers_and_then_over_families(lake):
    api.compute(lake, svd=True)
    curves = {
        (c["panel"], c["family"]): c
        for c in data_of(api.chart(lake, "svd-energy", model="tiny"))
        if c["n"] == 24
    }
    shares = api.sql(lake, "from svd_energy_at(3) where n = 24")
    expected = {
        ("Mean over layers", "all"): shares,
        ("Mean over layers", "period-2"): shares.filter(family="period-2"),
        ("Last layer", "period-2"): shares.filter(family="period-2", layer=2),
    }
    for curve, rows in expected.items():
        assert curves[curve]["mean"][curves[curve]["q"].index(3)] == pytest.approx(
            rows["cumulative_share"].mean(), rel=1e-4
        )


def test_null_graphs_stand_beside_their_diagnostic_on_one_axis(lake):
    api.compute(lake, graph="uniform,centered")
    curves = [c for c in data_of(api.chart(lake, "null-graphs")) if c["family"] == "period-2"]
    row = [curve for curve in sorted(curves, key=lambda curve: curve["place"]) if curve["axis"] == "HFER"]
    assert [(c["place"], c["panel"]) for c in row] == [
        (3, "HFER"),
        (4, "HFER, uniform"),
        (5, "HFER, centered"),
    ]
    query = (
        "select hfer_mean from variant_summary where family = 'period-2' and variant = 'centered' order by n"
    )
    np.testing.assert_allclose(row[2]["mean"], api.sql(lake, query)["hfer_mean"], rtol=1e-4)


@pytest.mark.slow
def test_a_variant_and_its_diagnostic_are_drawn_from_the_same_keys(lake, model):
    def drawn():
        return [data_of(api.chart(lake, name)) for name in ("null-graphs", "effective-rank")]

    api.compute(lake, graph="uniform,centered", svd=True)
    before = drawn()
    lakes.build(lake.parent / "more", model, family="logistic-3.9", realizations=5)
    api.compute(lake.parent / "more", graph="uniform")
    api.merge(lake, lake.parent / "more", tensors=False)  # These keys can never get the rest.
    assert drawn() == before


def test_only_heads_measured_in_the_most_families_compete_to_follow_complexity(tmp_path):
    lake = Lake.create(tmp_path)
    for rank, family in enumerate(["constant", "period-2", "period-4", "period-8"]):
        values = [rank if rank < 3 else None] * 7 + [rank % 3] * 7
        rows = [{"n": 5, "layer": 1, "head": head, "hfer": value} for head, value in enumerate(values, 1)]
        made_up.add(lake, "m", family, 0, [5], {"head_diagnostics": rows})
    heads = [curve["head"].partition(":")[0] for curve in data_of(api.chart(lake, "head-complexity"))]
    assert heads == [f"layer 1, head {head}" for head in range(8, 14)]


def test_every_charts_name_is_in_the_help_and_the_docs(cli):
    usage, docs = cli("report", "--help").stdout, (Path(__file__).parents[3] / "docs/commands.md").read_text()
    assert [f.name for f in FIGURES if f"  {f.name} " not in usage or f"`{f.name}`" not in docs] == []


def test_the_charts_of_edits_show_the_numbers_of_their_views(lake):
    api.intervene(lake, edit="skip,head=all,keep-near=1", lengths=24, horizon=4)
    chosen = {"measure": "KL divergence", "family": "logistic-3.9"}

    def drawn(name, **fields):
        [record] = [r for r in data_of(api.chart(lake, name)) if fields.items() <= r.items()]
        return record

    def means(column, where):
        rows = f"effects natural join layer_diagnostics where family = 'logistic-3.9' and {where}"
        return api.sql(
            lake, f"select avg({column}) from {rows} group by layer, edit order by layer, edit"
        ).to_series()

    control = drawn("effects", edit="keep-near=1", panel="Control: uniform", **chosen)
    np.testing.assert_allclose(control["mean"], means("kl", "control = 'uniform'"), rtol=1e-4)
    heads = drawn("head-effects", **chosen)
    cells = sorted(zip(heads["layer"], heads["head"], heads["mean"], strict=True))
    np.testing.assert_allclose([mean for *_, mean in cells], means("kl", "edit like 'head%'"), rtol=1e-4)
    points = drawn("skip-against-diagnostics", measure="KL divergence", panel="Chaotic: Fiedler value")
    expected = [means(column, "edit = 'skip'") for column in ("fiedler", "kl")]
    np.testing.assert_allclose([points["value"], points["effect"]], expected, rtol=1e-4)


@pytest.mark.slow
def test_no_line_crosses_a_layer_that_a_joint_edit_left_out(tmp_path):
    model = {"model": tiny.model(num_hidden_layers=4), "tokenizer": tiny.tokenizer(), "label": "m"}
    api.ingest(tmp_path, family="lorenz", realizations=2, lengths=24, **model)
    api.intervene(tmp_path, edit="skip", at="1,2,4", together=True, horizon=4, **model)
    api.save_chart(api.chart(tmp_path, "effects"), tmp_path / "chart.svg")
    marks = ElementTree.parse(tmp_path / "chart.svg").iterfind(".//*[@aria-roledescription='line mark']")
    assert sorted(1 + line.attrib["d"].count("L") for line in marks) == [1, 2]
    assert "Below zero, the edit hurt" in (tmp_path / "chart.svg").read_text()


def test_the_prompts_chart_has_each_groups_mean_and_never_pools_two_families(tmp_path, model):
    rows = [{"good": f"a {'b' * i}", "bad": f"c {'d' * i}", "label": i % 2} for i in range(1, 7)]
    api.ingest(tmp_path, model=model, prompts=rows, column="good,bad")
    api.compute(tmp_path)
    curves = [c for c in data_of(api.chart(tmp_path, "prompts")) if c["panel"] == "Fiedler value"]
    means = api.sql(
        tmp_path,
        """select family[9:] || ': ' || value, layer, avg(fiedler)
        from layer_diagnostics natural join records group by all order by all""",
    )
    drawn = [
        (c["curve"].partition(" (")[0], *point)
        for c in curves
        if c["field"] == "label"
        for point in zip(c["layer"], c["mean"], strict=True)
    ]
    assert sorted(drawn) == [
        (split, layer, pytest.approx(mean, rel=1e-4)) for split, layer, mean in means.rows()
    ]
    assert sorted(c["curve"].split()[0] for c in curves if c["field"] == "(none)") == ["bad", "good"]
    odd = api.sql(tmp_path, "select n from keys where family = 'prompts:bad' and realization % 2 = 0")["n"]
    label = f"bad: 1 (3 prompts, n = {odd.min()}–{odd.max()}, mean {odd.mean():.1f})"
    assert label in [c["curve"] for c in curves]


def test_the_learning_curve_is_each_states_surprise(lake, model):
    api.ingest(lake, model=model, score=True, **lakes.SMALL)
    [curve] = data_of(api.chart(lake, "learning-curve", family="logistic-3.9"))
    expected = api.sql(
        lake,
        """select -avg(logprob) from node_scores where family = 'logistic-3.9' and n = 24 and node % 2 = 1
        group by node order by node""",
    )
    assert curve["t"] == list(range(1, 13))
    np.testing.assert_allclose(curve["mean"], expected.to_series(), rtol=1e-4)


@pytest.mark.slow
def test_a_state_that_the_prompt_cuts_short_has_no_surprise(tmp_path, model):
    series = np.arange(60).reshape(20, 3) % 7
    api.ingest(tmp_path, model=model, series=series, channels=True, lengths=28, score=True)
    api.compute(tmp_path, lookback=4)
    [curve] = data_of(api.chart(tmp_path, "learning-curve"))
    [timeline] = [c for c in data_of(api.chart(tmp_path, "lookback")) if c["panel"] == "Surprise (nats)"]
    assert curve["t"] == sorted(timeline["t"]) == [1, 2, 3, 4]
