import json
import re
from pathlib import Path
from xml.etree import ElementTree

import altair as alt
import networkx as nx
import numpy as np
import polars as pl
import pytest

import lakes
import made_up
from attnlake import api
from attnlake.compute.spectral import pictures
from attnlake.reports import colourings
from attnlake.reports.figures import FIGURES
from attnlake.store import AttnlakeError, Lake

MAGIC = {"svg": b"<svg", "png": b"\x89PNG", "pdf": b"%PDF", "html": b"<!doctype"}
GRAPH = ["graph", "--family", "logistic-3.9", "--n", "24", "--layer", "1"]


def data_of(chart):
    return json.loads(chart.data.to_dict()["values"])


def charts_in(page):
    """Each figure's whole specification, but for the names that Altair makes up."""
    found = re.findall(r'<figure id="([\w-]+)">.*?json">(.*?)</script>', page, re.DOTALL)
    return {name: json.loads(re.sub(r'"view_\w+"', '"view"', spec)) for name, spec in found}


def test_the_page_has_every_figure_under_its_own_section(lake):
    page = Path(api.report(lake, family="period-2")).read_text()
    sections = re.findall(r"<h2>(.*?)</h2>(.*?)</section>", page, re.DOTALL)
    pattern = r'<(?:figure|p class="missing") id="([\w-]+)"'
    shown = [(name, title) for title, text in sections for name in re.findall(pattern, text)]
    assert sorted(shown) == sorted((figure.name, figure.section) for figure in FIGURES)


def test_the_charts_of_a_plain_lake_are_valid_altair_and_export(lake, tmp_path):
    names = charts_in(Path(api.report(lake)).read_text())
    assert len(names) == 20
    for name in names:
        chart = api.chart(lake, name)
        assert isinstance(chart, alt.TopLevelMixin)
        api.save_chart(chart, tmp_path / "chart.svg")
        assert (tmp_path / "chart.svg").read_text().count("role-mark") >= 1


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


def test_a_saved_chart_shows_what_was_chosen(lake, cli, tmp_path):
    api.intervene(lake, edit="skip,band=0.5:1", horizon=4)
    command = ["report", "--lake", lake, "--chart", "effects", "--output", tmp_path / "chart.svg", "--choose"]
    assert cli(*command, "edit=skip", "--choose", "measure=KL divergence").exit_code == 0
    assert "scope all · skip · KL divergence" in (tmp_path / "chart.svg").read_text()
    assert "Did you mean 'band=0.5:1'" in cli(*command, "edit=band=0.5").stderr
    assert "no chooser 'head'" in cli(*command, "head=1").stderr
    [layer] = [
        p for p in api.chart(lake, "one-layer", choose={"layer": "1"}).params if p.name == "pick_layer"
    ]
    assert layer.value == 1
    with pytest.raises(AttnlakeError, match="no chooser 'layer'"):
        api.chart(lake, "inputs", choose={"layer": 1})


def test_the_layer_the_length_and_the_diagnostic_have_options(lake, cli, tmp_path):
    def saved(*options):
        result = cli("report", "--lake", lake, "--output", tmp_path / "chart.svg", *options)
        return result.stderr if result.exit_code else (tmp_path / "chart.svg").read_text()

    picture = saved("--chart", "one-layer", "--layer", 1, "--diagnostic", "hfer")
    assert [words in picture for words in ("tiny · layer 1", "High-frequency", "Fiedler")] == [
        True,
        True,
        False,
    ]
    assert "tiny · n 10" in saved("--chart", "all-layers", "--n", 10)
    assert "It has no n 11" in saved("--chart", "all-layers", "--n", 11)
    assert "Did you mean 'hfer'" in saved("--chart", "all-layers", "--diagnostic", "hfr")
    assert "no panel for hfer" in saved("--chart", "spectrum", "--diagnostic", "hfer")
    assert "go with --chart" in saved("--layer", 1)


def test_a_report_is_not_written_under_a_pictures_name(lake, cli, tmp_path):
    result = cli("report", "--lake", lake, "--output", tmp_path / "report.pdf")
    assert ("Name it .html" in result.stderr, (tmp_path / "report.pdf").exists()) == (True, False)


def test_every_charts_name_is_in_the_help_and_the_docs(cli):
    usage, docs = cli("report", "--help").stdout, (Path(__file__).parents[2] / "docs/reports.md").read_text()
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


def test_a_figure_without_data_gives_the_command_that_adds_it(lake):
    with pytest.raises(AttnlakeError, match="attnlake compute --graph numeric"):
        api.chart(lake, "numeric-only")
    api.prune(lake)
    page = Path(api.report(lake)).read_text()
    assert "attnlake run --text FOLDER --model tiny" in page
    assert re.search(r'class="missing" id="gallery">.*?--restore', page, re.DOTALL)


def test_layouts_are_cached_as_tables_so_a_second_report_makes_none(lake, monkeypatch):
    first = Path(api.report(lake)).read_text()
    sums = api.sql(
        lake,
        "select sum(high_frequency_share) as total, any_value(hfer) as hfer from graph_nodes natural join "
        "layer_diagnostics group by model, family, realization, n, layer, layout",
    )
    np.testing.assert_allclose(sums["total"], sums["hfer"], atol=1e-5)
    monkeypatch.setattr(pictures, "positions", None)
    assert charts_in(Path(api.report(lake)).read_text()) == charts_in(first)
    assert len(charts_in(first)) == 20


