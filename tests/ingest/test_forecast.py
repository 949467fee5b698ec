import copy

import numpy as np
import pytest
import torch

import tiny
from attnlake import api
from attnlake.store import AttnlakeError

DYNAMIC = {
    "max_position_embeddings": 30,
    "rope_parameters": {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0},
}


def slow_probabilities(model, tokenizer, states):
    """The chain rule, with a whole pass for each prefix of each number."""
    context = [
        0,
        *(token for group in tiny.token_groups(tokenizer, states, 2 * len(states)) for token in group),
    ]
    numbers = tiny.token_groups(tokenizer, [0, *range(1000)], 2002)[2::2]
    following = {}
    for prefix in sorted({tuple(n[:depth]) for n in numbers for depth in range(len(n))}, key=len):
        with torch.no_grad():
            following[prefix] = (
                model(torch.tensor([[*context, *prefix]]), use_cache=False)
                .logits[0, -1]
                .double()
                .softmax(-1)
                .numpy()
            )
    return np.array(
        [np.prod([following[tuple(n[:depth])][token] for depth, token in enumerate(n)]) for n in numbers]
    )


@pytest.mark.parametrize(
    ("kind", "style", "settings"),
    [
        *(("llama", style, {}) for style in ("digit", "three", "mixed", "metaspace")),
        *(
            (kind, "mixed", {})
            for kind in ("gpt2", "gpt_neox", "opt", "mistral", "gemma2", "gpt_oss", "bloom", "lfm2")
        ),
        ("llama", "mixed", DYNAMIC),
        ("llama", "three", DYNAMIC),
    ],
)
def test_the_distribution_is_the_chain_rule_over_each_numbers_tokens(tmp_path, kind, style, settings):
    tokenizer = tiny.tokenizer(style)
    options = {"label": "m", "family": "logistic-3.9", "realizations": 1, "lengths": 4, "forecast": "2,4,16"}
    api.ingest(tmp_path, model=tiny.model(kind, **copy.deepcopy(settings)), tokenizer=tokenizer, **options)
    states = api.sql(tmp_path, "select state from states order by t")["state"].to_list()
    found = api.sql(tmp_path, "from extrapolation_distribution order by t, state")
    rows = api.sql(tmp_path, "from extrapolation order by t").to_dicts()
    assert [row["t"] for row in rows] == [2, 4, 16]
    for row in rows:
        slow = slow_probabilities(tiny.model(kind, **copy.deepcopy(settings)), tokenizer, states[: row["t"]])
        np.testing.assert_allclose(found.filter(t=row["t"])["probability"], slow / slow.sum(), rtol=1e-3)
        assert row["target"] == states[row["t"]]
        assert row["numeric_mass"] == pytest.approx(slow.sum(), rel=1e-3)


@pytest.mark.parametrize(("style", "calls", "rows"), [("digit", 1 + 3, 1 + 3 * 111), ("three", 1, 3)])
def test_forecasts_join_an_existing_capture_on_one_cached_context(tmp_path, style, calls, rows):
    model, logits = tiny.model(), []
    options = {
        "model": model,
        "tokenizer": tiny.tokenizer(style),
        "label": "m",
        "family": "period-2",
        "lengths": 40,
    }
    api.ingest(tmp_path, **options | {"realizations": 1})
    model.lm_head.register_forward_hook(lambda _, __, output: logits.append(output.shape[1]))
    done = api.ingest(tmp_path, **options | {"realizations": 1, "forecast": "5,10,30"})
    assert (done.captures, len(logits), sum(logits)) == (0, calls, rows)
    assert api.ingest(tmp_path, **options | {"realizations": 4, "forecast": "5,10,30"}).forecast_passes == 2
    assert api.sql(tmp_path, "from extrapolation").height == 4 * 3


def test_a_forecast_beyond_the_models_positions_is_refused(tmp_path):
    options = {
        "model": tiny.model("gpt2", n_positions=64),
        "tokenizer": tiny.tokenizer(),
        "label": "m",
        "lengths": 4,
    }
    with pytest.raises(AttnlakeError, match=r"largest t that fits .* is 15"):
        api.ingest(tmp_path, family="constant", forecast=16, **options)
    api.ingest(tmp_path, family="constant", forecast=15, **options)
    assert api.sql(tmp_path, "from extrapolation").height == 3
