"""The one model that a process keeps loaded."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from attnlake.ingest.model.checkpoint import Checkpoint
from attnlake.store.definitions.records import Model
from attnlake.store.keys import digest

if TYPE_CHECKING:
    from attnlake.ingest.model.network import Network

_loaded: dict[object, "Network"] = {}
_one_pass_at_a_time = threading.Lock()


@dataclass(frozen=True)
class ModelLoader:
    """All that a worker needs to run a model. It is small, so that tasks can carry it to a cluster."""

    record: Model
    """The model's name and settings, which are committed together with its results."""
    checkpoint: Checkpoint
    device: str
    keeps_trials: bool = False
    """The verdicts of the model's trials are kept in the user's cache, and are read from there."""

    @contextmanager
    def running(self) -> Iterator["Network"]:
        """Lend the model to this thread alone, after loading it if the process has not done so yet."""
        from attnlake.ingest.model import loading, memory, network, probe

        name, dtype = self.record.name, self.record.dtype
        identity = name, self.checkpoint, dtype, self.device
        with _one_pass_at_a_time:
            if identity not in _loaded:
                unload()
                model = loading.load_model(self.checkpoint, dtype, self.device)
                with memory.reporting_full_memory(name, dtype, self.device):
                    unprobed = replace(network.Network.of(model, name), identity=self._identity(model))
                    _loaded[identity] = probe.probe(unprobed)
            with memory.reporting_full_memory(name, dtype, self.device, has_prompts=True):
                yield _loaded[identity]

    def _identity(self, model: Any) -> str | None:
        from attnlake.ingest.model.devices import hardware

        if not self.keeps_trials:
            return None
        devices = sorted({hardware(weights.device) for weights in model.parameters()})
        return digest(self.checkpoint.identity, self.record.dtype, devices)

    def tokenizer(self, network: "Network") -> Any:
        """Return the running model's tokenizer, which a worker loads only once."""
        return network.once(_load_tokenizer, self.checkpoint)


def _load_tokenizer(_: "Network", checkpoint: Checkpoint) -> Any:
    from attnlake.ingest.model.loading import load_tokenizer

    return load_tokenizer(checkpoint)


def unload() -> None:
    """Free the memory of the loaded model. If there is none, torch is not imported."""
    if _loaded:
        from attnlake.ingest.model.devices import free_memory

        _loaded.popitem()[1].remembered.clear()  # Those results refer back to the network.
        free_memory()
