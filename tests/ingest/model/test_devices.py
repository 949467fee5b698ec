"""16 bits, and loading and memory. tests/test_on_standin.py runs the features on a stand-in GPU."""

import os
import weakref

import numpy as np
import pytest
import torch
from accelerate.utils import send_to_device
from transformers import AutoConfig, AutoModelForCausalLM

import standin
import tiny
from attnlake import api
from attnlake.ingest.model import architecture, loading, probe
from attnlake.ingest.model.network import Network

ONE = {"label": "m", "family": "logistic-3.9", "realizations": 1, "lengths": 30}


@pytest.mark.parametrize("kind", ["llama", "gpt2", "gpt_neox", "gemma2", "gpt_oss", "lfm2", "bloom"])
def test_the_reference_of_a_16_bit_model_is_its_float32_copy_and_leaves_it_as_it_was(kind):
    narrow, ids = tiny.model(kind), list(range(3, 20))
    for (
        weights
    ) in narrow.parameters():  # Not the rotary frequencies, which a checkpoint does not round either.
        weights.data = weights.data.bfloat16()
    places = [weights.data_ptr() for weights in narrow.parameters()]
    widened = probe.in_float32(Network.of(narrow, "m")).run(ids, [16]).logits
    assert [weights.data_ptr() for weights in narrow.parameters()] == places
    with torch.no_grad():
        exact = narrow.float()(torch.tensor([ids])).logits[0, -1:]
    np.testing.assert_allclose(widened, exact, atol=1e-4)


def test_eager_attention_that_overflows_in_16_bits_does_not_decide_the_path(tmp_path):
    model = tiny.model("gpt_neox", rope_parameters={"rope_type": "default", "partial_rotary_factor": 0.25})
    with (
        torch.no_grad()
    ):  # A large constant in each query and key: it cancels, unless their product is rounded.
        model.gpt_neox.layers[0].attention.query_key_value.bias.view(4, 3, 8)[:, :2, 7] = 300
        model.gpt_neox.layers[0].attention.query_key_value.weight.view(4, 3, 8, 32)[:, :2, 7] = 0
        assert model.half()(torch.tensor([[3, 4, 5]])).logits.isnan().any()
    for label in ("float16", "float32"):
        api.ingest(
            tmp_path,
            model=model.to(getattr(torch, label)),
            tokenizer=tiny.tokenizer(),
            **ONE | {"label": label},
        )
    api.compute(tmp_path)
    assert api.sql(tmp_path, "select attention_path from captures where model = 'float16'").item() == "fast"
    first, second = api.sql(tmp_path, "select fiedler from diagnostics").to_series()
    assert first == pytest.approx(second, abs=0.01)


def test_the_places_of_the_logits_stay_usable_when_accelerate_moves_the_inputs():
    """`meta` stands in for the first GPU, and the CPU for the one that holds the last layer."""
    model = tiny.model()

    def move(_, __, inputs):
        return (), inputs | {"logits_to_keep": send_to_device(inputs["logits_to_keep"], "meta")}

    plain = Network.of(model, "m").run([3, 4, 5, 6], [0, 2]).logits
    model.register_forward_pre_hook(move, with_kwargs=True)
    assert torch.equal(Network.of(model, "m").run([3, 4, 5, 6], [0, 2]).logits, plain)


def test_grouped_heads_never_reach_the_fused_kernel_of_a_gpu(tmp_path, monkeypatch):
    calls, stock = [], torch.nn.functional.scaled_dot_product_attention

    def attend(query, key, value, **options):
        calls.append((options["attn_mask"] is not None, query.shape[1] == key.shape[1]))
        return stock(query, key, value, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", attend)
    folder = tiny.save(tmp_path / "model", made=tiny.model("mistral"))
    with standin.cuda():
        api.ingest(tmp_path / "lake", model=folder, layers=2, **ONE)
    assert {masked for masked, _ in calls} >= {True}
    assert all(repeated for _, repeated in calls)


def test_a_dtype_under_the_text_configuration_is_found():
    config = AutoConfig.for_model("qwen3_5", text_config={"dtype": "bfloat16"})
    assert (config.dtype, architecture.describe(config, "m").dtype) == (None, "bfloat16")


def test_the_last_model_is_freed_before_the_next_is_loaded(tmp_path, model, monkeypatch):
    events, loaded, load = [], [], AutoModelForCausalLM.from_pretrained

    def loading(*arguments, **options):
        made, report = load(*arguments, **options)
        made.cycle = [made]  # As accelerate's hooks make.
        loaded.append(weakref.ref(made))
        events.append("load")
        return made, report

    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", loading)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(
        torch.cuda, "empty_cache", lambda: events.append(sum(ref() is not None for ref in loaded))
    )
    (tmp_path / "study.toml").write_text('[[ingest]]\nlabel = "a"\n[[ingest]]\nlabel = "b"\n')
    api.ingest(tmp_path / "lake", tmp_path / "study.toml", model=model, device="cpu", **ONE | {"label": None})
    second = events.index("load", events.index("load") + 1)
    assert (events[second - 1], events[-1]) == (0, 0)


def test_the_memory_estimate_counts_the_larger_blocks_that_a_gpu_pools(tmp_path, model):
    def estimate(device):
        options = ONE | {"lengths": 2000, "device": device}
        with standin.cuda():
            return api.ingest(tmp_path, model=model, dry_run=True, **options).memory_bytes

    block = 2 * 4001**2 * 4  # Two heads' float32 weights over all tokens.
    assert estimate("cuda") - estimate("cpu") > 3 * block


@pytest.mark.skipif(torch.cuda.is_available(), reason="PyTorch can use this machine's card")
@pytest.mark.parametrize(
    ("listing", "visible", "device", "warned"),
    [
        ("GPU 0: Some card", "0", None, True),
        ("GPU 0: Some card", "0", "cpu", False),
        ("GPU 0: Some card", "", None, False),
        ("No devices were found", "0", None, False),
    ],
)
def test_a_card_that_torch_cannot_use_is_named(
    tmp_path, model, monkeypatch, caplog, listing, visible, device, warned
):
    program = tmp_path / "nvidia-smi"
    program.write_text(f"#!/bin/sh\necho '{listing}'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    api.ingest(tmp_path / "lake", model=model, device=device, dry_run=True, **ONE)
    assert ("has an NVIDIA card" in caplog.text) == warned


def test_a_checkpoint_is_read_without_being_mapped(tmp_path, model, monkeypatch):
    backends, safe_open = [], loading.safe_open

    def spying(*arguments, **options):
        backends.append(options.get("backend"))
        return safe_open(*arguments, **options)

    monkeypatch.setattr(loading, "safe_open", spying)
    api.ingest(tmp_path, model=model, family="constant", realizations=1, lengths=4)
    assert set(backends) == {"pread"}
