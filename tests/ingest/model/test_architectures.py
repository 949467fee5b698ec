"""Whatever the architecture and the tokenizer, the lake holds the model's own eager attention."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from polars.testing import assert_frame_equal
from transformers import AutoConfig, AutoModel, AutoModelForImageTextToText

import lakes
import tiny
from attnlake import api
from attnlake.ingest.model import architecture
from attnlake.store import AttnlakeError, Lake
from tiers import slow_except

GENERAL = {"bloom", "gpt_neo"}
ONE = {"label": "m", "family": "logistic-3.9", "realizations": 1}


def assert_is_eager(lake, model, tokenizer, n, lead=(0,), pool="last"):
    states = api.sql(lake, "select state from states order by t")["state"].to_list()
    expected = tiny.slow_layers(model, tiny.token_groups(tokenizer, states, n), lead, pool)
    rows = api.sql(lake, f"from layer_diagnostics natural join layer_baselines where n = {n} order by layer")
    assert rows["layer"].to_list() == list(expected)
    for row, (layer, slow) in zip(rows.to_dicts(), expected.items(), strict=True):
        key = ("m", "logistic-3.9", 0, n, layer)
        np.testing.assert_allclose(Lake(lake).attention(*key), slow["attention"], atol=1e-5)
        np.testing.assert_allclose(Lake(lake).hidden(*key), slow["hidden"], atol=1e-4, rtol=1e-4)
        wanted = tiny.slow_diagnostics(slow["attention"], slow["hidden"]) | {
            k: slow[k] for k in ("gini", "sink_mass")
        }
        assert {name: row[name] for name in wanted} == pytest.approx(wanted, rel=1e-3, abs=1e-4)


def capture(lake, model, tokenizer, **options):
    done = api.ingest(lake, model=model, tokenizer=tokenizer, **ONE | options)
    api.compute(lake)
    return done


@pytest.mark.parametrize("kind", slow_except(tiny.ARCHITECTURES, "llama", "bloom"))
def test_every_prefix_of_one_capture_is_a_separate_eager_pass(tmp_path, kind):
    model, tokenizer = tiny.model(kind), tiny.tokenizer()
    assert capture(tmp_path, model, tokenizer, lengths="7,44").captures == 1
    assert api.sql(tmp_path, "select attention_path from captures").item() == (
        "general" if kind in GENERAL else "fast"
    )
    for n in (7, 44):
        assert_is_eager(tmp_path, model, tokenizer, n)


@pytest.mark.slow
@pytest.mark.parametrize("pool", ["last", "mean"])
@pytest.mark.parametrize("style", slow_except(["digit", "three", "mixed", "metaspace"], "mixed"))
def test_tokens_pool_to_nodes_across_blocks_of_rows(tmp_path, style, pool):
    model, tokenizer = tiny.model(), tiny.tokenizer(style)
    capture(tmp_path, model, tokenizer, lengths=301, pool=pool)
    assert_is_eager(tmp_path, model, tokenizer, 301, pool=pool)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gpt_oss", "bloom"])
def test_mean_pooling_without_gini_gives_the_same_attention(tmp_path, kind):
    for gini in (True, False):
        capture(
            tmp_path / str(gini),
            tiny.model(kind),
            tiny.tokenizer("mixed"),
            lengths=40,
            pool="mean",
            gini=gini,
        )
    ours, theirs = (
        Lake(tmp_path / name).attention("m", "logistic-3.9", 0, 40, 2) for name in ("True", "False")
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_one_token_a_number_is_exactly_the_papers_construction(tmp_path):
    model, tokenizer = tiny.model(), tiny.tokenizer("three", adds_bos=True)
    capture(tmp_path, model, tokenizer, lengths=60, bos="tokenizer")
    prompt = "".join(api.sql(tmp_path, "select text from nodes order by node")["text"])
    with torch.no_grad():
        output = model(
            **tokenizer(prompt, return_tensors="pt"), output_attentions=True, output_hidden_states=True
        )
    for layer in (1, 2):
        heads, key = output.attentions[layer - 1][0, :, 1:, 1:], ("m", "logistic-3.9", 0, 60, layer)
        np.testing.assert_allclose(
            Lake(tmp_path).attention(*key), (heads / heads.sum(-1, True)).mean(0), atol=1e-6
        )
        np.testing.assert_allclose(
            Lake(tmp_path).hidden(*key), output.hidden_states[layer - 1][0, 1:], atol=1e-4
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bos", "adds_bos", "lead"),
    [
        ("always", True, (0,)),
        ("always", False, (0,)),
        ("tokenizer", True, (0,)),
        ("tokenizer", False, ()),
        ("none", True, ()),
    ],
)
def test_bos_is_added_exactly_as_asked(tmp_path, bos, adds_bos, lead):
    model, tokenizer = tiny.model(), tiny.tokenizer(adds_bos=adds_bos)
    capture(tmp_path, model, tokenizer, lengths=12, bos=bos)
    assert_is_eager(tmp_path, model, tokenizer, 12, lead)


SCALINGS = {
    "dynamic": (
        "llama",
        {
            "max_position_embeddings": 41,
            "rope_parameters": {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0},
        },
    ),
    "longrope": (
        "phi3",
        {
            "original_max_position_embeddings": 41,
            "rope_parameters": {
                "rope_type": "longrope",
                "short_factor": [1.0] * 4,
                "long_factor": [5.0] * 4,
                "rope_theta": 100.0,
            },
        },
    ),
}


@pytest.mark.parametrize("scaling", slow_except(SCALINGS, "dynamic"))
def test_no_capture_is_shared_across_a_scaling_threshold(tmp_path, scaling):
    kind, settings = SCALINGS[scaling]
    model, tokenizer = tiny.model(kind, **copy.deepcopy(settings)), tiny.tokenizer()
    assert capture(tmp_path, model, tokenizer, lengths="10,20,30,60").captures == 3  # n = 20 takes 41 tokens.
    for n in (10, 20, 30, 60):
        assert_is_eager(tmp_path, tiny.model(kind, **copy.deepcopy(settings)), tokenizer, n)
    with pytest.raises(AttnlakeError, match="No stored tensors cover n = 40"):
        api.compute(tmp_path, lengths=40)


def test_a_head_wholly_on_bos_is_renormalised_from_its_logits(tmp_path):
    model, tokenizer = tiny.sinking("gpt2"), tiny.tokenizer("three")
    capture(tmp_path, model, tokenizer, lengths=12)
    ids = torch.tensor([[0, *api.sql(tmp_path, "select tokens[1] from nodes order by node").to_series()]])
    with torch.no_grad():
        assert model(ids, output_attentions=True).attentions[0][0, 0, 1:, 1:].sum() == 0
        block, entering = (
            model.transformer.h[0],
            model.transformer.wte(ids) + model.transformer.wpe(torch.arange(13)),
        )
        query, key, _ = (
            block.attn.c_attn(block.ln_1(entering))[0, 1:].double().view(12, 3, 4, 8).permute(1, 2, 0, 3)
        )
        logits = (query @ key.mT / 8**0.5).masked_fill(torch.ones(12, 12).triu(1).bool(), -torch.inf)
    np.testing.assert_allclose(
        Lake(tmp_path).attention("m", "logistic-3.9", 0, 12, 1), logits.softmax(-1).mean(0), atol=1e-4
    )


def test_the_general_path_leaves_out_a_head_wholly_on_bos_and_says_so(tmp_path, caplog):
    capture(tmp_path, tiny.sinking("gpt_neo"), tiny.tokenizer("three"), lengths=12)
    np.testing.assert_allclose(
        Lake(tmp_path).attention("m", "logistic-3.9", 0, 12, 1).sum(axis=1), 1, atol=1e-6
    )
    assert api.sql(tmp_path, "select underflowed_rows from captures").item() == 12
    assert "12 rows of single heads" in caplog.text


def test_a_model_that_the_fast_path_gets_wrong_takes_the_general_path(tmp_path, monkeypatch):
    from transformers.models.llama import modeling_llama

    stock = modeling_llama.eager_attention_forward
    monkeypatch.setattr(
        modeling_llama, "eager_attention_forward", lambda m, q, *a, **k: stock(m, 1.1 * q, *a, **k)
    )
    model, tokenizer = tiny.model(), tiny.tokenizer()
    capture(tmp_path, model, tokenizer, lengths=12)
    assert api.sql(tmp_path, "select attention_path from captures").item() == "general"
    assert_is_eager(tmp_path, model, tokenizer, 12)


def test_a_capture_makes_no_logits_keeps_no_weights_and_stops_at_its_last_layer(tmp_path):
    model, prompt, logits, weights, late = tiny.model(num_hidden_layers=3), [], [], [], []

    def noting(calls, pick):
        """Of the capture's own pass, which has 81 tokens. The probes have other lengths."""
        return lambda _, __, output: calls.append(pick(output)) if prompt[-1] == 81 else None

    model.model.embed_tokens.register_forward_hook(lambda _, __, output: prompt.append(output.shape[1]))
    model.lm_head.register_forward_hook(noting(logits, len))
    model.model.layers[0].self_attn.register_forward_hook(noting(weights, lambda output: output[1]))
    model.model.layers[1].mlp.register_forward_hook(noting(late, len))
    capture(tmp_path, model, tiny.tokenizer(), lengths=40, layers=2)
    assert (logits, weights, late) == ([], [None], [])
    slow = tiny.slow_layers(
        model,
        [[int(t) for t in g] for g in api.sql(tmp_path, "select tokens from nodes order by node")["tokens"]],
    )
    np.testing.assert_allclose(
        Lake(tmp_path).attention("m", "logistic-3.9", 0, 40, 2), slow[2]["attention"], atol=1e-5
    )
    with pytest.raises(AttnlakeError, match="Layer 1 was not captured"):
        Lake(tmp_path).hidden("m", "logistic-3.9", 0, 40, 1)


