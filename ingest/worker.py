"""The model that a process holds, and the first questions put to it."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from attnlake.ingest.lead import HUB_LIMIT, Lead
from attnlake.ingest.model.checkpoint import Checkpoint
from attnlake.ingest.prompts import Prompt
from attnlake.store.definitions.settings import Dtype

if TYPE_CHECKING:
    from attnlake.ingest.model.editor import Editor
    from attnlake.ingest.model.forecast import Forecaster
    from attnlake.ingest.model.probe import Probe

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class Runtime:
    """How a worker gets to run a model."""

    name: str
    checkpoint: Checkpoint
    dtype: Dtype
    device: str


@dataclass
class Held:
    """A loaded model, and which of its shortcuts have been checked."""

    probe: "Probe"
    _forecaster: "Forecaster | None" = None
    _editor: "Editor | None" = None
    _batches: dict[bool, bool] = field(default_factory=dict)
    _scores_rightly: bool = False

    def forecaster(self, numbers: list[tuple[int, ...]]) -> "Forecaster":
        from attnlake.ingest.model.forecast import Forecaster

        self._forecaster = self._forecaster or Forecaster(self.probe, numbers)
        return self._forecaster

    def editor(self) -> "Editor":
        from attnlake.ingest.model.editor import Editor

        self._editor = self._editor or Editor(self.probe)
        return self._editor

    def check_scores(self) -> None:
        from attnlake.ingest.model.shortcuts import check_scores

        if not self._scores_rightly:
            check_scores(self.probe)
            self._scores_rightly = True

    def can_batch(self, scored: bool) -> bool:
        from attnlake.ingest.model.shortcuts import can_batch

        if scored not in self._batches:
            self._batches[scored] = can_batch(self.probe, scored)
            if not self._batches[scored]:
                name = self.probe.network.name
                log.info("%s runs one prompt at a time, since a batch may give it other numbers.", name)
        return self._batches[scored]


@dataclass(frozen=True)
class TrialTask:
    runtime: Runtime
    leads: dict[Lead, Prompt]
    """Those to try, in order, each with its prompt."""


@dataclass(frozen=True)
class Trial:
    """What only the running model can tell a plan."""

    hub_shares: dict[Lead, float]
    """Up to the first lead that takes the sink."""
    shared_positions: int
    notes: list[str]


_held: dict[Runtime, Held] = {}
_one_pass_at_a_time = threading.Lock()


@contextmanager
def holding(runtime: Runtime) -> Iterator[Held]:
    """The model, for this thread alone. A process loads a model once, and holds one at a time."""
    from attnlake.ingest.model.loading import load_model
    from attnlake.ingest.model.memory import reporting_full_memory
    from attnlake.ingest.model.network import Network
    from attnlake.ingest.model.probe import probe

    with _one_pass_at_a_time:
        if runtime not in _held:
            unload()
            model = load_model(runtime.checkpoint, runtime.dtype, runtime.device)
            with reporting_full_memory(runtime.name, runtime.dtype, runtime.device):
                _held[runtime] = Held(probe(Network.of(model, runtime.name)))
        with reporting_full_memory(runtime.name, runtime.dtype, runtime.device, has_prompts=True):
            yield _held[runtime]


def unload() -> None:
    if _held:
        from attnlake.ingest.model.devices import free_memory

        _held.clear()
        free_memory()


def run_trial(task: TrialTask) -> Trial:
    from attnlake.ingest.model.capture import hub_share

    with holding(task.runtime) as held:
        probe, shares = held.probe, {}
        for lead, prompt in task.leads.items():
            shares[lead] = hub_share(probe.network, prompt, probe.layers)
            if shares[lead] <= HUB_LIMIT:
                break
    return Trial(shares, probe.shared_positions, probe.notes)
