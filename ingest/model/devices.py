"""Choosing the device on which a model runs, and freeing its memory."""

import gc
import os
import shutil
import subprocess
from dataclasses import dataclass

import torch

from attnlake.store.errors import AttnlakeError


@dataclass(frozen=True)
class DeviceChoice:
    name: str
    note: str | None = None
    """A warning to show to the user, who may be on another machine than the worker that chose."""


def choose_device(device: str | None) -> DeviceChoice:
    """Return the device asked for, or by default the machine's best. Refuse one that the machine lacks."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if device is None or device == "auto":
        best = next(kind for kind, available in present.items() if available)
        trouble = _idle_card()
        outcome = "The model will run on the CPU. Pass --device cpu to silence this warning."
        return DeviceChoice(best, trouble and f"{trouble} {outcome}")
    kind, _, index = device.partition(":")
    if not present[kind] or int(index or -1) >= torch.cuda.device_count():
        trouble = _idle_card() if kind == "cuda" else None
        cause = trouble or f"PyTorch finds no {device} device here."
        raise AttnlakeError(f"{cause} Pass --device cpu, or leave it out.")
    return DeviceChoice(device)


def hardware(device: torch.device) -> str:
    """Return the kind of a device, which for a CUDA card is its product's name."""
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def free_memory() -> None:
    """Release the GPU memory of unloaded models. Torch would keep it, and the driver counts that as used."""
    if torch.cuda.is_initialized():
        gc.collect()  # Hooks tie a model into cycles.
        torch.cuda.empty_cache()
    elif torch.backends.mps.is_available():
        gc.collect()
        torch.mps.empty_cache()


def _idle_card() -> str | None:
    """Return why PyTorch cannot use this machine's NVIDIA card, or None if no card is idle by mistake."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if torch.cuda.is_available() or hidden or not shutil.which("nvidia-smi"):
        return None
    # Login nodes have the program and no card.
    cards = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    if not cards.startswith("GPU "):
        return None
    if torch.version.cuda is None:
        return "This machine has an NVIDIA card, but its PyTorch has no CUDA. Install a build with CUDA."
    return (
        f"This machine has an NVIDIA card, but PyTorch, built for CUDA {torch.version.cuda}, cannot use it. "
        "Update the driver, or install a build for the CUDA version that `nvidia-smi` shows."
    )
