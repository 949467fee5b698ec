"""The value graph, against the whole array of tokens × tokens × features."""

from unittest import mock

import numpy as np
import pytest
import torch

import tiny
from attnlake import api
from attnlake.store import AttnlakeError, Key, Lake
from attnlake.store.definitions.arrays import VALUE_ATTENTION
from tiers import slow_except

ONE = {"label": "m", "family": "logistic-3.9", "realizations": 1, "lengths": "9,20", "bos": "always"}


def slow_value_graphs(model, groups, pool):
    """From the stock weights, and the outputs of the layers that make the values."""
    ids, is_gpt2 = [0, *(token for group in groups for token in group)], model.config.model_type == "gpt2"
    attentions = (
        [block.attn for block in model.transformer.h]
        if is_gpt2
        else [block.self_attn for block in model.get_decoder().layers]
    )
    with torch.no_grad():
        values, makers = [], [each.c_attn if is_gpt2 else each.v_proj for each in attentions]
        hooks = [maker.register_forward_hook(lambda _, __, out: values.append(out[0])) for maker in makers]
        weights = model(torch.tensor([ids]), output_attentions=True).attentions
    for hook in hooks:
        hook.remove()
    member = np.repeat(np.eye(len(groups)), [len(group) for group in groups], axis=1)
    last = member * (member.cumsum(axis=1) == member.sum(axis=1, keepdims=True))
    rows = last if pool == "last" else member / member.sum(axis=1, keepdims=True)
    for attention, heads, value in zip(attentions, weights, values, strict=True):
        value = value[:, -32:].unflatten(1, (-1, 8)).double()
        output = (
            attention.c_proj.weight
            if is_gpt2
            else (getattr(attention, "o_proj", None) or attention.out_proj).weight.T
        )
        carried = torch.einsum(
            "jhf,hfw->hjw",
            value.repeat_interleave(4 // value.shape[1], 1),
            output.detach().double().view(4, 8, 32),
        )
        lengths = torch.einsum("hij,hjw->ijw", heads[0].double(), carried).norm(dim=-1).numpy()[1:, 1:]
        yield rows @ (lengths / lengths.sum(1, keepdims=True)) @ member.T


def with_biases(model):
    with torch.no_grad():
        for name, values in model.named_parameters():
            if name.endswith("bias"):
                values.normal_(std=0.3)
    return model


@pytest.mark.parametrize(
    ("kind", "pool"),
    slow_except(
        [
            ("gpt2", "last"),
            ("llama", "mean"),
            ("qwen2", "last"),
            ("gemma2", "last"),
            ("gpt_oss", "mean"),
            ("opt", "last"),
        ],
        ("gpt2", "last"),
    ),
)
def test_the_value_graph_is_the_length_of_what_each_token_adds(tmp_path, kind, pool):
    model, tokenizer = with_biases(tiny.model(kind)), tiny.tokenizer()
    with (
        mock.patch("attnlake.ingest.capture.value_graph.block_rows", return_value=6),
        mock.patch("attnlake.ingest.capture.value_graph._VALUES_AT_ONCE", 1000),
    ):
        api.ingest(tmp_path, model=model, tokenizer=tokenizer, graph="value", pool=pool, **ONE)
    api.compute(tmp_path)
    lake, states = (
        Lake(tmp_path),
        api.sql(tmp_path, "select state from states order by t limit 10").to_series(),
    )
    capture = lake.capture(Key("m", "logistic-3.9", 0, 20))
    for layer, expected in enumerate(
        slow_value_graphs(model, tiny.token_groups(tokenizer, states, 20), pool), 1
    ):
        stored = (
            lake.tensors(capture).layer(capture, layer, frozenset([VALUE_ATTENTION])).arrays[VALUE_ATTENTION]
        )
        np.testing.assert_allclose(stored, expected, atol=2e-5)
        slow = tiny.slow_diagnostics(expected[:9, :9], lake.hidden("m", "logistic-3.9", 0, 9, layer))
        query = f"select {', '.join(slow)} from variant_diagnostics where n = 9 and layer = {layer}"
        assert api.sql(tmp_path, query).row(0, named=True) == pytest.approx(slow, rel=1e-3)


@pytest.mark.slow
def test_a_batch_gives_each_prompts_own_graph_and_run_adds_it_to_stored_keys(tmp_path, model):
    prompts, query = (
        ["the cat sat on a mat", "a cat sat, so"],
        "select hfer from variant_diagnostics order by n, layer",
    )
    api.ingest(tmp_path / "both", model=model, prompts=prompts)
    with pytest.raises(AttnlakeError, match="ingest with --graph value"):
        api.compute(tmp_path / "both", graph="value")
    api.run(tmp_path / "both", model=model, prompts=prompts, graph="value")
    for prompt in prompts:
        api.ingest(tmp_path / "each", model=model, prompt=prompt, graph="value")
    api.compute(tmp_path / "each")
    ours, theirs = (api.sql(tmp_path / name, query).to_series() for name in ("both", "each"))
    assert len(ours) == 4
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def gated():
    model = tiny.model()
    for block in model.model.layers:
        block.self_attn.o_proj.forward = lambda x, stock=block.self_attn.o_proj.forward: stock(
            x * x.sigmoid()
        )
    return model


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "reason"),
    [(lambda: tiny.model("bloom"), r"\(bloom\).*general path"), (gated, r"\(llama\).*gates")],
)
def test_an_architecture_without_a_value_graph_is_refused_by_name(tmp_path, make, reason):
    with pytest.raises(AttnlakeError, match=reason):
        api.ingest(tmp_path, model=make(), tokenizer=tiny.tokenizer(), graph="value", **ONE)
