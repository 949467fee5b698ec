"""The stand-in GPU refuses what a real one refuses. Otherwise the tests that run on it could not fail."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import standin
from attnlake import api
from attnlake.ingest.capture import pooling
from attnlake.ingest.model import transfer
from attnlake.store import AttnlakeError

MIXED = {
    "sum": lambda here, there: here + there,
    "product": lambda here, there: torch.nn.functional.linear(here, there),
    "concatenation": lambda here, there: torch.cat([here, there]),
    "mask": lambda here, there: here.masked_fill(there > 0, 0),
    "keyword": lambda here, there: torch.add(here, other=there),
    "view": lambda here, there: here.T[0] * there[0],
    "parameter": lambda here, there: torch.nn.Parameter(here) * there,
    "indexed values": lambda here, there: here.__setitem__([0, 1], there),
    "index from a GPU": lambda here, there: there[here.long()],
    "scalar on a GPU": lambda here, there: here.sum() * there,
    "scalar changed in place": lambda here, there: there.sum().add_(here.sum()),
}


@pytest.mark.parametrize("other", ["cpu", "cuda:1"])
@pytest.mark.parametrize("operation", MIXED)
def test_tensors_on_two_devices_do_not_mix(operation, other):
    with standin.cuda(gpus=2):
        here = torch.eye(2, device="cuda")
        MIXED[operation](here, here.clone())
        with pytest.raises(RuntimeError, match="same device"):
            MIXED[operation](here, torch.eye(2, device=other))


def test_a_gpu_takes_scalars_indices_and_copies_from_the_cpu():
    with standin.cuda():
        values = torch.zeros(3, device="cuda")
        values[1:] = torch.tensor([1.0, 2.0])
        picked = values[torch.tensor([2, 1])] * torch.tensor(10.0)
        assert (str(picked.device), picked.is_cuda, picked.is_cpu) == ("cuda:0", True, False)
        assert picked.cpu().numpy().tolist() == [20, 10]


def test_moving_a_tensor_copies_it():
    original = torch.zeros(2)
    with standin.cuda():
        original.cuda().add_(1)
        torch.as_tensor(original, device="cuda").add_(1)
        assert (original.is_cpu, original.tolist()) == (True, [0, 0])


@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize("convert", [torch.Tensor.numpy, np.asarray])
def test_numpy_cannot_read_a_gpu(kind, convert):
    with getattr(standin, kind)(), pytest.raises(TypeError, match="to numpy"):
        convert(torch.ones(2).to(kind) + 1)


@pytest.mark.parametrize(
    "widen",
    [
        lambda: torch.ones(2, device="mps").double(),
        lambda: torch.ones(2, device="mps").sum(dtype=torch.float64),
        lambda: torch.ones(2, dtype=torch.float64).to("mps"),
        lambda: torch.tensor(np.ones(2), device="mps"),
    ],
)
def test_mps_has_no_float64(widen):
    with standin.mps(), pytest.raises(TypeError, match="float64"):
        widen()


@pytest.mark.parametrize(("kind", "error"), [("cuda", torch.OutOfMemoryError), ("mps", RuntimeError)])
def test_memory_fills_and_is_given_back(kind, error):
    with getattr(standin, kind)(memory=1000) as [gpu]:
        held = torch.zeros(200, device=kind)
        assert (held[:100].shape, gpu.used) == ((100,), 800)
        with pytest.raises(error, match="out of memory") as raised:
            held + 1
        assert raised.type is error
        del held, raised
        assert gpu.used == 0


def test_a_copy_that_does_not_block_is_wrong_until_it_is_waited_for():
    with standin.cuda():
        copy = torch.ones(1, device="cuda").to("cpu", non_blocking=True)
        event = torch.cuda.current_stream().record_event()
        assert (event.query(), copy.isnan().item()) == (False, True)
        event.synchronize()
        assert (event.query(), copy.item()) == (True, 1)


def test_other_threads_see_the_gpus_and_a_missing_one_is_refused():
    with standin.cuda(gpus=2), ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: str(torch.ones(1, device="cuda:1").device)).result() == "cuda:1"
        with pytest.raises(RuntimeError, match="no device cuda:2"):
            torch.ones(1, device="cuda:2")


def test_the_machine_is_as_it_was_afterwards():
    before = torch.cuda.is_available(), torch.backends.mps.is_available()
    with standin.cuda(), standin.mps():
        pass
    assert (torch.cuda.is_available(), torch.backends.mps.is_available()) == before


@pytest.mark.parametrize(
    ("target", "name", "mistake", "message"),
    [
        (pooling, "to_device", lambda values, _: values, "same device"),
        (transfer, "_to_cpu", lambda values: values, "to numpy"),
        (transfer.LayerTransfer, "is_done", property(lambda self: not self._copies.clear()), "not finite"),
    ],
)
def test_a_mistake_in_the_capture_code_shows(tmp_path, model, monkeypatch, target, name, mistake, message):
    monkeypatch.setattr(target, name, mistake)
    with standin.cuda(), pytest.raises((RuntimeError, TypeError, AttnlakeError), match=message):
        api.ingest(tmp_path, model=model, family="constant", realizations=1, lengths=4)
