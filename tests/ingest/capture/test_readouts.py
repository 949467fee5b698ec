"""Readouts, the attention on fields, the last block's output, vectors and the lens, against stock passes."""

import shutil
from unittest import mock

import numpy as np
import pytest
import torch

import lakes
import tiny
from attnlake import api
from attnlake.store import AttnlakeError, Lake
from tiers import slow_except

RECORDS = [
    {"who": "Ann", "what": " a long cat ", "reply": "yes, so", "layer": "top"},
    {"who": "the é", "what": "it", "reply": "no", "layer": "low"},
    {"who": "B", "what": "c", "reply": "the end", "layer": "top"},
]
OPTIONS = {"label": "m", "prompts": RECORDS, "template": "{who} saw{what}, {who}:", "response": "reply"}
EVERYTHING = {"heads": "stats", "lens": True, "vectors": True}
VIEWS = "head_readouts", "field_spans", "field_attention", "lens", "vectors"


def stock_pass(model, ids):
    """Each layer's weights and entering states, the last block's output, and a function for the lens."""
    body, left = (
        model.base_model.get_decoder() if hasattr(model.base_model, "decoder") else model.base_model,
        [],
    )
    last = (body.h if hasattr(body, "h") else body.layers)[-1]
    with (
        torch.no_grad(),
        last.register_forward_hook(
            lambda _, __, out: left.append(out[0] if isinstance(out, tuple | list) else out)
        ),
    ):
        output = model(
            torch.tensor([ids]), output_attentions=True, output_hidden_states=True, use_cache=False
        )
    kinds = getattr(model.config, "layer_types", None) or ["attention"] * len(output.attentions)
    numbers = [number for number, kind in enumerate(kinds, 1) if "attention" in kind]
    states = {number: output.hidden_states[number - 1][0] for number in numbers} | {
        len(kinds) + 1: left[0][0]
    }
    norm = next(
        getattr(body, name)
        for name in ("norm", "ln_f", "final_layer_norm", "embedding_norm")
        if hasattr(body, name)
    )

    @torch.no_grad()
    def lens(state):
        logits, cap = (
            model.get_output_embeddings()(norm(state)),
            getattr(model.config, "final_logit_softcapping", None),
        )
        return (cap * (logits / cap).tanh() if cap else logits).log_softmax(-1).numpy()

    return (
        {number: each[0].double().numpy() for number, each in zip(numbers, output.attentions, strict=True)},
        states,
        lens,
    )


def assert_as_stock(lake, model, family, realization):
    def rows(view):
        return api.sql(
            lake, f"from {view} where family = '{family}' and realization = {realization} order by all"
        )

    nodes = rows("nodes")
    ids, response = [0, *nodes["tokens"].list.first()], nodes.filter(part="response")["node"].to_list()
    weights, states, lens = stock_pass(model, ids)
    readouts = rows("head_readouts")
    assert readouts.height == 4 * len(weights)
    for row in readouts.iter_rows(named=True):
        own = weights[row["layer"]][row["head"] - 1]
        sinks = own.sum(0) / np.arange(len(own), 0, -1)
        np.testing.assert_allclose(row["sink_scores"], np.sort(sinks)[::-1][:10], atol=1e-5)
        np.testing.assert_allclose(row["lap_eigvals"], np.sort(sinks - own.diagonal())[::-1][:10], atol=1e-5)
        assert row["log_self"] == pytest.approx(np.log(own.diagonal()).mean(), abs=2e-4)
        pairs = [(own[i, : response[0]].mean(), own[i, response[0] : i + 1].mean()) for i in response]
        assert row["lookback_ratio"] == (
            pytest.approx(np.mean([c / (c + g) for c, g in pairs]), abs=1e-5) if pairs else None
        )
    spans = rows("field_spans")
    for row in rows("field_attention").iter_rows(named=True):
        keys = [
            node
            for first, last in spans.filter(field=row["field"])["first_node", "last_node"].rows()
            for node in range(first, last + 1)
        ]
        on_field = weights[row["layer"]][row["head"] - 1][:, keys].sum(1)
        of_response = (on_field[response].mean(), on_field[response[0] - 1]) if response else (None, None)
        assert (row["from_last"], row["from_response"], row["from_before"]) == pytest.approx(
            (on_field[-1], *of_response), abs=1e-5
        )
    pooled = response or list(range(1, len(ids)))
    vectors = rows("vectors")
    assert vectors.height == len(states) * (3 if response else 2)
    for layer, pool, vector in vectors["layer", "pool", "vector"].rows():
        chosen = {"last": pooled[-1:], "mean": pooled, "before": [pooled[0] - 1]}[pool]
        np.testing.assert_allclose(vector, states[layer][chosen].mean(0), atol=2e-4)
    assert rows("lens")["layer"].to_list() == list(states)
    for row in rows("lens").iter_rows(named=True):
        logs = lens(states[row["layer"]][response[0] - 1 if response else -1])
        own = logs[ids[response[0]]] if response else None
        assert (row["top_token_id"], row["logprob"]) == (logs.argmax(), pytest.approx(own, abs=1e-3))
        assert row["rank"] == (1 + (logs > own).sum() if response else None)
    final = max(states)
    np.testing.assert_allclose(
        Lake(lake).hidden("m", family, realization, layer=final), states[final][1:], atol=2e-4
    )