def test_a_loaded_model_is_handed_back_unchanged(tmp_path):
    model = tiny.model(attention_dropout=0.5)
    model.set_attn_implementation("sdpa")
    model.train().model.norm.eval()
    before = copy.deepcopy(model)
    capture(tmp_path, model, tiny.tokenizer(), lengths=12, forecast=3)
    assert model.config._attn_implementation == "sdpa"
    assert [module.training for module in model.modules()] == [module.training for module in before.modules()]
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    assert all(torch.equal(value, before.state_dict()[name]) for name, value in model.state_dict().items())
    assert_is_eager(tmp_path, tiny.model(), tiny.tokenizer(), 12)
    assert capture(tmp_path, model, tiny.tokenizer(), lengths=12).captures == 0
    with torch.no_grad():
        model.model.norm.weight[0] += 1e-3
    with pytest.raises(AttnlakeError, match=r"already has a model named 'm'.*--label"):
        capture(tmp_path, model, tiny.tokenizer(), lengths=12)


def test_a_model_spread_over_devices_gives_the_same_tensors(tmp_path, model, clean, monkeypatch):
    """Accelerate's dispatch, with the disk standing in for a second GPU."""
    from transformers import AutoModelForCausalLM

    places = dict.fromkeys(
        ["model.embed_tokens", "model.layers.0", "model.norm", "model.rotary_emb", "lm_head"], "cpu"
    )
    spread = {"device_map": places | {"model.layers.1": "disk"}, "offload_folder": tmp_path / "offload"}
    load = AutoModelForCausalLM.from_pretrained
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", lambda *a, **k: load(*a, **k | spread))
    lakes.build(tmp_path / "lake", model)
    lakes.assert_same_tables(tmp_path / "lake", clean)


