"""Loading configurations, tokenizers and weights."""

import functools
import importlib.util
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
import transformers.modeling_utils
from safetensors import safe_open
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from attnlake.ingest.model.checkpoint import ADAPTER_CONFIG, Checkpoint
from attnlake.ingest.model.devices import free_memory
from attnlake.ingest.model.failures import explaining_failures
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import abridge


def load_config(checkpoint: Checkpoint) -> Any:
    if checkpoint.model is not None:
        return checkpoint.model.config
    holds_adapter = checkpoint.base or (checkpoint.is_folder and checkpoint.file(ADAPTER_CONFIG))
    if holds_adapter and not importlib.util.find_spec("peft"):
        raise AttnlakeError(
            f"{checkpoint.location} holds a PEFT adapter, which needs the peft extra: pip install '.[peft]'."
        )
    if checkpoint.base:
        return load_config(checkpoint.base)
    with _loading(checkpoint):
        return AutoConfig.from_pretrained(checkpoint.location, **checkpoint.loading_options)


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    if checkpoint.tokenizer is not None:
        return checkpoint.tokenizer
    if checkpoint.base and checkpoint.file("tokenizer_config.json") is None:
        return load_tokenizer(checkpoint.base)
    with _loading(checkpoint):
        tokenizer = AutoTokenizer.from_pretrained(checkpoint.location, **checkpoint.loading_options)
    if (
        len(tokenizer) <= len(tokenizer.all_special_ids) + 1
    ):  # What transformers makes up when files are missing.
        raise AttnlakeError(f"{checkpoint.location} has no tokenizer. Save one there with `save_pretrained`.")
    return tokenizer


def count_parameters(checkpoint: Checkpoint) -> int:
    model = checkpoint.model
    if model is None:
        with _loading(checkpoint), torch.device("meta"):
            config, trusted = load_config(checkpoint), checkpoint.trust_remote_code
            model = AutoModelForCausalLM.from_config(config, trust_remote_code=trusted)
    return sum(parameter.numel() for parameter in model.parameters())


def load_model(checkpoint: Checkpoint, dtype: str, device: str) -> Any:
    if checkpoint.model is not None:
        return checkpoint.model
    if checkpoint.base:
        return _with_adapter(load_model(checkpoint.base, dtype, device), checkpoint)
    free_memory()
    placement = device
    if device == "cuda" and torch.cuda.device_count() > 1:
        needed = count_parameters(checkpoint) * getattr(torch, dtype).itemsize
        placement = "auto" if needed > 0.8 * torch.cuda.mem_get_info()[0] else device
    with _loading(checkpoint), _without_mapping():
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            checkpoint.location,
            dtype=getattr(torch, dtype),
            device_map=placement,
            attn_implementation="eager",
            output_loading_info=True,
            **checkpoint.loading_options,
        )
    model, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise AttnlakeError(
            f"{checkpoint.location} lacks weights that would be left random ({abridge(missing, 3)}). "
            "Use a whole causal language model."
        )
    return model


def _with_adapter(model: Any, adapter: Checkpoint) -> Any:
    from peft import PeftModel

    with _loading(adapter), warnings.catch_warnings():
        # PEFT only warns of the weights that it leaves as they were initialised.
        warnings.filterwarnings("error", "Found missing adapter keys")
        return PeftModel.from_pretrained(model, adapter.location, **adapter.hub_options)


@functools.cache
def library_versions() -> dict[str, str]:
    from importlib.metadata import PackageNotFoundError, version

    versions = {name: version(name) for name in ("torch", "transformers", "tokenizers", "numpy", "zarr")}
    try:
        return {"attnlake": version("attnlake")} | versions
    except PackageNotFoundError:
        return {"attnlake": "not installed"} | versions


@contextmanager
def _loading(checkpoint: Checkpoint) -> Iterator[None]:
    """Quietly: what transformers would warn of is checked here, and refused if it matters."""
    logging = transformers.utils.logging
    verbosity, hook = logging.get_verbosity(), logging.set_tqdm_hook(_without_bar)
    logging.set_verbosity_error()
    try:
        with explaining_failures(checkpoint.location):
            yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)


@contextmanager
def _without_mapping() -> Iterator[None]:
    """Read each tensor of a checkpoint by itself, as transformers does on Windows.

    Elsewhere it maps the files, which then stay resident beside the weights that are converted from them.
    """

    def opening(*args: Any, **kwargs: Any) -> Any:
        return safe_open(*args, **kwargs | {"backend": "pread"})

    with mock.patch.object(transformers.modeling_utils, "safe_open", opening, create=True):
        yield


def _without_bar(factory: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return factory(*args, **kwargs | {"disable": True})
