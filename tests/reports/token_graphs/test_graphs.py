"""Single token graphs and sheets, as `attnlake graph` draws them."""

import json

import networkx as nx
import numpy as np
import polars as pl
import pytest

from attnlake import api
from attnlake.compute.spectral import pictures
from attnlake.reports.token_graphs import choices, colourings
from attnlake.store import AttnlakeError, Lake

GRAPH = ["graph", "--family", "logistic-3.9", "--n", "24", "--layer", "1"]


def data_of(chart):
    return json.loads(chart.data.to_dict()["values"])


@pytest.mark.parametrize("kappa", [0.5, pytest.param(2.5, marks=pytest.mark.slow)])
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
    ("sheet", "layouts", "panels"),
    [("iterations", 5, 5), pytest.param("jitter", 4, 4, marks=pytest.mark.slow), ("kappa", 1, 3)],
)
def test_a_sheet_varies_one_setting(lake, sheet, layouts, panels):
    drawn = data_of(api.graph(lake, family="logistic-3.9", sheet=sheet))
    assert (len({tuple(panel["x"]) for panel in drawn}), len(drawn)) == (layouts, panels)


@pytest.mark.slow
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


def test_no_two_clusters_share_a_colour():
    nodes = pl.DataFrame({"cluster": range(1, 201), "high_frequency_share": 0.1})
    assert len(set(colourings.scales(nodes).param.value["cluster"]["colours"])) == 200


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


def test_the_command_offers_every_layout_method():
    assert choices.LayoutMethod == pictures.Layout.__annotations__["method"]
