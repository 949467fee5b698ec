import copy

import numpy as np
import pytest
import torch

import tiny
from attnlake import api
from attnlake.store import AttnlakeError
from tiers import slow_after

DYNAMIC = {
    "max_position_embeddings": 30,
    "rope_parameters": {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0},
}
ODD_CACHES = {
    "recurrent_gemma": tiny.GROUPED | {"num_hidden_layers": 3, "lru_width": 32, "head_dim": 8},
    "falcon_h1": tiny.GROUPED
    | {"mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_d_head": 8, "mamba_d_state": 8, "mamba_chunk_size": 16},
    "moshi": {"ffn_dim": 48, "sliding_window": 20},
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
                model(input_ids=torch.tensor([[*context, *prefix]]), use_cache=False)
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
    slow_after(
        2,
        [
            *(("llama", style, {}) for style in ("digit", "three", "mixed", "metaspace")),
            *(
                (kind, "mixed", {})
                for kind in ("gpt2", "gpt_neox", "opt", "mistral", "gemma2", "gpt_oss", "bloom", "lfm2")
            ),
            ("llama", "mixed", DYNAMIC),
            ("llama", "three", DYNAMIC),
        ],
    ),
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


@pytest.mark.parametrize(("style", "calls", "rows"), [("digit", 1 + 1, 1 + 3 * 111), ("three", 1, 3)])
def test_forecasts_join_an_existing_capture_on_one_cached_context(tmp_path, style, calls, rows):
    model, logits, before = tiny.model(), [], []
    options = {
        "model": model,
        "tokenizer": tiny.tokenizer(style),
        "label": "m",
        "family": "period-2",
        "lengths": 40,
    }
    api.ingest(tmp_path, **options | {"realizations": 4})
    model.lm_head.register_forward_hook(lambda _, __, output: logits.append(output.shape[1]))
    done = api.ingest(
        tmp_path,
        **options | {"realizations": 4, "forecast": "5,10,30"},
        progress=lambda *_: before.append(len(logits)),
    )
    second = logits[before[1] :]  # The first prompt also pays for checking the method.
    assert (done.captures, done.forecast_passes, len(second), sum(second)) == (0, 2, calls, rows)
    assert api.sql(tmp_path, "from extrapolation").height == 4 * 3


@pytest.mark.parametrize(
    ("kind", "style", "options", "passes"),
    slow_after(
        3,
        [
            ("llama", "three", {}, [41]),
            ("bloom", "three", {}, [41]),
            ("llama", "digit", {}, [81, 3 * 111]),
            ("gpt2", "digit", {"heads": "stats", "pool": "mean"}, [81, 3 * 111]),
            ("llama", "three", {"layers": 1}, [41, 41]),
            ("llama", "three", {"score": True}, [41, 1, 41]),
            ("llama", "three", {"lengths": 38}, [39, 41]),
        ],
    ),
)
def test_forecasts_come_from_the_captures_own_pass_if_it_reaches_them(tmp_path, kind, style, options, passes):
    model, tokenizer, seen, marks = tiny.model(kind), tiny.tokenizer(style), [], {}
    embed = model.get_input_embeddings().forward

    def counting(ids):  # Not a hook, which would get passes of its own.
        seen.append(ids.shape[1])
        return embed(ids)

    model.get_input_embeddings().forward = counting

    def progress(stage, done, _):
        marks[stage, done] = len(seen)

    given = {"family": "logistic-3.9", "realizations": 2, "lengths": 40, "forecast": "1,9,20"} | options
    api.ingest(tmp_path, model=model, tokenizer=tokenizer, label="m", progress=progress, **given)
    second = [  # The first prompt also pays for the checks.
        tokens
        for stage in ("capture", "forecast")
        for tokens in seen[marks.get((stage, 1), 0) : marks.get((stage, 2), 0)]
    ]
    assert second == passes
    states = api.sql(tmp_path, "select state from states where realization = 1 order by t")["state"].to_list()
    found = api.sql(tmp_path, "from extrapolation_distribution where realization = 1 order by t, state")
    for t in (1, 9, 20):
        slow = slow_probabilities(tiny.model(kind), tokenizer, states[:t])
        np.testing.assert_allclose(found.filter(t=t)["probability"], slow / slow.sum(), rtol=1e-3)


def test_a_hook_on_the_last_token_steers_a_forecast_from_within_a_longer_capture(tmp_path):
    def steer(_, __, states):
        states[:, -1] += 3 * torch.linspace(-1, 1, states.shape[-1])

    model, tokenizer = tiny.model("llama"), tiny.tokenizer("three")
    model.model.norm.register_forward_hook(steer)
    options = {"family": "logistic-3.9", "realizations": 1, "lengths": 40, "forecast": 9}
    api.ingest(tmp_path, model=model, tokenizer=tokenizer, label="m", **options)
    states = api.sql(tmp_path, "select state from states where t <= 9 order by t")["state"].to_list()
    slow = slow_probabilities(model, tokenizer, states)
    found = api.sql(tmp_path, "select probability from extrapolation_distribution order by state")
    np.testing.assert_allclose(found.to_series(), slow / slow.sum(), rtol=1e-3)


def assert_is_the_chain_rule(lake, model, style, t):
    options = {"label": "m", "family": "logistic-3.9", "realizations": 1, "lengths": 4, "forecast": [2, t]}
    api.ingest(lake, model=model, tokenizer=tiny.tokenizer(style), **options)
    states = api.sql(lake, f"select state from states where t <= {t} order by t")["state"].to_list()
    slow = slow_probabilities(model, tiny.tokenizer(style), states)
    found = api.sql(lake, f"select probability from extrapolation_distribution where t = {t} order by state")
    np.testing.assert_allclose(found.to_series(), slow / slow.sum(), rtol=1e-3)


def drop_cache(_, __, output):
    output.past_key_values = output["past_key_values"] = None


def forget_context(_, __, inputs):
    return (), {name: value for name, value in inputs.items() if name != "past_key_values"}


def ignore_mask(_, __, inputs):
    return (), {
        name: value for name, value in inputs.items() if name not in ("attention_mask", "position_ids")
    }


def reverse_places(_, __, inputs):
    return (), inputs | {
        "logits_to_keep": inputs["logits_to_keep"][::-1]
    } if "logits_to_keep" in inputs else inputs


@pytest.mark.parametrize(
    ("fault", "style"),
    slow_after(
        1,
        [(drop_cache, "digit"), (forget_context, "digit"), (ignore_mask, "digit"), (reverse_places, "three")],
    ),
)
def test_a_method_that_disagrees_with_plain_passes_is_not_taken(tmp_path, fault, style):
    model = tiny.model()
    if fault is drop_cache:
        model.register_forward_hook(fault)
    else:
        model.register_forward_pre_hook(fault, with_kwargs=True)
    assert_is_the_chain_rule(tmp_path, model, style, t=6)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["recurrent_gemma", "falcon_h1", "moshi"])
