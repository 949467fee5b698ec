"""Making torch, transformers and accelerate believe that this machine has the stand-in's GPUs."""

import threading
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

import accelerate  # noqa: F401  # A library that is first imported on the stand-in would remember its GPUs.
import safetensors
import torch
import transformers.modeling_utils
from transformers.utils import import_utils

from standin.gpu import Gpu
from standin.tensors import Placement, named_device

_MEMORY = 2**34
_CARD = {"major": 9, "minor": 0, "memory_clock_rate": 2_000_000, "memory_bus_width": 4096}


@contextmanager
def cuda(gpus=1, memory=_MEMORY):
    """Give this process some CUDA devices, each with `memory` bytes. It yields the list of them."""
    cards = [Gpu(f"cuda:{index}", memory) for index in range(gpus)]

    def card(device=None):
        return cards[named_device(device or 0).index or 0]

    def properties(device=None):
        return SimpleNamespace(total_memory=card(device).memory, **_CARD)

    answers = {
        "is_available": lambda: True,
        "is_initialized": lambda: True,
        "empty_cache": lambda: None,
        "manual_seed_all": lambda seed: None,
        "get_device_capability": lambda device=None: (9, 0),
        "get_device_name": lambda device=None: "Stand-in",
        "device_count": lambda: gpus,
        "current_device": lambda: 0,
        "_exchange_device": lambda index: 0,
        "_maybe_exchange_device": lambda index: 0,
        "current_stream": card,
        "synchronize": lambda device=None: card(device).synchronize(),
        "get_device_properties": properties,
        "mem_get_info": lambda device=None: (card(device).memory - card(device).used, card(device).memory),
        "memory_allocated": lambda device=None: card(device).used,
        "memory_reserved": lambda device=None: card(device).used,
        "is_current_stream_capturing": lambda: False,
    }
    with mock.patch.multiple(torch.cuda, **answers), _machine(cards):
        yield cards


@contextmanager
def split_over_two():
    """Give this process two CUDA devices, and spread every model that is loaded over both.

    Accelerate moves the tensors between them, as it does for a model that is too large for one.
    """
    with cuda(gpus=2) as cards, mock.patch.object(transformers.modeling_utils, "_get_device_map", _halves):
        yield cards


@contextmanager
def mps(memory=_MEMORY):
    """Give this process an MPS device with `memory` bytes, and no CUDA. It yields a list of that one GPU."""
    gpus = [Gpu("mps:0", memory)]

    def open_on_cpu(*args, **kwargs):  # The real safetensors would write straight into Metal's buffers.
        return safetensors.safe_open(*args, **kwargs | {"device": "cpu"})

    with (
        mock.patch.multiple(torch.cuda, is_available=lambda: False, device_count=lambda: 0),
        mock.patch.multiple(torch.mps, recommended_max_memory=lambda: memory, empty_cache=lambda: None),
        mock.patch.object(torch.backends.mps, "is_available", return_value=True),
        mock.patch("attnlake.ingest.model.loading.safe_open", open_on_cpu),
        mock.patch.object(torch, "Event"),  # All work is done at once, so there is nothing to wait for.
        _machine(gpus),
    ):
        yield gpus


@contextmanager
def _machine(gpus):
    run_thread = threading.Thread.run

    def run_with_placement(thread):  # A torch mode holds only in the thread that entered it.
        with Placement(gpus):
            run_thread(thread)

    accelerator = {
        "current_accelerator": lambda *_, **__: torch.device(gpus[0].device.type),
        "is_available": lambda: True,
    }
    with ExitStack() as undo:
        _forget_devices()
        undo.callback(_forget_devices)
        undo.enter_context(mock.patch.multiple(torch.accelerator, **accelerator))
        undo.enter_context(mock.patch.object(threading.Thread, "run", run_with_placement))
        # It only reserves memory to load faster, and takes every GPU to have more than a gigabyte.
        undo.enter_context(
            mock.patch.multiple(transformers.modeling_utils, caching_allocator_warmup=lambda *_: None)
        )
        undo.enter_context(Placement(gpus))
        yield


def _halves(model, *_):
    """Return a device map that puts the second half of the blocks, and what follows them, on GPU 1."""
    lists = (name for name, module in model.named_modules() if isinstance(module, torch.nn.ModuleList))
    stack = next(lists)
    middle = f"{stack}.{len(model.get_submodule(stack)) // 2}"
    parents = {"", stack, stack.rpartition(".")[0]}
    places, gpu = {}, 0
    for name, _ in model.named_modules():
        gpu = 1 if name == middle else gpu
        if name not in parents and name.rpartition(".")[0] in parents:
            places[name] = gpu
    return places | ({"lm_head": 0} if model.config.tie_word_embeddings else {})


def _forget_devices():
    """Clear what transformers has cached about this machine's devices."""
    for name, function in vars(import_utils).items():
        if any(word in name for word in ("cuda", "mps", "accelerator", "gpu")) and hasattr(
            function, "cache_clear"
        ):
            function.cache_clear()