@pytest.fixture(scope="module")
def whole(tmp_path_factory, model):
    lake = tmp_path_factory.mktemp("whole")
    api.ingest(lake, model=model, **OPTIONS, **EVERYTHING)
    return lake


def test_a_batch_gives_what_stock_passes_do(whole):
    assert api.sql(whole, "from field_attention").height == 3 * 2 * 4 * 2
    assert_as_stock(whole, tiny.model(), "prompts", 1)


@pytest.mark.parametrize("kind", slow_except(tiny.ARCHITECTURES))
def test_every_architecture_gives_what_stock_passes_do_in_blocks_of_rows(tmp_path, kind):
    model = tiny.model(kind)
    with mock.patch("attnlake.ingest.capture.readouts.block_rows", return_value=7):
        api.ingest(tmp_path, model=model, tokenizer=tiny.tokenizer(), bos="always", **OPTIONS, **EVERYTHING)
    for realization in (0, 2):
        assert_as_stock(tmp_path, model, "prompts", realization)


@pytest.mark.slow
def test_a_key_that_shares_a_longer_capture_is_read_for_itself(tmp_path, whole):
    lake = shutil.copytree(whole, tmp_path / "lake")
    api.ingest(lake, name="bare", **OPTIONS | {"response": None}, **EVERYTHING)
    api.ingest(lake, name="cut", **OPTIONS | {"prompts": [RECORDS[0] | {"reply": "yes"}]}, **EVERYTHING)
    api.ingest(lake, name="short", label="m", prompts=["An"], **EVERYTHING)
    assert len(Lake(lake).catalog().captures) == 3
    for family in ("bare", "cut", "short"):
        assert_as_stock(lake, tiny.model(), family, 0)
    query = "select family, response_n from input_sizes where realization = 0"
    assert dict(api.sql(lake, query).rows()) == {"prompts": 8, "cut": 4, "bare": None, "short": None}


@pytest.mark.slow
def test_a_weight_on_itself_that_underflows_still_has_its_logarithm(tmp_path):
    api.ingest(
        tmp_path,
        model=tiny.sinking("gpt2"),
        tokenizer=tiny.tokenizer(),
        bos="always",
        heads="stats",
        **OPTIONS,
    )
    assert (
        api.sql(tmp_path, "select max(log_self) from head_readouts where layer = 1 and head = 1").item()
        < -200
    )


@pytest.mark.parametrize("chat", slow_except([False, True], True))
def test_a_fields_nodes_hold_its_text(tmp_path, chat):
    more = {"system": "Be {who}."} if chat else {}
    options = OPTIONS | {"template": "{what}|{who} the {who}"}
    api.ingest(tmp_path, model=tiny.model(), tokenizer=tiny.chat_tokenizer(), **options, **more)
    query = """select field, string_agg(text, '' order by node) from field_spans natural join nodes
        where node between first_node and last_node and realization = 1
        group by field, first_node order by first_node"""
    in_system = [("who", " the éé")] if chat else []
    assert api.sql(tmp_path, query).rows() == [
        *in_system,
        ("what", "it"),
        ("who", "the éé"),
        ("who", " the éé"),
    ]


