"""A user's function that returns text, lists and several rows."""

import re

import numpy as np
import polars as pl
import pytest
import torch

from attnlake import api
from attnlake.compute.user_rows import ColumnTypes, rows_of
from attnlake.store import AttnlakeError, Lake, NameTakenError
from attnlake.store.definitions.tables import user_table
from pages import HOSTILE


def frames(*results):
    types, table = ColumnTypes([]), user_table("mine")
    rows = ([{"n": 1, "layer": 1, **row} for row in rows_of(result, {"n"})] for result in results)
    return [types.frame(table, each).drop("n", "layer") for each in rows]


@pytest.mark.parametrize(
    ("result", "rows"),
    [
        (np.array([1, np.nan]), [{"value": [1, None]}]),
        (torch.ones(2), [{"value": [1, 1]}]),
        (pl.Series(["a", None]), [{"value": ["a", None]}]),
        ({"a": np.str_("x"), "b": (np.float32(2), True), "c": []}, [{"a": "x", "b": [2, 1], "c": []}]),
        ([{"a": 1}, {"b": "x"}], [{"item": 1, "a": 1, "b": None}, {"item": 2, "a": None, "b": "x"}]),
        ([], []),
    ],
)
def test_a_result_becomes_rows(result, rows):
    assert frames(result)[0].to_dicts() == rows


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([np.eye(2)], "a list that holds list"),
        ([[{"a": 1}, 2]], "a list that holds dict"),
        ([[{"Item": 1}]], "taken"),
        ([[1, "a"]], "different kinds"),
        ([[{"a": 1}, {"a": "1"}]], "different kinds"),
        ([1, None, "1"], "different kinds"),
        ([{"a": []}, {"a": 1}], "different kinds"),
        ([{"a": 1}, {"A": 1}], "two ways"),
    ],
)
def test_a_result_that_fits_no_column_is_refused(results, message):
    with pytest.raises(AttnlakeError, match=message):
        frames(*results)


def strongest(attention, hidden):
    """Give three rows at n = 24, and none at n = 10."""
    return [{"node": node + 1, "weight": attention[-1, node]} for node in range(20, len(attention) - 1)]


@pytest.mark.slow
def test_a_list_of_dicts_gives_numbered_rows_and_an_empty_one_is_not_made_again(lake):
    assert api.map_layers(lake, "mine", strongest, lengths=10).graphs == 10
    assert [api.map_layers(lake, "mine", strongest).graphs for _ in range(2)] == [10, 0]
    rows = api.sql(
        lake, "from mine where family = 'period-2' and realization = 0 and layer = 2 order by item"
    )
    weights = Lake(lake).attention("tiny", "period-2", 0, 24, 2)[-1]
    assert rows.select("item", "node", "weight").rows() == [(k, 20 + k, weights[19 + k]) for k in (1, 2, 3)]


@pytest.mark.slow
def test_a_table_in_which_some_captures_have_no_rows_can_be_vouched_for(lake):
    api.map_layers(lake, "mine", strongest, lengths=10, realization=0)
    api.map_layers(lake, "mine", strongest, lengths=24, realization=1)
    with pytest.raises(NameTakenError) as refusal:
        api.map_layers(lake, "mine", lambda attention, hidden: [])
    [bound] = re.findall(r"version='(.*)'", str(refusal.value))
    assert api.map_layers(lake, "mine", lambda attention, hidden: [], version=bound).graphs > 0


@pytest.mark.slow
def test_columns_that_begin_empty_take_their_types_from_later_rows(lake, tmp_path):
    def function(attention, hidden):
        is_long = len(attention) > 10
        return {"word": HOSTILE[0] if is_long else None, "words": HOSTILE[:2] * is_long, "never": None}

    api.map_layers(lake, "mine", function, lengths=10)
    assert api.sql(lake, "select distinct word, words, never from mine").rows() == [(None, [], None)]
    api.map_layers(lake, "mine", function)
    query = "select distinct n, word, words, never + 1 from mine order by n"
    expected = [(10, None, [], None), (24, HOSTILE[0], list(HOSTILE[:2]), None)]
    assert api.sql(lake, query).rows() == expected
    api.merge(tmp_path / "other", lake)
    assert api.sql(tmp_path / "other", query).rows() == expected
    api.prune(lake, family="period-2", remove=True)
    api.compact(lake, now=True)
    assert api.sql(lake, query).rows() == expected


@pytest.mark.slow
def test_a_later_job_cannot_change_a_columns_kind(lake):
    def function(attention, hidden):
        return 1 if len(attention) == 10 else "1"

    api.map_layers(lake, "mine", function, lengths=10)
    with pytest.raises(AttnlakeError, match="different kinds"):
        api.map_layers(lake, "mine", function)
    assert api.sql(lake, "select distinct value from mine").rows() == [(1,)]
    api.map_layers(lake, "mine", lambda attention, hidden: "1", replace=True)
    assert api.sql(lake, "select distinct value from mine").rows() == [("1",)]


@pytest.mark.slow
def test_compare_takes_single_numbers_and_leaves_out_text_lists_and_several_rows(tmp_path, model):
    api.ingest(tmp_path, model=model, family="logistic-3.9,lorenz", realizations=8, lengths=24)
    api.compute(tmp_path)
    api.map_layers(tmp_path, "several", strongest)
    api.map_layers(tmp_path, "listed", lambda attention, hidden: attention[-1])
    api.map_layers(tmp_path, "nothing", lambda attention, hidden: [])
    api.map_layers(tmp_path, "unknown", lambda attention, hidden: {"words": [], "word": None})
    api.map_layers(
        tmp_path,
        "mixed",
        lambda attention, hidden, fields: {"item": attention.trace(), "head": "1", "row": attention[-1]},
    )
    features = api.compare(tmp_path, "family").rows["feature"]
    assert {feature for feature in features if "." in feature} == {"mixed.item"}