def test_models_with_no_cache_or_an_odd_one_forecast_as_plain_passes_do(tmp_path, kind):
    assert_is_the_chain_rule(tmp_path, tiny.model(kind, **ODD_CACHES[kind]), "mixed", t=14)


def test_a_cache_that_is_a_little_off_at_each_of_a_numbers_tokens_is_not_used(tmp_path):
    """Zamba 2's is: by less than the tolerance at one token, and by more over three."""
    model = tiny.model()
    nudge = 1.5e-3 * (-1.0) ** torch.arange(model.config.vocab_size)

    def drift(_, __, inputs, output):
        if inputs.get("past_key_values") is not None:
            output.logits += nudge

    model.register_forward_hook(drift, with_kwargs=True)
    assert_is_the_chain_rule(tmp_path, model, "digit", t=6)


def test_a_model_without_a_head_is_captured_but_refuses_forecasts_before_any_work(tmp_path):
    options = {"model": tiny.model().model, "tokenizer": tiny.tokenizer(), "label": "m", "lengths": 8}
    with pytest.raises(AttnlakeError, match=r"no language-model head.*AutoModelForCausalLM"):
        api.ingest(tmp_path / "lake", family="constant", forecast=3, **options)
    assert not (tmp_path / "lake").exists()
    assert api.ingest(tmp_path / "lake", family="constant", **options).captures == 3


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