@pytest.mark.slow
def test_the_dtype_is_chosen_not_taken_from_the_checkpoint(tmp_path):
    tiny.model().bfloat16().save_pretrained(tmp_path / "model")
    tiny.tokenizer().save_pretrained(tmp_path / "model")
    for label, dtype in (("default", None), ("narrow", "bfloat16")):
        capture(
            tmp_path / "lake", tmp_path / "model", None, lengths=20, label=label, dtype=dtype, device="cpu"
        )
    rows = api.sql(
        tmp_path / "lake",
        "select dtype, precision, hfer from models join diagnostics using (model) order by model",
    )
    assert rows.drop("hfer").rows() == [("float32", "single"), ("bfloat16", "half")]
    assert rows["hfer"][1] == pytest.approx(rows["hfer"][0], abs=0.02)


def test_huge_hidden_states_survive_half_precision_and_overflow_commits_nothing(tmp_path):
    model = tiny.model()
    with torch.no_grad():
        model.model.layers[0].mlp.down_proj.weight *= 5e4
    capture(tmp_path / "half", model, tiny.tokenizer(), lengths=12, precision="half")
    hidden = Lake(tmp_path / "half").hidden("m", "logistic-3.9", 0, 12, 2)
    groups = api.sql(tmp_path / "half", "select tokens from nodes order by node")["tokens"].to_list()
    assert np.abs(hidden).max() > 7e4
    np.testing.assert_allclose(hidden, tiny.slow_layers(model, groups)[2]["hidden"], rtol=1e-3, atol=1)
    for bos in ("auto", "always"):  # Either lead is tried before anything is captured.
        with pytest.raises(AttnlakeError, match=r"not finite in layer 2.*--dtype float32"):
            capture(tmp_path / "lake", model.half(), tiny.tokenizer(), lengths=12, bos=bos)
    assert not (tmp_path / "lake").exists()


