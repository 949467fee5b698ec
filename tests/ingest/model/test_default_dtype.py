"""Which dtype a model runs in, and that the lake records that one."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

import standin
import tiny
from attnlake import api
from attnlake.ingest.checks import trial
from attnlake.ingest.model import default_dtype, loading, memory, precision
from attnlake.ingest.model.checkpoint import Checkpoint
from attnlake.store import AttnlakeError, Lake
from tiers import slow_after

ONE = {"label": "m", "family": "logistic-3.9", "realizations": 1, "lengths": 12}
SMALL_GPU = 50 * 10**6
"""It holds `large` in 16 bits, and not its 53 MB of float32."""


def large(folder, dtype=torch.bfloat16, change=None):
    """Save a model whose size is nearly all in a table that no pass reads much of."""
    made = tiny.model("gpt2", n_positions=410_000, initializer_range=0.05)
    if change:
        with torch.no_grad():
            change(made.transformer.h[0])
    return tiny.save(folder, made=made.to(dtype))


def sharpen(block, size):
    """Give it large keys that differ little, as Pythia has. Rounding them moves its attention."""
    block.attn.c_attn.bias[7:64:8] = size
    block.attn.c_attn.weight[:, 7:32:8] = 0


def recorded(lake):
    model = Lake(lake).catalog().models["m"]
    return model.dtype, model.precision


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return large(tmp_path_factory.mktemp("sound"))


@pytest.fixture(scope="module")
def fragile(tmp_path_factory):
    """It fails the check in both 16-bit types."""
    return large(tmp_path_factory.mktemp("fragile"), change=lambda block: sharpen(block, 300))


@pytest.fixture
def loads(monkeypatch):
    """The dtype of each model that was loaded."""
    dtypes, load = [], loading.load_model

    def noting(*arguments):
        model = load(*arguments)
        dtypes.append(str(model.dtype).removeprefix("torch."))
        return model

    monkeypatch.setattr(loading, "load_model", noting)
    return dtypes


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_a_16_bit_checkpoint_runs_in_float32_on_a_gpu_and_gives_the_results_of_the_cpu(tmp_path, kind):
    model = tiny.save(tmp_path / "model", made=tiny.model().bfloat16())
    with getattr(standin, kind)():
        api.ingest(tmp_path / "ours", model=model, **ONE)
    api.ingest(tmp_path / "theirs", model=model, device="cpu", **ONE)
    assert recorded(tmp_path / "ours") == ("float32", "single")
    ours, theirs = (
        Lake(tmp_path / name).hidden("m", "logistic-3.9", 0, 12, 2) for name in ("ours", "theirs")
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("kind", slow_after(1, ["cuda", "mps"]))
def test_a_model_that_is_too_large_for_float32_runs_in_16_bits_that_pass(tmp_path, sound, loads, kind):
    with getattr(standin, kind)(memory=SMALL_GPU):
        api.ingest(tmp_path, model=sound, **ONE)
    assert (recorded(tmp_path), loads) == (("bfloat16", "half"), ["bfloat16"])


def test_the_cpu_follows_the_same_rule(tmp_path, sound, monkeypatch):
    monkeypatch.setattr(memory, "_control_group_limits", lambda: [SMALL_GPU])
    api.ingest(tmp_path, model=sound, device="cpu", **ONE)
    assert recorded(tmp_path) == ("bfloat16", "half")


@pytest.mark.slow
@pytest.mark.parametrize(("device", "dtype"), [("cuda", "float32"), ("cuda:1", "bfloat16")])
def test_several_gpus_count_together_unless_one_is_named(tmp_path, monkeypatch, device, dtype):
    made = tiny.model(num_hidden_layers=4, initializer_range=0.05)
    model = tiny.save(tmp_path / "model", made=made.bfloat16())
    for module in (default_dtype, loading):  # Each GPU then has room for 300 kB of its 480 kB in float32.
        monkeypatch.setattr(module, "WEIGHTS_SHARE", 300_000 / SMALL_GPU)
    with standin.cuda(gpus=2, memory=SMALL_GPU) as gpus:
        api.ingest(tmp_path / "lake", model=model, device=device, **ONE)
    assert recorded(tmp_path / "lake")[0] == dtype
    assert [gpu.allocations > 100 for gpu in gpus] == [device == "cuda", True]


def test_it_is_the_workers_whose_memory_counts_and_who_run_the_check(tmp_path, sound, monkeypatch):
    def is_worker():
        return threading.current_thread().name.startswith("worker")

    monkeypatch.setattr(memory, "_control_group_limits", lambda: [SMALL_GPU] if is_worker() else [])
    monkeypatch.setattr(loading, "free_memory", lambda: is_worker() or pytest.fail("The client loaded it."))
    with ThreadPoolExecutor(1, "worker") as workers:
        api.ingest(tmp_path, model=sound, scheduler=workers, device="cpu", **ONE)
    assert recorded(tmp_path)[0] == "bfloat16"


@pytest.mark.slow
def test_the_other_16_bit_type_is_used_if_it_alone_passes(tmp_path, loads):
    model = large(tmp_path / "model", change=lambda block: sharpen(block, 30))
    with standin.cuda(memory=SMALL_GPU):
        api.ingest(tmp_path / "lake", model=model, **ONE)
    assert (recorded(tmp_path / "lake")[0], loads) == ("float16", ["bfloat16", "float16"])


@pytest.mark.slow
def test_a_model_that_overflows_in_float16_runs_in_bfloat16(tmp_path):
    model = large(tmp_path / "model", torch.float32, lambda block: block.mlp.c_proj.bias[:1].fill_(1e5))
    with standin.cuda(memory=SMALL_GPU):
        api.ingest(tmp_path / "lake", model=model, **ONE)
    assert recorded(tmp_path / "lake")[0] == "bfloat16"


def test_a_model_that_passes_in_neither_is_refused_and_nothing_is_stored(tmp_path, fragile):
    message = r"cannot run in float32.*In bfloat16, it fails on attention.*In float16.*pass --dtype bfloat16"
    with standin.cuda(memory=SMALL_GPU), pytest.raises(AttnlakeError, match=message):
        api.ingest(tmp_path / "lake", model=fragile, **ONE)
    assert not (tmp_path / "lake").exists()


def test_16_bits_whose_rounding_cannot_be_measured_are_refused(tmp_path, sound, monkeypatch):
    def refuse(*_):
        raise RuntimeError("This kernel takes only 16 bits.")

    monkeypatch.setattr(precision.Float32Mode, "__torch_dispatch__", refuse)
    with standin.cuda(memory=SMALL_GPU), pytest.raises(AttnlakeError, match=r"cannot be measured.*--dtype"):
        api.ingest(tmp_path, model=sound, **ONE)


@pytest.mark.parametrize(("option", "gpu_memory"), [("dtype", 10**10), ("gpu_dtype", SMALL_GPU)])
def test_a_dtype_that_the_user_chose_is_used_unchecked(tmp_path, fragile, option, gpu_memory):
    with standin.cuda(memory=gpu_memory):
        api.ingest(tmp_path, model=fragile, **ONE | {option: "bfloat16"})
    assert recorded(tmp_path)[0] == "bfloat16"


@pytest.mark.slow
def test_a_name_keeps_its_dtype_on_other_hardware(tmp_path, fragile, loads):
    with standin.cuda(memory=SMALL_GPU):
        api.ingest(tmp_path, model=fragile, dtype="bfloat16", **ONE)  # As release 0.2 chose by default.
        api.ingest(tmp_path, model=fragile, **ONE | {"lengths": 14})
    with standin.cuda():
        api.ingest(tmp_path, model=fragile, **ONE | {"lengths": 16})
        api.intervene(tmp_path, edit="skip", horizon=4, lengths=16)
    assert (recorded(tmp_path)[0], loads) == ("bfloat16", ["bfloat16"] * 4)


@pytest.mark.slow
def test_a_shard_that_loses_the_race_for_a_name_takes_the_dtype_of_the_winner(tmp_path, sound, monkeypatch):
    options, choose = ONE | {"model": sound, "realizations": 2}, trial._first_dtype_that_passes

    def overtaken(*arguments):
        dtype = choose(*arguments)
        api.ingest(tmp_path, shard="1/2", dtype="float16", **options)
        return dtype

    monkeypatch.setattr(trial, "_first_dtype_that_passes", overtaken)
    with standin.cuda(memory=SMALL_GPU):
        api.ingest(tmp_path, shard="0/2", **options)
    assert (recorded(tmp_path)[0], len(api.sql(tmp_path, "from keys"))) == ("float16", 2)


def test_a_dry_run_loads_no_weights_and_estimates_the_dtype_that_fits(tmp_path, sound, loads):
    with standin.cuda(memory=SMALL_GPU):
        estimates = [
            api.ingest(tmp_path, model=sound, dry_run=True, dtype=d, **ONE) for d in (None, "float16")
        ]
    assert (estimates[0], loads) == (estimates[1], [])


@pytest.fixture
def four_bit(tmp_path, monkeypatch):
    """A checkpoint that loads as one of bitsandbytes does: in the dtype that it was saved in."""
    plain = tiny.save(tmp_path / "plain", made=tiny.model(initializer_range=0.05).bfloat16())
    folder = tiny.save(tmp_path / "model", made=tiny.model().bfloat16())
    settings = {"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": True}}
    file, load = Path(folder, "config.json"), AutoModelForCausalLM.from_pretrained
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))
    monkeypatch.setattr(
        AutoModelForCausalLM,
        "from_pretrained",
        lambda _, **options: load(plain, **options | {"dtype": "auto"}),
    )
    return folder


def test_a_bitsandbytes_checkpoint_is_recorded_in_the_dtype_that_it_loads_in(tmp_path, four_bit, loads):
    api.ingest(tmp_path / "lake", model=four_bit, **ONE)
    assert (recorded(tmp_path / "lake"), loads) == (("bfloat16", "half"), ["bfloat16"])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_dtype_that_the_checkpoint_ignores_is_refused(tmp_path, four_bit, dtype):
    with pytest.raises(AttnlakeError, match=rf"cannot run in {dtype}.*Pass --dtype bfloat16"):
        api.ingest(tmp_path / "lake", model=four_bit, dtype=dtype, **ONE)
    assert not (tmp_path / "lake").exists()


def test_4_bit_layers_of_a_float32_model_multiply_in_float32(model, monkeypatch):
    monkeypatch.setattr(torch.nn.Linear, "compute_dtype", torch.float16, raising=False)
    assert loading.load_model(Checkpoint(model, ""), "float32", "cpu").lm_head.compute_dtype == torch.float32


@pytest.mark.parametrize(
    ("settings", "gigabytes"),
    [(None, 27.0), ({"quant_method": "gptq", "bits": 4}, 5.1), ({"quant_method": "fp8"}, 27.0)],
)
def test_quantized_weights_count_at_the_size_that_they_have_once_loaded(tmp_path, settings, gigabytes):
    AutoConfig.for_model("llama", quantization_config=settings).save_pretrained(tmp_path)  # Llama-2-7B.
    size = loading.measure_weights(Checkpoint(str(tmp_path), ""))
    assert round(size.bytes_in("float32") / 10**9, 1) == gigabytes
