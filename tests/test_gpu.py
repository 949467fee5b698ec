"""The same numbers on a GPU as on the CPU. These need no network: run them with `pytest -m gpu`."""

import shutil

import pytest
import torch
from polars.testing import assert_frame_equal
from transformers import AutoModelForCausalLM

import lakes
import tiny
from attnlake import api

DEVICE = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(DEVICE is None, reason="PyTorch finds no GPU")]


@pytest.mark.parametrize("pool", ["last", "mean"])
@pytest.mark.parametrize("kind", ["llama", "mistral", "gemma2", "gpt_oss", "gpt_neox", "bloom"])
def test_a_lake_made_on_the_gpu_equals_one_made_on_the_cpu(tmp_path, kind, pool):
    model = tiny.save(tmp_path / "model", kind)
    lakes.build(tmp_path / "ours", model, device=DEVICE, pool=pool)
    lakes.build(tmp_path / "theirs", model, device="cpu", pool=pool)
    lakes.assert_same_tables(tmp_path / "ours", tmp_path / "theirs")


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("style", ["digit", "three"])
def test_the_check_passes(tmp_path, style, dtype):
    result = api.check(model=tiny.save(tmp_path, style=style), device=DEVICE, dtype=dtype)
    assert (result.passed, "fast, in" in str(result)) == (True, True), result


@pytest.mark.skipif(DEVICE != "cuda", reason="Needs CUDA")
def test_eigensolves_on_the_gpu_equal_those_on_the_cpu(tmp_path, model):
    lakes.build(tmp_path / "theirs", model, lengths="24,100,400", realizations=1)
    shutil.copytree(tmp_path / "theirs", tmp_path / "ours")
    api.compute(tmp_path / "ours", device="cuda", recompute=True)
    lakes.assert_same_tables(tmp_path / "ours", tmp_path / "theirs")


@pytest.mark.skipif(DEVICE != "cuda", reason="Needs CUDA")
def test_a_long_masked_prompt_stays_within_the_memory_estimate(tmp_path):
    model, tokens = tiny.model("mistral", num_attention_heads=8, hidden_size=128).cuda(), 4001
    torch.cuda.reset_peak_memory_stats()
    options = {"family": "constant", "realizations": 1, "lengths": 2000, "layers": 2}
    estimate = api.ingest(tmp_path, model=model, tokenizer=tiny.tokenizer(), label="m", **options)
    assert estimate.tokens == tokens
    assert torch.cuda.max_memory_allocated() < estimate.memory_bytes


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="Needs two GPUs")
def test_a_model_spread_over_two_gpus_captures_and_forecasts(tmp_path, monkeypatch):
    model, load = tiny.save(tmp_path / "model", style="three"), AutoModelForCausalLM.from_pretrained
    lakes.build(tmp_path / "theirs", model, device="cpu")
    places = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.layers.0"], 0)
    places |= dict.fromkeys(["model.layers.1", "model.norm", "lm_head"], 1)
    monkeypatch.setattr(
        AutoModelForCausalLM, "from_pretrained", lambda *a, **k: load(*a, **k | {"device_map": places})
    )
    lakes.build(tmp_path / "ours", model, device="cuda")
    lakes.assert_same_tables(tmp_path / "ours", tmp_path / "theirs")


@pytest.mark.parametrize("kind", ["llama", "gemma2", "bloom"])
def test_batched_prompts_and_their_scores_equal_those_on_the_cpu(tmp_path, kind):
    model, found = tiny.save(tmp_path / "model", kind), []
    prompts = ["a b " * 7, "the cat sat " * 4, "x y z " * 9]  # Alike enough in length to share a batch.
    for device in (DEVICE, "cpu"):
        api.ingest(tmp_path / device, model=model, prompts=prompts, device=device)
        api.compute(tmp_path / device)
        found.append(api.sql(tmp_path / device, "from diagnostics natural join scores order by all"))
    assert_frame_equal(*found, abs_tol=1e-4, rel_tol=1e-4)


@pytest.mark.parametrize("kind", ["llama", "mistral", "gpt_oss"])
def test_heads_and_edits_equal_those_on_the_cpu(tmp_path, kind):
    model, views = tiny.save(tmp_path / "model", kind), ("head_stats", "effects")
    for device in (DEVICE, "cpu"):
        lakes.build(tmp_path / device, model, device=device, heads="full", pool="mean")
        # The other two have short sliding windows, past which their forecasts would take 18,000 passes.
        options = {"horizon": 4, "forecast": kind == "llama", "device": device}
        api.intervene(tmp_path / device, edit="skip,head=1,band=0:0.5,keep-near=2", **options)
        api.intervene(tmp_path / device, edit="skip,head=1,cut-near=2", scope="scored", **options)
    for view in views:
        found = (api.sql(tmp_path / device, f"from {view} order by all") for device in (DEVICE, "cpu"))
        assert_frame_equal(*found, abs_tol=1e-4, rel_tol=1e-3)
