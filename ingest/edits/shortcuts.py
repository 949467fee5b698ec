"""Sparing edited passes the work that no edit changes: the layers below it and the tokens before it.

Many edits of a short prompt also share one batch. Each shortcut is compared with a plain pass, in float32,
before it is used.
"""

import copy
import logging
import math
from contextlib import ExitStack
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer

from attnlake.ingest.edits.passes import EditedPass
from attnlake.ingest.edits.scored_prompt import ScoredPrompt
from attnlake.ingest.model import probe, surgery
from attnlake.ingest.model.network import LOGITS_AT_ONCE, Network, Output

_NEW_TOKENS, _ALL_TOKENS = 1024, 4096
"""The most tokens that a batch of edits reads, and the most that it holds with those of its cache."""
_FEWEST_ROWS, _MOST_ROWS = 6, 160
"""A batch also runs an unedited row, which fewer edits do not repay. Each edit nests a call in its block."""

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class ResumingNetwork(Network):
    """A network that has read some tokens, and continues from its cache in any pass that starts with them."""

    prefix: tuple[int, ...] = ()
    cache: Any = None

    @classmethod
    def after(cls, network: Network, ids: list[int]) -> "ResumingNetwork":
        cache = network.read(ids).cache
        return cls(
            **{field.name: getattr(network, field.name) for field in fields(Network) if field.init},
            prefix=tuple(ids),
            cache=cache,
        )

    def run(
        self,
        ids: list[int],
        logits_at: list[int],
        cache: Any = None,
        use_cache: bool = False,
        **inputs: Tensor,
    ) -> Output:
        start = len(self.prefix)
        if cache is not None or min(logits_at) < start or tuple(ids[:start]) != self.prefix:
            return super().run(ids, logits_at, cache, use_cache, **inputs)
        # A plain layer's cache replaces its tensors and never writes into them, so a copy may share them.
        plain = [layer for layer in getattr(self.cache, "layers", ()) if type(layer) is DynamicLayer]
        shared = {id(values): values for layer in plain for values in (layer.keys, layer.values)}
        places = [place - start for place in logits_at]
        return super().run(ids[start:], places, copy.deepcopy(self.cache, shared), use_cache=True)


class EditShortcuts:
    """The shortcuts that a model has been seen to allow."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._resumes_up_to = 0
        self._never_resumes = network.is_hooked  # A hook may count positions.
        # These are kept apart for passes that resume from a cache (True) and for those that do not.
        self._forks_up_to = {False: 0, True: 0}
        self._never_forks = dict.fromkeys([False, True], network.is_hooked)  # A hook may count rows too.

    @cached_property
    def can_replay(self) -> bool:
        """Return whether later blocks need only a block's output, so that a recording can replace it."""
        ids = probe.probe_ids(self._network)
        if not (right := self._agrees(ids, 0, replays=True)):
            log.warning(
                "%s is run whole for each edit, since its layers share more than their states.",
                self._network.name,
            )
        return right

    def network_for(self, ids: list[int], start: int) -> Network:
        """Return the quickest network for passes over `ids` whose edits and logits begin at `start`."""
        network = self._network
        if start == 0 or len(ids) > network.shared_positions or self._never_resumes:
            return network
        if len(ids) > self._resumes_up_to:
            if not self._agrees(ids, start, self.can_replay):
                log.warning(
                    "%s reads the context again for each edit, since its cache gives other numbers.",
                    network.name,
                )
                self._never_resumes = True
                return network
            self._resumes_up_to = len(ids)
        return ResumingNetwork.after(network, ids[:start])

    def batches(
        self, network: Network, scored_prompt: ScoredPrompt, passes: list[EditedPass]
    ) -> list[list[EditedPass]]:
        """Divide passes, in their order, into the batches that a network from `network_for` may run."""
        ids, start = (
            scored_prompt.prompt.ids,
            len(network.prefix) if isinstance(network, ResumingNetwork) else 0,
        )
        logits = len(scored_prompt.targets) * network.architecture.vocabulary
        rows = min(
            _NEW_TOKENS // (len(ids) - start), _ALL_TOKENS // len(ids), LOGITS_AT_ONCE // logits, _MOST_ROWS
        )
        if min(rows, len(passes)) < _FEWEST_ROWS or not self._can_fork(ids, start):
            rows = 1
        size = math.ceil(len(passes) / math.ceil(len(passes) / rows)) if passes else 1
        return [passes[first : first + size] for first in range(0, len(passes), size)]

    def _can_fork(self, ids: list[int], start: int) -> bool:
        resumes = start > 0
        # Where a prefix depends on what follows it, a row may depend on its batch too.
        if self._never_forks[resumes] or len(ids) > self._network.shared_positions:
            return False
        if len(ids) > self._forks_up_to[resumes]:
            if not self._forks_agree(ids, start):
                log.info(
                    "%s runs one edit at a time, since a batch may give other numbers.", self._network.name
                )
                self._never_forks[resumes] = True
                return False
            self._forks_up_to[resumes] = len(ids)
        return True

    def _agrees(self, ids: list[int], start: int, replays: bool) -> bool:
        """Return whether passes that begin at `start`, and perhaps replay layers, equal a plain pass."""
        exact, places = probe.in_float32(self._network), list(range(start, len(ids)))
        plain = exact.run(ids, places).logits
        with probe.tolerating_failure("A shortcut", exact):
            network = ResumingNetwork.after(exact, ids[:start]) if start else exact
            with surgery.counting_cached(network), surgery.recording(network) as outputs:
                found = [network.run(ids, places).logits]
            for depth in {len(outputs) // 2, len(outputs) - 1} if replays else ():
                with surgery.replaying(network, outputs[:depth]):
                    found.append(network.run(ids, places).logits)
            return all(_is_close(logits, plain, exact) for logits in found)
        return False

    def _forks_agree(self, ids: list[int], start: int) -> bool:
        """Return whether rows that fork and change at the first and last layers equal plain passes."""
        exact, places = probe.in_float32(self._network), [len(ids) - 1]
        layers = sorted({1, len(exact.blocks)})

        def scrambling(layer: int, row: int) -> surgery.Surgery:
            def scramble(states: Tensor) -> Tensor:
                states, changed = states.clone(), slice(start - len(ids), None)
                states[row, changed] = states[row, changed].flip(-1)
                return states

            return surgery.changing_input(exact.blocks[layer - 1], scramble)

        plain = []
        for layer in layers:
            with scrambling(layer, 0):
                plain.append(exact.run(ids, places).logits)
        with probe.tolerating_failure("A batch of edits", exact), ExitStack() as undo:
            network = ResumingNetwork.after(exact, ids[:start]) if start else exact
            undo.enter_context(surgery.forking(network, dict.fromkeys(layers, 1)))
            for row, layer in enumerate(layers, 1):
                undo.enter_context(scrambling(layer, row))
            return _is_close(network.run(ids, places).logits[1:], torch.cat(plain), exact)
        return False


def _is_close(logits: Tensor, plain: Tensor, network: Network) -> bool:
    if logits.shape != plain.shape:
        return False
    total_variation = (logits.softmax(-1) - plain.softmax(-1)).abs().sum(-1).max() / 2
    return bool(total_variation < probe.tolerance(network) / 4)
