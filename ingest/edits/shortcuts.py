"""Sparing edited passes the work that no edit changes: the layers below it and the tokens before it.

Each shortcut is compared with a plain pass, in float32, before it is used.
"""

import copy
import logging
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from torch import Tensor
from transformers.cache_utils import DynamicLayer

from attnlake.ingest.model import probe, surgery
from attnlake.ingest.model.network import Network, Output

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

    @cached_property
    def can_replay(self) -> bool:
        """Return whether later blocks need only a block's output, so that a recording can replace it."""
        network = probe.in_float32(self._network)
        ids = probe.probe_ids(network)
        if not (right := self._agrees(lambda: network, ids, list(range(len(ids))), replays=True)):
            log.warning(
                "%s is run whole for each edit, since its layers share more than their states.", network.name
            )
        return right

    def network_for(self, ids: list[int], start: int) -> Network:
        """Return the quickest network for passes over `ids` whose edits and logits begin at `start`."""
        network = self._network
        if start == 0 or len(ids) > network.shared_positions or self._never_resumes:
            return network
        if len(ids) > self._resumes_up_to:
            exact, places = probe.in_float32(network), list(range(start, len(ids)))
            if not self._agrees(
                lambda: ResumingNetwork.after(exact, ids[:start]), ids, places, self.can_replay
            ):
                log.warning(
                    "%s reads the context again for each edit, since its cache gives other numbers.",
                    network.name,
                )
                self._never_resumes = True
                return network
            self._resumes_up_to = len(ids)
        return ResumingNetwork.after(network, ids[:start])

    def _agrees(self, make: Callable[[], Network], ids: list[int], places: list[int], replays: bool) -> bool:
        exact = probe.in_float32(self._network)
        plain = exact.run(ids, places).logits.softmax(-1)
        with probe.tolerating_failure("A shortcut", exact):
            network = make()
            with surgery.counting_cached(network), surgery.recording(network) as outputs:
                found = [network.run(ids, places).logits]
            for depth in {len(outputs) // 2, len(outputs) - 1} if replays else ():
                with surgery.replaying(network, outputs[:depth]):
                    found.append(network.run(ids, places).logits)
            errors = ((logits.softmax(-1) - plain).abs().sum(-1).max() / 2 for logits in found)
            return all(error < probe.tolerance(exact) / 4 for error in errors)
        return False