@pytest.mark.slow
def test_later_ingests_add_each_table_and_another_model_finds_the_fields_without_the_file(
    tmp_path, model, whole
):
    api.ingest(tmp_path / "lake", model=model, score=False, **OPTIONS)
    with pytest.raises(AttnlakeError, match="kept by an ingest with --score"):
        Lake(tmp_path / "lake").hidden("m", "prompts", 0, layer=3)
    for more in ({"vectors": True, "score": False}, {"lens": True}, {"heads": "stats", "vectors": True}):
        api.ingest(tmp_path / "lake", label="m", family="prompts", **more)
    assert api.ingest(tmp_path / "lake", label="m", family="prompts", **EVERYTHING).captures == 0
    assert_as_stock(tmp_path / "lake", tiny.model(), "prompts", 0)
    api.merge(tmp_path / "inputs", whole, inputs_only=True)
    api.ingest(tmp_path / "inputs", model=model, label="m", family="prompts")
    assert api.sql(tmp_path / "inputs", "from field_spans order by all").equals(
        api.sql(whole, "from field_spans order by all")
    )


@pytest.mark.slow
def test_the_last_blocks_output_outlasts_compaction_and_its_damage_is_found(tmp_path, whole):
    api.merge(tmp_path / "lake", whole, realization="0,2")
    api.merge(tmp_path / "lake", whole)
    api.compact(tmp_path / "lake", now=True)
    for realization in range(3):
        ours, theirs = (
            Lake(each).hidden("m", "prompts", realization, layer=3) for each in (tmp_path / "lake", whole)
        )
        assert (ours == theirs).all()
    for view in VIEWS:
        assert api.sql(tmp_path / "lake", f"from {view} order by all").equals(
            api.sql(whole, f"from {view} order by all")
        )
    lakes.flip(min((tmp_path / "lake").rglob("final_hidden/c*")))
    assert "final_hidden" in api.verify(tmp_path / "lake").problems[0]


@pytest.mark.slow
def test_number_sequences_have_a_lens_and_vectors_at_each_length_in_the_chosen_layers(tmp_path, model):
    options = {"family": "period-4", "realizations": 1, "lengths": "5,12", "layers": 1, "precision": "half"}
    api.ingest(tmp_path, model=model, label="m", score=True, forecast=3, **options, **EVERYTHING)
    for n in (5, 12):
        ids = [
            0,
            *api.sql(
                tmp_path, f"select unnest(tokens) from (from nodes where n = {n} order by node)"
            ).to_series(),
        ]
        _, states, lens = stock_pass(tiny.model(), ids)
        found = api.sql(tmp_path, f"select layer, top_token_id from lens where n = {n} order by layer").rows()
        assert found == [(layer, lens(states[layer][-1]).argmax()) for layer in (1, 3)]
        [vector] = api.vectors(tmp_path, layer=3, pool="last", lengths=n)["vector"].to_numpy()
        np.testing.assert_allclose(vector, states[3][-1], rtol=2e-3, atol=1e-3)


def test_vectors_come_from_the_tensors_or_from_the_view_which_outlasts_them(tmp_path, model, whole):
    api.ingest(tmp_path / "bare", model=model, tag="try=2", **OPTIONS)
    pruned = shutil.copytree(whole, tmp_path / "pruned")
    api.prune(pruned)
    ours, theirs = (api.vectors(lake, layer="2,3", pool="before") for lake in (tmp_path / "bare", pruned))
    np.testing.assert_allclose(ours["vector"].to_numpy(), theirs["vector"].to_numpy(), atol=1e-5)
    assert ours["vector"].to_numpy().shape == (6, 32)
    assert ours.filter(realization=1).select("layer", "records.layer", "try").rows() == [
        (2, "low", 2),
        (3, "low", 2),
    ]
    api.prune(tmp_path / "bare")
    for lake, options, message in (
        (tmp_path / "bare", {}, "--restore"),
        (whole, {"layer": 4}, "1, 2, 3"),
        (whole, {"pool": "max"}, "no pool"),
    ):
        with pytest.raises(AttnlakeError, match=message):
            api.vectors(lake, **options)
