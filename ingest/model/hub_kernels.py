"""Keeping out hub kernels: compiled code that transformers and bitsandbytes download and run by themselves.

They need the network, and they change a model's numbers in a way that a lake has no record of.
"""

import functools
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import kernels  # type: ignore[import-untyped]
from transformers.integrations import hub_kernels
from transformers.quantizers.auto import AutoQuantizationConfig

from attnlake.ingest.model.architecture import quantization
from attnlake.store.errors import AttnlakeError

_UNPACKED_METHODS = ("fp8", "metal", "mxfp4", "mxfp8")
"""The ways of quantizing that multiply with hub kernels, unless weights are dequantized as they load."""
_PLAIN_EXPERTS = (None, "auto", "eager", "batched_mm", "grouped_mm")

_guarded_model: ContextVar[str | None] = ContextVar("guarded_model", default=None)


def plain_implementations() -> dict[str, Any]:
    """Return the options that overrule a `config.json` which names a kernel for attention or for experts."""
    return {"attn_implementation": "eager", "experts_implementation": None}


def loading_options(config: Any) -> dict[str, Any]:
    """Return the options with which `from_pretrained` gives a model that uses PyTorch's own operations."""
    options = plain_implementations() | {"use_kernels": False}
    if is_dequantized(config):
        settings = quantization(config) | {"dequantize": True}
        options["quantization_config"] = AutoQuantizationConfig.from_dict(settings)
    return options


def is_dequantized(config: Any) -> bool:
    """Return whether the checkpoint's quantized weights become ordinary ones as they are loaded."""
    return quantization(config).get("quant_method") in _UNPACKED_METHODS


@contextmanager
def refusing_downloads(name: str) -> Iterator[None]:
    """Make it an error to ask for a hub kernel. A library that can do without the kernel then falls back."""
    _install_guard()
    token = _guarded_model.set(name)
    try:
        yield
    finally:
        _guarded_model.reset(token)


def check_unused(model: Any, name: str) -> None:
    """Refuse a model that may run a kernel which this process had fetched before attnlake was called."""
    replaced, has_fetched = kernels.get_kernelized_layers(model), bool(kernels.get_loaded_kernels())
    experts = getattr(model.config.get_text_config(), "_experts_implementation", None)
    if replaced.layers or replaced.funcs or (has_fetched and experts not in _PLAIN_EXPERTS):
        raise AttnlakeError(
            f"{name} runs kernels from the hub, which a lake cannot record. Load it with use_kernels=False "
            "and no experts_implementation, or give its name or folder."
        )
    if has_fetched and getattr(model, "is_quantized", False):
        raise AttnlakeError(
            f"{name} is quantized, and may run a kernel that this process has fetched from the hub, which a "
            "lake cannot record. Give its name or folder to the `attnlake` command instead."
        )


@functools.cache
def _install_guard() -> None:
    """Wrap the two names by which libraries fetch kernels. Outside `refusing_downloads` nothing changes."""
    for module, name in ((kernels, "get_kernel"), (hub_kernels, "get_kernel_hub")):
        setattr(module, name, _guarded(getattr(module, name)))
    # bitsandbytes does without its kernel, but would tell the user to install a package.
    logging.getLogger("bitsandbytes.backends.cpu.ops").addFilter(lambda _: not _guarded_model.get())


def _guarded(fetch: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(fetch)
    def fetch_unless_refused(repo_id: str, *args: Any, **kwargs: Any) -> Any:
        if name := _guarded_model.get():
            raise AttnlakeError(
                f"{name} needs the kernel {repo_id} from the hub. attnlake runs no downloaded kernels, since "
                "a lake cannot record them. Use a checkpoint that needs none, such as an unquantized one."
            )
        return fetch(repo_id, *args, **kwargs)

    return fetch_unless_refused
