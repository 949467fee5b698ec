"""A full memory gives a clear error wherever it strikes, and the checks in float32 need little of it."""

from contextlib import nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoModelForCausalLM

import standin
import tiny
from attnlake import api
from attnlake.compute import solving
from attnlake.ingest.capture.pooling import Pooling
from attnlake.ingest.model import attention, cpu, memory, precision, probe
from attnlake.ingest.model.network import Network
from attnlake.store import AttnlakeError

ONE = {"label": "m", "family": "logistic-3.9", "realizations": 1, "lengths": 30}
FULL = {
    "cuda": torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."),
    "cublas": RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    "mps": RuntimeError("MPS backend out of memory (MPS allocated: 17.00 GB)."),
    "mps buffer": RuntimeError("Invalid buffer size: 20.00 GB"),
    "cpu": RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes."),
    "python": MemoryError(),
}


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


class Largest(TorchDispatchMode):
    """Within it, `values` is the size of the largest float32 tensor that has been made."""

    values = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        made = [each for each in tree_leaves(result) if getattr(each, "dtype", None) == torch.float32]
        self.values = max([self.values, *(each.numel() for each in made)])
        return result


@pytest.mark.parametrize("error", FULL)
def test_a_full_memory_at_load_is_not_blamed_on_the_checkpoint(tmp_path, model, monkeypatch, error):
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", raising(FULL[error]))
    with pytest.raises(AttnlakeError, match=r"does not fit in the free memory.*16-bit --dtype"):
        api.ingest(tmp_path, model=model, **ONE)


def test_a_full_memory_while_experts_are_merged_is_not_blamed_on_the_checkpoint(tmp_path, monkeypatch):
    model = tiny.save(tmp_path / "model", "mixtral", **tiny.GROUPED)
    monkeypatch.setattr("transformers.core_model_loading.MergeModulelist.convert", raising(FULL["cuda"]))
    with pytest.raises(AttnlakeError, match="does not fit in the free memory"):
        api.ingest(tmp_path / "lake", model=model, **ONE)


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_a_gpu_that_fills_in_a_long_pass_keeps_what_was_done(tmp_path, model, kind):
    with getattr(standin, kind)(memory=3 * 10**6):
        api.ingest(tmp_path, model=model, **ONE)
        with pytest.raises(AttnlakeError, match=rf"ran out of memory on {kind}.*--lengths.*16-bit --dtype"):
            api.ingest(tmp_path, model=model, **ONE | {"lengths": 600})
    assert api.sql(tmp_path, "select n from keys").item() == 30


def test_a_cpu_that_fills_in_a_pass_gives_the_same_error(tmp_path, model, monkeypatch):
    monkeypatch.setattr(Pooling, "hidden", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with standin.cuda(), pytest.raises(AttnlakeError, match="ran out of memory on cpu"):
        api.ingest(tmp_path, model=model, **ONE)


@pytest.mark.parametrize("error", ["cuda", "mps", "cpu"])
@pytest.mark.parametrize(
    ("place", "name"),
    [
        (attention.GeneralPathHeads, "groups"),  # The probe's first pass.
        (attention.FastPathHeads, "output"),  # The trial of the fast path.
        (precision.Float32Mode, "__torch_dispatch__"),  # The trial of float32.
        (torch.Tensor, "log_softmax"),  # Scores and forecasts, outside the model's own call.
    ],
)
def test_a_full_memory_is_never_taken_for_a_trait_of_the_model(
    tmp_path, model, monkeypatch, place, name, error
):
    monkeypatch.setattr(place, name, raising(FULL[error]))
    with pytest.raises(AttnlakeError, match="Stop whatever else uses that memory") as raised:
        api.ingest(tmp_path, model=model, dtype="bfloat16", score=True, **ONE)
    assert "--dtype" not in str(raised.value)  # It has 16 bits already.
    assert ("--lengths" in str(raised.value)) == (name == "log_softmax")  # The probes are short already.


def test_a_full_memory_in_an_edit_or_a_loaded_model_is_named(lake, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "log_softmax", raising(FULL["mps"]))
    with pytest.raises(AttnlakeError, match="ran out of memory"):
        api.intervene(lake, edit="skip", horizon=4)
    monkeypatch.setattr(Network, "run", raising(FULL["mps"]))
    with pytest.raises(AttnlakeError, match="does not fit in the free memory"):
        api.ingest(tmp_path / "other", model=tiny.model(), tokenizer=tiny.tokenizer(), **ONE)


@pytest.mark.parametrize("error", [None, "cublas"])
def test_a_gpu_that_fills_in_an_eigensolve_is_named(lake, monkeypatch, error):
    monkeypatch.setattr(solving, "_SMALL", 0)
    if error:
        monkeypatch.setattr(torch.linalg, "eigh", raising(FULL[error]))
    with standin.cuda(memory=10**9 if error else 1000), pytest.raises(AttnlakeError, match="cuda ran out of"):
        api.compute(lake, device="cuda", recompute=True)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("has_bias", [False, True])
def test_the_head_of_a_large_model_is_never_widened_whole_off_the_cpu(has_bias, mode):
    """`meta` tensors take no memory, so the head can have the size of Llama-3-8B's."""
    head = torch.nn.Linear(4096, 128256, bias=has_bias, device="meta", dtype=torch.bfloat16)
    with mode(), Largest() as largest, precision.Float32Mode():
        logits = head(torch.empty(1, 8, 4096, device="meta"))
    assert (logits.shape, logits.dtype, 4 * largest.values) == ((1, 8, 128256), torch.float32, 8 * 2**20)


@pytest.mark.parametrize("mode", [nullcontext, torch.inference_mode])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [("gptj", {}), ("gpt_oss", {"num_local_experts": 8, "intermediate_size": 96})],
)
def test_a_biased_head_and_stacked_experts_are_widened_in_pieces_to_the_same_logits(
    monkeypatch, kind, settings, mode
):
    monkeypatch.setattr(cpu, "_WIDENED_AT_ONCE", 2000)
    narrow, ids = tiny.model(kind, **settings), list(range(3, 13))
    for weights in narrow.parameters():
        weights.data = weights.data.bfloat16()
    with mode(), Largest() as largest:
        logits = probe.in_float32(Network.of(narrow, "m")).run(ids, [9]).logits
    assert largest.values < max(weights.numel() for weights in narrow.parameters()) / 3
    with torch.no_grad():
        torch.testing.assert_close(
            logits, narrow.float()(torch.tensor([ids])).logits[0, -1:], atol=1e-4, rtol=0
        )


def test_the_estimate_counts_the_piece_that_is_widened(tmp_path, model):
    def estimate(dtype):
        return api.ingest(tmp_path, model=model, dry_run=True, dtype=dtype, forecast=5, **ONE).memory_bytes

    halved = 2 * tiny.model().num_parameters()
    assert estimate("bfloat16") == estimate("float32") - halved + 8 * 2**20


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job/step", "memory/job/memory.limit_in_bytes")],
)
def test_the_limit_of_a_container_or_a_slurm_job_is_the_memory_of_the_cpu(tmp_path, monkeypatch, line, file):
    (tmp_path / "own").write_text(f"{line}\n2:cpu:/other\n")
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("123456\n")
    (tmp_path / "memory.max").write_text("max\n")
    monkeypatch.setattr(memory, "_OWN_CONTROL_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CONTROL_GROUPS", tmp_path)
    assert memory.total_memory("cpu") == 123456
