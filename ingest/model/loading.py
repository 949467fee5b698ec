"""Loading configurations, tokenizers and weights."""

import importlib.util
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
import transformers.modeling_utils
from safetensors import safe_open
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForMultimodalLM,
    AutoTokenizer,
)

from attnlake.ingest.model import hub_kernels
from attnlake.ingest.model.architecture import quantization, unsupported
from attnlake.ingest.model.checkpoint import ADAPTER_CONFIG, Checkpoint
from attnlake.ingest.model.devices import free_memory
from attnlake.ingest.model.failures import DtypeError, explaining_failures
from attnlake.ingest.model.memory import WEIGHTS_SHARE, is_full_memory, reporting_full_memory
from attnlake.ingest.model.precision import NARROW
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import abridge


@dataclass(frozen=True)
class WeightsSize:
    """The amount of memory that a model's weights take."""

    plain_values: int
    """The number of weights that are held in the dtype that the model runs in."""
    quantized_bytes: int = 0

    def bytes_in(self, dtype: str) -> int:
        value_bytes: int = getattr(torch, dtype).itemsize
        return self.plain_values * value_bytes + self.quantized_bytes


def load_config(checkpoint: Checkpoint) -> Any:
    if checkpoint.model is not None:
        return checkpoint.model.config
    holds_adapter = checkpoint.base or (checkpoint.is_folder and checkpoint.file(ADAPTER_CONFIG))
    if holds_adapter and not importlib.util.find_spec("peft"):
        raise AttnlakeError(
            f"{checkpoint.location} holds a PEFT adapter, which needs peft: pip install peft."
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
    # If the files are missing, transformers makes up a tokenizer of special tokens alone.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise AttnlakeError(f"{checkpoint.location} has no tokenizer. Save one there with `save_pretrained`.")
    return tokenizer


def measure_weights(checkpoint: Checkpoint) -> WeightsSize:
    """Find the size of a model's weights from its configuration, without reading them."""
    if checkpoint.model is not None:
        return WeightsSize(sum(weights.numel() for weights in checkpoint.model.parameters()))
    config = load_config(checkpoint)
    loader = _loader(config, checkpoint.location)
    with _loading(checkpoint), torch.device("meta"):
        options = hub_kernels.plain_implementations() | {"trust_remote_code": checkpoint.trust_remote_code}
        model = loader.from_config(config, **options)
    values = sum(weights.numel() for weights in model.parameters())
    if not (bits := _quantized_bits(config)):
        return WeightsSize(values)
    ends = (model.get_input_embeddings(), model.get_output_embeddings())
    plain = sum(weights.numel() for weights in {weights for end in ends for weights in end.parameters()})
    # One more bit a weight allows for the scales, which are stored beside them.
    return WeightsSize(plain, (values - plain) * (bits + 1) // 8)


def load_model(checkpoint: Checkpoint, dtype: str, device: str) -> Any:
    if checkpoint.model is not None:
        return checkpoint.model
    if checkpoint.base:
        return _with_adapter(load_model(checkpoint.base, dtype, device), checkpoint, dtype, device)
    free_memory()
    config, placement = load_config(checkpoint), device
    if device == "cuda" and torch.cuda.device_count() > 1:
        needed = measure_weights(checkpoint).bytes_in(dtype)
        placement = "auto" if needed > WEIGHTS_SHARE * torch.cuda.mem_get_info()[0] else device
    loader = _loader(config, checkpoint.location)
    with (
        _loading(checkpoint),
        reporting_full_memory(checkpoint.location, dtype, device),
        _without_mapping(),
        _raising_full_memory(),
    ):
        model, report = loader.from_pretrained(
            checkpoint.location,
            dtype=getattr(torch, dtype),
            device_map=placement,
            output_loading_info=True,
            **hub_kernels.loading_options(config),
            **checkpoint.loading_options,
        )
    if missing := sorted(report["missing_keys"]):
        raise AttnlakeError(
            f"{checkpoint.location} lacks weights that would be left random ({abridge(missing, 3)}). "
            "Use a whole causal language model."
        )
    _check_dtype(model, dtype, checkpoint.location)
    for module in model.modules():
        if dtype == "float32" and getattr(module, "compute_dtype", None) in NARROW:
            module.compute_dtype = torch.float32  # A 4-bit layer would otherwise multiply in 16 bits.
    return model


def _loader(config: Any, location: str) -> Any:
    """Return the class of transformers that loads a checkpoint with its language-model head.

    A checkpoint that also reads images or sound, as Mistral Small 3 does, may have no causal-LM class. Its
    own class, given tokens alone, runs just the text model.
    """
    if "AutoModelForCausalLM" in getattr(config, "auto_map", {}):
        return AutoModelForCausalLM
    loaders: tuple[Any, ...] = (AutoModelForCausalLM, AutoModelForImageTextToText, AutoModelForMultimodalLM)
    for loader in loaders:
        if type(config) in loader._model_mapping:
            return loader
    reason = "holds a text model that transformers cannot load as a language model"
    raise unsupported(location, config.model_type, reason)


def _quantized_bits(config: Any) -> int | None:
    """Return the bits that a quantized weight takes in memory, or None if they are not known to be fewer."""
    settings = {} if hub_kernels.is_dequantized(config) else quantization(config)
    if settings.get("load_in_4bit"):
        return 4
    bits = 8 if settings.get("load_in_8bit") else settings.get("bits")
    return bits if isinstance(bits, int) else None


def _check_dtype(model: Any, dtype: str, location: str) -> None:
    """Refuse a model that was not loaded in the dtype asked for, since that is what the lake records."""
    dtypes = [model.dtype, *(weights.dtype for weights in model.parameters())]
    narrowest = next((each for each in dtypes if each in NARROW), model.dtype)
    if (loaded := str(narrowest).removeprefix("torch.")) != dtype:
        raise DtypeError(
            f"{location} cannot run in {dtype}: transformers loads it in {loaded}, as it does with some "
            f"quantized checkpoints. Pass --dtype {loaded}. If the lake has this name in {dtype}, add a new "
            "--label."
        )


def _with_adapter(model: Any, adapter: Checkpoint, dtype: str, device: str) -> Any:
    with _loading(adapter), reporting_full_memory(adapter.location, dtype, device):
        from peft import PeftModel  # It may import bitsandbytes, which then asks for a hub kernel.

        with warnings.catch_warnings():
            # PEFT only warns of the weights that it leaves as they were initialised.
            warnings.filterwarnings("error", "Found missing adapter keys")
            return PeftModel.from_pretrained(model, adapter.location, **adapter.hub_options)


@contextmanager
def _loading(checkpoint: Checkpoint) -> Iterator[None]:
    """Explain any failure to load, and silence transformers, since attnlake checks what it would warn of."""
    logging = transformers.utils.logging
    verbosity, hook = logging.get_verbosity(), logging.set_tqdm_hook(_without_bar)
    logging.set_verbosity_error()
    try:
        with explaining_failures(checkpoint.location), hub_kernels.refusing_downloads(checkpoint.location):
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


@contextmanager
def _raising_full_memory() -> Iterator[None]:
    """Let a full memory be seen while weights are merged or dequantized.

    transformers keeps only the text of an error there, and ends with one that names no cause.
    """
    report = transformers.modeling_utils.log_state_dict_report  # type: ignore[attr-defined]

    def reporting(*args: Any, **kwargs: Any) -> Any:
        for error in map(RuntimeError, kwargs["loading_info"].conversion_errors.values()):
            if is_full_memory(error):
                raise error
        return report(*args, **kwargs)

    with mock.patch.object(transformers.modeling_utils, "log_state_dict_report", reporting):
        yield


def _without_bar(factory: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return factory(*args, **kwargs | {"disable": True})