@pytest.mark.parametrize(
    ("kind", "message"),
    [("bert", "encoder"), ("t5", "encoder"), ("distilbert", "encoder"), ("mamba", "no attention")],
)
def test_encoders_and_models_without_attention_are_refused_by_name(tmp_path, kind, message):
    AutoConfig.for_model(kind).save_pretrained(tmp_path / "model")
    with pytest.raises(AttnlakeError, match=rf"\({kind}\) .*{message}"):
        api.ingest(tmp_path / "lake", model=tmp_path / "model")
    assert not (tmp_path / "lake").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "text", "vision"), [("mistral3", "mistral", "pixtral"), ("llava", "llama", "clip_vision_model")]
)
def test_a_checkpoint_that_also_reads_images_gives_the_results_of_its_text_model(
    tmp_path, kind, text, vision
):
    alone = tiny.model(text)
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    parts = {"text_config": alone.config.to_dict(), "vision_config": small | {"model_type": vision}}
    whole = AutoModelForImageTextToText.from_config(
        AutoConfig.for_model(kind, tie_word_embeddings=False, **parts)
    )
    whole.model.language_model.load_state_dict(alone.model.state_dict())
    whole.lm_head.load_state_dict(alone.lm_head.state_dict())
    for name, made in {"whole": whole, "alone": alone}.items():
        lakes.build(
            tmp_path / name, tiny.save(tmp_path / f"{name}-model", made=made), realizations=1, score=True
        )
        api.intervene(tmp_path / name, **lakes.EDITS)
    lakes.assert_same_tables(tmp_path / "whole", tmp_path / "alone")
    for view in ("effects", "node_scores"):
        found = (api.sql(tmp_path / name, f"from {view} order by all") for name in ("whole", "alone"))
        assert_frame_equal(*found, abs_tol=1e-5, rel_tol=1e-4)


def test_a_checkpoint_whose_text_model_cannot_be_loaded_is_refused_before_its_weights_are_read(tmp_path):
    AutoConfig.for_model("audioflamingo3").save_pretrained(tmp_path / "model")
    tiny.tokenizer().save_pretrained(tmp_path / "model")
    with pytest.raises(AttnlakeError, match=r"\(audioflamingo3\) holds a text model that .* cannot load"):
        api.ingest(tmp_path / "lake", model=tmp_path / "model", dry_run=True)


