"""No kernel is fetched from the hub or run, whatever the device and whatever a checkpoint asks for."""

import json
from pathlib import Path

import kernels
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM
from transformers.integrations import hub_kernels as library
from transformers.models.llama import modeling_llama

import standin
import tiny
from attnlake import api
from attnlake.store import AttnlakeError, Lake

ONE = {"label": "m", "family": "logistic-3.9", "realizations": 1, "lengths": 12}


@pytest.fixture(autouse=True)
def fetched(monkeypatch):
    """The kernels that were asked of the hub. Each request fails before it reaches the network."""
    requests = []

    def fetch(*, kernel, **_):
        requests.append(kernel.repo_id)
        raise ConnectionError("The hub cannot be reached.")

    monkeypatch.setattr("kernels._internals.load.get_kernel_with_resolver", fetch)
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    return requests


def configure(folder, **settings):
    file = Path(folder, "config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))
    return folder


def assert_same_results(tmp_path, ours, theirs):
    with standin.cuda():
        api.ingest(tmp_path / "ours", model=ours, **ONE)
    api.ingest(tmp_path / "theirs", model=theirs, device="cpu", **ONE)
    states = (Lake(tmp_path / name).hidden("m", "logistic-3.9", 0, 12, 2) for name in ("ours", "theirs"))
    np.testing.assert_allclose(*states, atol=1e-5, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"attn_implementation": "kernels-community/flash-attn2"},
        {"experts_implementation": "sonicmoe"},
        {"experts_implementation": "deepgemm"},
    ],
    ids=str,
)
def test_a_folder_loads_on_cuda_without_the_hub(tmp_path, fetched, settings):
    plain = tiny.save(tmp_path / "plain", "gpt_oss")
    assert_same_results(tmp_path, configure(tiny.save(tmp_path / "asking", "gpt_oss"), **settings), plain)
    assert fetched == []


def test_fp8_weights_are_dequantized_and_not_given_to_a_kernel(tmp_path, fetched):
    plain, packed = tiny.save(tmp_path / "plain"), tiny.save(tmp_path / "packed")
    exact, stored = (load_file(Path(folder, "model.safetensors")) for folder in (plain, packed))
    for name in [name for name in exact if name.endswith("proj.weight")]:
        stored[name] = (exact[name] / 2).to(torch.float8_e4m3fn)
        stored[f"{name}_scale_inv"] = torch.full([size // 16 for size in exact[name].shape], 2.0)
        exact[name] = 2 * stored[name].float()
    for folder, weights in ((plain, exact), (packed, stored)):
        save_file(
            {name: values.clone() for name, values in weights.items()}, Path(folder, "model.safetensors")
        )
    configure(packed, quantization_config={"quant_method": "fp8", "weight_block_size": [16, 16]})
    assert_same_results(tmp_path, packed, plain)
    assert fetched == []


def test_mxfp4_weights_are_dequantized_and_not_given_to_a_kernel(tmp_path, fetched, monkeypatch):
    monkeypatch.setattr("transformers.quantizers.quantizer_mxfp4.is_triton_available", lambda *_: True)
    plain, packed = (tiny.save(tmp_path / name, "gpt_oss", intermediate_size=32) for name in ("a", "b"))
    exact, stored = (load_file(Path(folder, "model.safetensors")) for folder in (plain, packed))
    for name in [name for name in exact if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, _, outputs = stored.pop(name).shape
        codes = torch.randint(5, (experts, outputs, 1, 16), dtype=torch.uint8)  # Each stands for half itself.
        stored[f"{name}_blocks"] = codes + 16 * codes
        stored[f"{name}_scales"] = torch.full((experts, outputs, 1), 127 - 3, dtype=torch.uint8)
        exact[name] = (codes[:, :, 0].repeat_interleave(2, -1) / 2 * 2**-3).mT.contiguous()
    for folder, weights in ((plain, exact), (packed, stored)):
        save_file(
            {name: values.clone() for name, values in weights.items()}, Path(folder, "model.safetensors")
        )
    configure(packed, quantization_config={"quant_method": "mxfp4"})
    assert_same_results(tmp_path, packed, plain)
    assert fetched == []


@pytest.mark.parametrize("method", ["__init__", "forward"])
@pytest.mark.parametrize("module", [kernels, library], ids=["kernels", "transformers"])
def test_a_model_that_cannot_do_without_a_kernel_is_refused(
    tmp_path, model, fetched, monkeypatch, module, method
):
    stock = getattr(modeling_llama.LlamaMLP, method)

    def with_kernel(*arguments):
        module.get_kernel("example/activation", version=1)
        return stock(*arguments)

    monkeypatch.setattr(modeling_llama.LlamaMLP, method, with_kernel)
    with pytest.raises(AttnlakeError, match="needs the kernel example/activation from the hub"):
        api.ingest(tmp_path, model=model, **ONE)
    assert fetched == []
    with pytest.raises(ConnectionError):  # The user's own code can still have kernels afterwards.
        module.get_kernel("example/activation", version=1)


def test_a_loaded_model_is_refused_while_it_runs_a_kernel(tmp_path, model):
    class Kernel(torch.nn.Module):
        def forward(self, hidden_states):
            return hidden_states

    class Repository:
        layer_name = "Kernel"

        def load(self):
            return Kernel

    loaded = AutoModelForCausalLM.from_pretrained(model, use_kernels=False)
    with kernels.use_kernel_mapping({"RMSNorm": {"cpu": Repository()}}, inherit_mapping=False):
        kernels.kernelize(loaded, mode=kernels.Mode.INFERENCE, device="cpu")
    with pytest.raises(AttnlakeError, match=r"runs kernels from the hub.*use_kernels=False"):
        api.ingest(tmp_path, model=loaded, tokenizer=tiny.tokenizer(), **ONE)
    loaded.reset_kernels()
    assert api.ingest(tmp_path, model=loaded, tokenizer=tiny.tokenizer(), **ONE).captures == 1


@pytest.mark.parametrize("trait", ["quantized", "experts"])
def test_a_loaded_model_that_may_use_a_kernel_fetched_earlier_is_refused(tmp_path, monkeypatch, trait):
    loaded = tiny.model()
    loaded.is_quantized = trait == "quantized"
    loaded.config._experts_implementation = "sonicmoe" if trait == "experts" else None
    monkeypatch.setattr(kernels, "get_loaded_kernels", lambda: ["a kernel"])
    with pytest.raises(AttnlakeError, match="from the hub, which a lake cannot record"):
        api.ingest(tmp_path, model=loaded, tokenizer=tiny.tokenizer(), **ONE)
