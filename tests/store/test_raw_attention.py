"""Reading the model's own attention weights, and leaving out n."""

import numpy as np
import pytest
import torch

import tiny
from attnlake import api
from attnlake.store import AttnlakeError, Lake
from tiers import slow_after

N = 11
KEY = ("m", "lorenz", 0, N)


def ingested(folder, model, style="digit", **options):
    """Return a lake with one prompt at two lengths, and the tokens of the nodes of the shorter."""
    tokenizer = tiny.tokenizer(style)
    settings = {"heads": "full", "precision": "single", "bos": "always", "lengths": [N, 16]} | options
    api.ingest(
        folder, model=model, tokenizer=tokenizer, label="m", family="lorenz", realizations=1, **settings
    )
    states = api.sql(folder, "select state from states where t <= 8 order by t")["state"]
    return Lake(folder), tiny.token_groups(tokenizer, states, N)


def assert_equals_eager(lake, expected, atol=2e-6):
    for layer, found in expected.items():
        for head, weights in enumerate(found["raw"], 1):
            np.testing.assert_allclose(
                lake.attention(*KEY, layer, head, raw=True), weights, atol=atol, rtol=0
            )
        mean = lake.attention(*KEY, layer, raw=True)
        np.testing.assert_allclose(mean, found["raw"].mean(axis=0), atol=atol, rtol=0)
        assert mean.dtype == np.float32


@pytest.mark.parametrize("kind", slow_after(1, ["llama", "gpt2", "gemma2", "gpt_oss", "lfm2", "bloom"]))
def test_raw_weights_are_those_of_stock_eager_attention(tmp_path, kind):
    model = tiny.model(kind)
    lake, groups = ingested(tmp_path, model)
    expected = tiny.slow_layers(model, groups)
    assert_equals_eager(lake, expected)
    layer = max(expected)
    assert np.abs(lake.attention(*KEY, layer, 1) - expected[layer]["raw"][0]).max() > 0.01
    np.testing.assert_array_equal(
        lake.attention(*KEY, head=f"L{layer - 1}H2"), lake.attention(*KEY, layer, 3)
    )
    with pytest.raises(AttnlakeError, match="only a name"):
        lake.attention(*KEY, layer, f"L{layer}H2")
    with pytest.raises(AttnlakeError, match="no head 0"):
        lake.attention(*KEY, layer, 0, raw=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "style", "options"),
    [
        ("gpt_oss", "digit", {"bos": "none"}),  # A learned sink takes weight even without a lead.
        ("llama", "three", {"pool": "mean"}),  # Each number is one token.
        ("llama", "digit", {"pool": "mean", "bos": "none"}),  # No row was rescaled.
    ],
)
def test_raw_weights_are_given_wherever_the_stored_arrays_settle_them(tmp_path, kind, style, options):
    model = tiny.model(kind)
    lake, groups = ingested(tmp_path, model, style, **options)
    lead = () if "bos" in options else (0,)
    assert_equals_eager(lake, tiny.slow_layers(model, groups, lead, options.get("pool", "last")))


@pytest.mark.slow
def test_raw_weights_at_half_precision_have_three_digits(tmp_path):
    model = tiny.model()
    lake, groups = ingested(tmp_path, model, precision="half")
    assert_equals_eager(lake, tiny.slow_layers(model, groups), atol=2**-11)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:invalid value")  # The reference divides 0 by 0 as it rescales.
@pytest.mark.parametrize("kind", ["gpt2", "gpt_neo"])
def test_a_head_that_attends_only_to_the_lead_has_raw_weights_of_zero(tmp_path, kind):
    model = tiny.sinking(kind)
    lake, groups = ingested(tmp_path, model)
    assert api.sql(lake, "select underflowed_rows > 0 from captures").item() == (kind == "gpt_neo")
    assert_equals_eager(lake, {1: tiny.slow_layers(model, groups)[1]})
    assert not lake.attention(*KEY, 1, 1, raw=True).any()


@pytest.mark.slow
def test_rows_whose_weights_underflowed_in_16_bits_are_refused(tmp_path):
    model = tiny.sinking("gpt_neo")
    with torch.no_grad():  # Weaker, so that the nodes keep a weight just below float16's normal range.
        model.transformer.h[0].attn.attention.k_proj.weight[:8, 0] = 0.012
    lake, _ = ingested(tmp_path, model.half())
    for head in (1, None):
        with pytest.raises(AttnlakeError, match="--dtype float32"):
            lake.attention(*KEY, 1, head, raw=True)
    assert lake.attention(*KEY, 1, 2, raw=True).any()


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "bos"), [("llama", "always"), ("gpt_oss", "none")])
def test_a_mean_of_rescaled_tokens_is_refused(tmp_path, kind, bos):
    lake, _ = ingested(tmp_path, tiny.model(kind), pool="mean", bos=bos)
    for head in (1, None):
        with pytest.raises(AttnlakeError, match="--pool last"):
            lake.attention(*KEY, 1, head, raw=True)


def test_the_raw_mean_over_heads_needs_every_head(clean):
    with pytest.raises(AttnlakeError, match="--heads full"):
        Lake(clean).attention("tiny", "period-2", 0, 10, 1, raw=True)


def test_n_can_be_left_out_only_where_a_realization_has_one(lake):
    opened, run = Lake(lake), ("tiny", "period-2", 0)
    with pytest.raises(AttnlakeError, match="Choose n from: 10, 24"):
        opened.hidden(*run, layer=1)
    with pytest.raises(AttnlakeError, match=r"no such realization\. Choose from: 0, 1, 2"):
        opened.attention("tiny", "period-2", 7, layer=1)
    with pytest.raises(TypeError, match="layer=12"):
        opened.attention(*run, 10)
    api.prune(lake, family="period-2", realization=0, lengths=24, remove=True)
    np.testing.assert_array_equal(opened.attention(*run, layer=2), opened.attention(*run, 10, 2))
    np.testing.assert_array_equal(opened.hidden(*run, layer=2), opened.hidden(*run, 10, 2))