def test_a_decoder_made_bidirectional_is_refused(tmp_path):
    with pytest.raises(AttnlakeError, match="not causal"):
        capture(tmp_path, tiny.model(is_causal=False), tiny.tokenizer(), lengths=12)


def test_a_checkpoint_that_lacks_weights_or_a_tokenizer_is_refused(tmp_path):
    AutoModel.from_config(tiny.model().config).save_pretrained(tmp_path / "model")
    with pytest.raises(AttnlakeError, match="tokenizer"):
        api.ingest(tmp_path / "lake", model=tmp_path / "model")
    tiny.tokenizer().save_pretrained(tmp_path / "model")
    with pytest.raises(AttnlakeError, match=r"left random \(lm_head.weight\)"):
        api.ingest(tmp_path / "lake", model=tmp_path / "model")
    assert not (tmp_path / "lake").exists()


def test_remote_code_runs_only_when_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder, witness = Path(tiny.save(tmp_path / "model")), tmp_path / "ran"
    (folder / "custom.py").write_text(
        "import pathlib\nfrom transformers import LlamaConfig, LlamaForCausalLM\n"
        f"pathlib.Path({str(witness)!r}).touch()\n"
        "class Config(LlamaConfig):\n    model_type = 'custom'\n"
        "class Model(LlamaForCausalLM):\n    config_class = Config\n"
    )
    mapping = {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"}
    config = json.loads((folder / "config.json").read_text()) | {"model_type": "custom", "auto_map": mapping}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(AttnlakeError, match="--trust-remote-code"):
        capture(tmp_path / "lake", folder, None, lengths=12)
    assert not witness.exists()
    capture(tmp_path / "lake", folder, None, lengths=12, trust_remote_code=True)
    assert witness.exists()
    assert_is_eager(tmp_path / "lake", tiny.model(), tiny.tokenizer(), 12)


@pytest.mark.parametrize("kind", ["musicgen", "big_bird"])
def test_a_configuration_that_cannot_run_is_refused_by_name(tmp_path, kind):
    parts = {"text_encoder": {"model_type": "t5"}, "audio_encoder": {"model_type": "encodec"}, "decoder": {}}
    settings = parts if kind == "musicgen" else {"is_decoder": True}
    AutoConfig.for_model(kind, **settings).save_pretrained(tmp_path / "model")
    with pytest.raises(AttnlakeError, match=rf"\({kind}\) .*Choose another"):
        api.ingest(tmp_path / "lake", model=tmp_path / "model")


def test_a_configuration_whose_layers_differ_is_described():
    config = AutoConfig.for_model("dots3_note")
    assert config.get_text_config().is_heterogeneous
    assert architecture.describe(config, "m").blocks == config.get_text_config().num_hidden_layers


@pytest.mark.slow
def test_sparse_attention_shares_no_capture_beyond_the_keys_that_it_keeps(tmp_path):
    model, tokenizer = tiny.model("doge", keep_window_size=30, **tiny.GROUPED), tiny.tokenizer()
    assert capture(tmp_path, model, tokenizer, lengths="6,14,20,40").captures == 3  # n = 14 takes 29 tokens.
    for n in (6, 14, 20, 40):
        assert_is_eager(tmp_path, model, tokenizer, n)


def test_an_argument_that_the_fast_path_does_not_know_means_the_general_path(tmp_path):
    model = tiny.model()
    model.model.layers[0].self_attn.register_forward_pre_hook(
        lambda _, args, inputs: (args, inputs | {"indices": torch.zeros(1)}), with_kwargs=True
    )
    capture(tmp_path, model, tiny.tokenizer(), lengths=12)
    assert api.sql(tmp_path, "select attention_path from captures").item() == "general"
