"""Scores and batches, against stock passes over one prompt at a time."""

import numpy as np
import pytest
import torch

import lakes
import tiny
from attnlake import api
from attnlake.ingest.capture import scores
from attnlake.store import AttnlakeError, Lake
from tiers import slow_after, slow_except

PROMPTS = [
    "A short one is given first.",
    "Another, of a middling length.",
    "A third goes past every sliding window.",
    "And a fourth is nearly twice as long as our first.",
]
"""Alike enough in length to share a group, and so a batch."""


def ingest(lake, model, **options):
    return api.ingest(lake, model=model, tokenizer=tiny.tokenizer(), label="m", **{"bos": "always"} | options)


def watch(module):
    """The shapes of what the module gives. It is no forward hook, which would count as the user's."""
    shapes, forward = [], module.forward

    def watched(*arguments):
        shapes.append((result := forward(*arguments)).shape)
        return result

    module.forward = watched
    return shapes


def assert_as_if_alone(lake, model):
    for realization, text in enumerate(PROMPTS):
        ids = tiny.tokenizer()(text)["input_ids"]
        query = f"select logprob from node_scores where realization = {realization} order by node"
        np.testing.assert_allclose(
            api.sql(lake, query).to_series(), tiny.slow_scores(model, [0, *ids]), atol=1e-4
        )
        for layer, slow in tiny.slow_layers(model, [[id_] for id_ in ids]).items():
            key = ("m", "prompts", realization, len(ids), layer)
            np.testing.assert_allclose(Lake(lake).attention(*key), slow["attention"], atol=1e-5)
            np.testing.assert_allclose(Lake(lake).hidden(*key), slow["hidden"], atol=1e-4)
            where = f"realization = {realization} and layer = {layer}"
            query = f"select gini, sink_mass from layer_baselines where {where}"
            assert api.sql(lake, query).row(0) == pytest.approx((slow["gini"], slow["sink_mass"]), abs=1e-5)


@pytest.mark.parametrize("kind", slow_except(tiny.ARCHITECTURES, "llama"))
def test_prompts_go_in_one_batch_and_each_gets_the_numbers_of_a_stock_pass_alone(tmp_path, kind):
    model = tiny.model(kind, **{"final_logit_softcapping": 1.0} if kind == "gemma2" else {})
    shapes = watch(model.get_input_embeddings())
    ingest(tmp_path, model, prompts=PROMPTS)
    assert [shape[0] for shape in shapes if shape[1] > 24] == [1, 4]  # The lead's trial, and then one batch.
    api.compute(tmp_path)
    assert_as_if_alone(tmp_path, model)


def across_the_batch(states):
    return states + states.mean(0) - states[0]


@pytest.mark.parametrize(
    "leak", slow_after(1, [across_the_batch, lambda states: states / states.abs().max()])
)
def test_a_model_whose_batch_or_padding_leaks_is_not_batched(tmp_path, leak):
    model = tiny.model()
    model.model.layers[0].mlp.forward = leak
    ingest(tmp_path, model, prompts=PROMPTS)
    api.compute(tmp_path)
    assert_as_if_alone(tmp_path, model)


@pytest.mark.slow
def test_a_hook_that_acts_only_on_long_prompts_still_sees_each_alone(tmp_path):
    def steer(module, inputs, output):
        output[0, 25:] += 1

    model = tiny.model()
    model.model.layers[0].mlp.register_forward_hook(steer)
    ingest(tmp_path, model, prompts=PROMPTS)
    api.compute(tmp_path)
    assert_as_if_alone(tmp_path, model)


@pytest.mark.slow
def test_no_prompt_is_padded_past_the_length_at_which_positions_are_rescaled(tmp_path):
    rope = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0}
    model = tiny.model(max_position_embeddings=40, rope_parameters=rope)
    ingest(tmp_path, model, prompts=PROMPTS)
    api.compute(tmp_path)
    assert_as_if_alone(tmp_path, model)


@pytest.mark.parametrize("bos", ["always", "none"])
def test_a_numbers_score_sums_its_tokens_and_comes_from_the_captures_own_pass(tmp_path, bos, monkeypatch):
    monkeypatch.setattr(scores, "LOGITS_AT_ONCE", 30 * tiny.VOCABULARY)
    model, lead = tiny.model(), [0] * (bos == "always")
    passes, logits = watch(model.get_input_embeddings()), watch(model.lm_head)
    ingest(tmp_path, model, family="lorenz", realizations=1, lengths="9,60", score=True, bos=bos)
    assert ([shape[1] for shape in passes if shape[1] > 24], max(shape[1] for shape in logits)) == (
        [128 + len(lead), 120 + len(lead)],  # The first is the lead's trial.
        30,
    )
    groups = api.sql(tmp_path, "select tokens from nodes where n = 60 order by node").to_series().to_list()
    logs = [np.nan, *tiny.slow_scores(model, [*lead, *np.concatenate(groups)])][len(lead) :]
    expected = np.array([piece.sum() for piece in np.split(logs, np.cumsum([*map(len, groups)])[:-1])])
    for n in (9, 60):
        found = api.sql(tmp_path, f"select logprob from node_scores where n = {n} order by node").to_series()
        np.testing.assert_allclose(found, expected[:n], atol=1e-4)
        assert found.null_count() == 1 - len(lead)
        totals = api.sql(
            tmp_path, f"select logprob, mean_logprob, response_logprob from scores where n = {n}"
        )
        assert totals.row(0) == (
            pytest.approx(np.nansum(expected[:n])),
            pytest.approx(np.nanmean(expected[:n])),
            None,
        )


@pytest.mark.slow
def test_scores_are_added_to_stored_keys_and_to_pruned_keys_which_stay_pruned(lake, model, tmp_path):
    api.prune(lake, family="period-2")
    assert [api.ingest(lake, model=model, score=True, **lakes.SMALL).captures for _ in range(2)] == [5, 0]
    assert api.sql(lake, "select distinct family from keys where has_tensors").item() == "logistic-3.9"
    assert Lake(lake).hidden("tiny", "logistic-3.9", 0, 24, layer=3).shape == (24, 32)
    api.ingest(tmp_path / "fresh", model=model, score=True, **lakes.SMALL)
    ours, theirs = (
        api.sql(each, "select logprob from scores order by all") for each in (lake, tmp_path / "fresh")
    )
    assert ours.height == 12
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_a_model_without_a_head_takes_prompts_unscored_and_refuses_to_score(tmp_path, caplog):
    assert ingest(tmp_path, tiny.model().model, prompts=PROMPTS).new_keys == 4
    assert "no language-model head" in caplog.text
    with pytest.raises(AttnlakeError, match="AutoModelForCausalLM"):
        ingest(tmp_path, tiny.model().model, prompts=PROMPTS, score=True)


def test_a_head_that_mixes_positions_is_refused(tmp_path):
    model = tiny.model()
    forward = model.forward

    def mixing(input_ids, **options):
        output = forward(input_ids, **options)
        output.logits += torch.nn.functional.one_hot(input_ids, tiny.VOCABULARY) * 9
        return output

    model.forward = mixing
    with pytest.raises(AttnlakeError, match=r"cannot be scored.*--no-score"):
        ingest(tmp_path, model, prompts=PROMPTS)
    assert ingest(tmp_path, model, prompts=PROMPTS, score=False).new_keys == 4
