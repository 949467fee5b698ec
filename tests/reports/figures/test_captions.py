"""Each figure's query does what its caption says."""

import json

import polars as pl
import pytest

from attnlake import api


def drawn(lake, name):
    [data] = api.chart(lake, name).to_dict()["datasets"].values()
    return pl.DataFrame(json.loads(data))


@pytest.fixture(scope="module")
def prompts(tmp_path_factory, model):
    """A lake of two families that share the lengths 3 and 4, unequally. One prompt repeats no token."""
    lake = tmp_path_factory.mktemp("captions")
    for name, texts in (
        ("short", ["11", "121", "123", "343", "1212"]),
        ("long", ["565", "5656", "7878", "565656"]),
    ):
        api.ingest(lake, model=model, label="m", prompts=texts, name=name, heads="stats")
    api.compute(lake)
    return lake


def test_families_of_prompts_are_subtracted_at_the_same_lengths(prompts):
    rows = drawn(prompts, "head-difference").filter(measure="entropy")
    for family, layers, heads, means in rows.select("family", "layer", "head", "mean").rows():
        query = f"""select avg(entropy) from head_stats
            where (family, layer, head) = ('{family}', {layers[0]}, {heads[0]}) and n in (3, 4) group by n"""
        assert means[0] == pytest.approx(api.sql(prompts, query).to_series().mean())
    assert rows["length"].to_list() == ["shared lengths, pair 1"] * 2


def test_a_map_of_heads_says_how_many_prompts_it_averages(prompts):
    counted = dict(drawn(prompts, "head-map").filter(family="short").select("measure", "counted").rows())
    assert (counted["induction"], counted["entropy"]) == ("4 of 5 realizations", "5 of 5 realizations")


def test_the_inputs_are_drawn_only_as_far_as_the_model_read(clean):
    assert drawn(clean, "inputs")["t"].list.max().to_list() == [12, 12]


def test_the_inspect_page_gives_the_attention_above_which_it_draws_an_edge(clean):
    page = api.inspect(clean, family="period-2", n=10).html
    assert '"threshold":0.25' in page  # Of an edge's weight, which is half the attention.
    assert "where the attention is above 5/n" in page
