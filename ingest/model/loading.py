"""Loading configurations, tokenizers and weights, and choosing where they run."""

import functools
import hashlib
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from attnlake.ingest.model.checkpoint import Checkpoint, explaining_failures
from attnlake.store.errors import AttnlakeError, abridge


def choose_device(device: str | None) -> str:
    """The device asked for, if this machine has it; by default the best that it has."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if device in (None, "auto"):
        return next(kind for kind, available in present.items() if available)
    kind, _, index = str(device).partition(":")
    if not present[kind] or int(index or -1) >= torch.cuda.device_count():
        raise AttnlakeError(f"PyTorch finds no {device} device here. Pass --device cpu, or leave it out.")
    return str(device)


def load_config(checkpoint: Checkpoint) -> Any:
    if checkpoint.model is not None:
        return checkpoint.model.config
    with _loading(checkpoint):
        return AutoConfig.from_pretrained(checkpoint.location, **checkpoint.loading_options)


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    if checkpoint.tokenizer is not None:
        return checkpoint.tokenizer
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
    placement = device
    if device == "cuda" and torch.cuda.device_count() > 1:
        needed = count_parameters(checkpoint) * getattr(torch, dtype).itemsize
        placement = "auto" if needed > 0.8 * torch.cuda.mem_get_info()[0] else device
    with _loading(checkpoint):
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


def fingerprint(model: Any, tokenizer: Any) -> str:
    """Identifies a loaded model by its settings, its weights and its vocabulary."""
    incidental = ("_name_or_path", "transformers_version", "architectures", "use_cache", "dtype")
    settings = {key: value for key, value in model.config.to_dict().items() if key not in incidental}
    vocabulary = tokenizer.get_vocab(), tokenizer.bos_token_id, tokenizer.eos_token_id
    total = hashlib.sha256(json.dumps([settings, vocabulary], sort_keys=True, default=str).encode())
    weights = dict(sorted(model.state_dict().items()))
    if any(tensor.is_meta for tensor in weights.values()):
        raise AttnlakeError("Some of the model's weights are offloaded. Save it, and ingest the folder.")

    def checksum(tensor: torch.Tensor) -> bytes:
        return hashlib.sha256(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data).digest()

    with ThreadPoolExecutor(min(8, torch.get_num_threads())) as pool:
        for name, part in zip(weights, pool.map(checksum, weights.values()), strict=True):
            total.update(name.encode() + part)
    return f"weights:{total.hexdigest()[:32]}"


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


def _without_bar(factory: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return factory(*args, **kwargs | {"disable": True})