@pytest.mark.parametrize("suffix", MAGIC)
def test_graphs_figures_and_query_results_save_in_every_format(lake, cli, tmp_path, suffix):
    query = [
        "sql",
        'select n, family, hfer_mean as "a.b[0]" from diagnostic_summary',
        "--x",
        "n",
        "--y",
        "a.b[0]",
        "--colour",
        "family",
    ]
    for command in (GRAPH, ["report", "--chart", "diagnostics"], query):
        output = tmp_path / f"{command[0]}.{suffix}"
        assert cli(*command, "--lake", lake, "--output", output).exit_code == 0
        assert output.read_bytes().startswith(MAGIC[suffix])
        assert suffix != "svg" or "logistic-3.9" in output.read_text()


@pytest.mark.parametrize("kappa", [0.5, 2.5])
def test_kappa_chooses_the_edges_and_nothing_else(lake, cli, tmp_path, kappa):
    for value in (8, kappa):
        cli(*GRAPH, "--lake", lake, "--kappa", value, "--output", tmp_path / f"{value}.graphml")
    network, sparse = (nx.read_graphml(tmp_path / f"{value}.graphml", node_type=int) for value in (kappa, 8))
    attention = Lake(lake).attention("tiny", "logistic-3.9", 0, 24, 1)
    assert {tuple(sorted(edge)) for edge in network.edges} == {
        (j + 1, i + 1) for i, j in np.argwhere(np.tril(attention, -1) / 2 > kappa / 24)
    }
    assert dict(network.nodes) == dict(sparse.nodes)
    assert (network.nodes[1]["text"], network.nodes[2]["kind"]) == ("576", "separator")


@pytest.mark.parametrize(
    ("sheet", "layouts", "panels"), [("iterations", 5, 5), ("jitter", 4, 4), ("kappa", 1, 3)]
)
def test_a_sheet_varies_one_setting(lake, sheet, layouts, panels):
    drawn = data_of(api.graph(lake, family="logistic-3.9", sheet=sheet))
    assert (len({tuple(panel["x"]) for panel in drawn}), len(drawn)) == (layouts, panels)


def test_a_sheet_names_its_settings_and_adds_the_value_that_was_given(lake, tmp_path):
    for sheet, words in (
        ("kappa", ["κ = 3", "κ = 8", "7 iterations"]),
        ("jitter", ["κ = 3", "7 iterations"]),
    ):
        api.graph(lake, tmp_path / "sheet.svg", family="logistic-3.9", sheet=sheet, kappa=3, iterations=7)
        assert [each for each in words if each not in (tmp_path / "sheet.svg").read_text()] == []


def test_a_graph_of_five_tokens_has_labels_and_each_nodes_strongest_edge(tmp_path, model):
    api.ingest(tmp_path, model=model, label="m", prompts=["a b c"], name="five")
    [graph] = data_of(api.graph(tmp_path))
    earlier = np.tril(Lake(tmp_path).attention("m", "five", 0, 5, 2), -1)
    assert (graph["target"], graph["source"]) == ([2, 3, 4, 5], list(1 + earlier.argmax(axis=1)[1:]))
    assert (graph["strong"], graph["label"]) == (0, ["a", "␣", "b", "␣", "c"])


def test_a_short_axis_of_whole_numbers_has_each_label_once(tmp_path, model):
    api.ingest(tmp_path, model=model, prompts=["a b"])
    api.compute(tmp_path)
    for chart in ("prompts", "clusters", "attention"):
        api.chart(tmp_path, chart).save(tmp_path / "chart.svg")
        axes = ElementTree.parse(tmp_path / "chart.svg").iterfind(".//*[@class='mark-text role-axis-label']")
        labels = [list(axis.itertext()) for axis in axes]
        assert labels
        assert [each for each in labels if len(set(each)) < len(each)] == []


def test_no_two_clusters_share_a_colour():
    nodes = pl.DataFrame({"cluster": range(1, 201), "high_frequency_share": 0.1})
    assert len(set(colourings.colourings(nodes).param.value["cluster"]["colours"])) == 200


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": None}, "Pick one with --family"),
        ({"layer": 9}, "Layer 9"),
        ({"output": "a.gif"}, ".graphml"),
        ({"jitter": -1}, "no layout"),
    ],
)
def test_a_graph_that_cannot_be_drawn_says_why(lake, options, message):
    with pytest.raises(AttnlakeError, match=message):
        api.graph(lake, **{"family": "period-2"} | options)


def test_a_query_is_read_from_standard_input(clean, cli):
    command = "sql", "-", "--lake", clean, "--format", "csv"
    assert cli(*command, input="""select 'é''s' as "a b";""".encode("utf-8-sig")).stdout == "a b\né's\n"
    assert "held no query" in cli(*command, input="\n").stderr


def test_a_result_with_infinities_or_lists_still_charts(clean, tmp_path):
    chart = api.plot(clean, "select [i] as x, 1 / i as y from range(3) as r (i)", x="x", y="y")
    api.save_chart(chart, tmp_path / "chart.html")
    assert [row["y"] for row in chart.data.values] == [None, 1, 0.5]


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
        (c["split"], *point)
        for c in curves
        if c["field"] == "label"
        for point in zip(c["layer"], c["mean"], strict=True)
    ]
    assert sorted(drawn) == [
        (split, layer, pytest.approx(mean, rel=1e-4)) for split, layer, mean in means.rows()
    ]
    assert sorted(c["split"] for c in curves if c["field"] == "(none)") == ["bad", "good"]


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


def test_a_state_that_the_prompt_cuts_short_has_no_surprise(tmp_path, model):
    series = np.arange(60).reshape(20, 3) % 7
    api.ingest(tmp_path, model=model, series=series, channels=True, lengths=28, score=True)
    api.compute(tmp_path, lookback=4)
    [curve] = data_of(api.chart(tmp_path, "learning-curve"))
    [timeline] = [c for c in data_of(api.chart(tmp_path, "lookback")) if c["panel"] == "Surprise (nats)"]
    assert curve["t"] == sorted(timeline["t"]) == [1, 2, 3, 4]
