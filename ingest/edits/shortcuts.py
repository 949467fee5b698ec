"""Sparing edited passes the work that no edit changes, and running many edits of a short prompt at once.

The shortcuts are to resume from a cache of the tokens before an edit, to replay the layers below it, and to
make a batch. Each is compared with a plain pass, in float32, before it is used.
"""

import copy
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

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
    def after(cls, network: Network, ids: list[int], longer_cache: Any = None) -> "ResumingNetwork":
        """Read the tokens, unless they can be cut from the cache of a longer prompt that starts with them."""
        cache, layers = longer_cache, getattr(longer_cache, "layers", ())
        if layers and all(type(layer) is DynamicLayer for layer in layers):
            cache.crop(len(ids) - cache.get_seq_length())
        else:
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


@contextmanager
def batching(network: Network, forks: Mapping[int, int], last_tokens: int) -> Iterator[None]:
    """Make a pass a batch that gains `forks[layer]` rows at each layer, and has logits only near its end."""
    with (
        surgery.forking(network, forks),
        surgery.fusing_gelu(network),
        surgery.dividing_head(network),
        surgery.narrowing_last_mlp(network, last_tokens),
    ):
        yield


class Reading(NamedTuple):
    """The way in which edited passes read a prompt."""

    ids: tuple[int, ...]
    start: int
    """The number of tokens that come from a cache."""
    is_cut: bool = False
    """True if that cache is cut from the one of a whole pass, which the donor makes anyway."""


class EditShortcuts:
    """The shortcuts that a model has been seen to allow."""

    def __init__(self, network: Network) -> None:
        self._network, self._is_hooked = network, network.is_hooked
        self._trial = lru_cache(1)(lambda reading: _Trial(probe.in_float32(network), reading))
        self._agrees_up_to: dict[object, int] = {}
        self._failed: set[object] = set()

    def reading(self, ids: list[int], start: int, is_cut: bool) -> Reading:
        """Return the quickest way to read `ids` in passes whose edits and logits begin at `start`."""
        resuming = Reading(tuple(ids), start, is_cut)
        note = "reads the context again for each edit, since its cache gives other numbers"
        if start and self._is_plain(ids) and self._allows(_Trial.resumes, resuming, note):
            return resuming
        return Reading(tuple(ids), 0)

    def can_replay(self, reading: Reading) -> bool:
        """Return whether later blocks need only a block's output, so that a recording can replace it."""
        if not reading.start:  # Without a cache, the length cannot matter.
            reading = Reading(tuple(probe.probe_ids(self._network)), 0)
        note = "is run whole for each edit, since its layers share more than their states"
        return self._allows(_Trial.replays, reading, note)

    def batches(
        self, reading: Reading, scored_prompt: ScoredPrompt, passes: list[EditedPass]
    ) -> list[list[EditedPass]]:
        """Divide passes, in their order, into batches of about one size. Each may be of one pass."""
        tokens, logits = len(reading.ids), len(scored_prompt.targets) * self._network.architecture.vocabulary
        fitting = _NEW_TOKENS // (tokens - reading.start), _ALL_TOKENS // tokens, LOGITS_AT_ONCE // logits
        rows = min(*fitting, _MOST_ROWS, len(passes))
        note = "runs one edit at a time, since a batch does not give it the same numbers"
        is_worth_trying = rows >= _FEWEST_ROWS and self._is_plain(scored_prompt.prompt.ids)
        if not (is_worth_trying and self._allows(_Trial.batches, reading, note, logging.INFO)):
            return [[edited] for edited in passes]
        size = math.ceil(len(passes) / math.ceil(len(passes) / rows))
        return [passes[first : first + size] for first in range(0, len(passes), size)]

    def _is_plain(self, ids: list[int]) -> bool:
        """Return whether a token depends only on those before it. A hook may count positions or rows."""
        return len(ids) <= self._network.shared_positions and not self._is_hooked

    def _allows(
        self, agrees: Callable[["_Trial"], bool], reading: Reading, note: str, level: int = logging.WARNING
    ) -> bool:
        """Try a shortcut, unless it has failed or has agreed on as long a prompt, read in the same way."""
        shortcut = agrees, reading.start > 0, reading.is_cut
        if shortcut not in self._failed and len(reading.ids) > self._agrees_up_to.get(shortcut, 0):
            self._failed.add(shortcut)
            with probe.tolerating_failure("A shortcut", self._network):
                if agrees(self._trial(reading)):
                    self._failed.remove(shortcut)
                    self._agrees_up_to[shortcut] = len(reading.ids)
            if shortcut in self._failed:
                log.log(level, "%s %s.", self._network.name, note)
        return shortcut not in self._failed


class _Trial:
    """A plain pass over one prompt, with a method that compares each shortcut with it."""

    def __init__(self, exact: Network, reading: Reading) -> None:
        self._exact, self._ids, self._start = exact, list(reading.ids), reading.start
        most = max(2, LOGITS_AT_ONCE // exact.architecture.vocabulary)
        self._places = list(range(reading.start, len(self._ids)))[-most:]
        plain = exact.run(self._ids, self._places, use_cache=reading.is_cut)
        self._plain, self._cache = plain.logits, plain.cache if reading.is_cut else None

    @cached_property
    def _network(self) -> Network:
        if not self._start:
            return self._exact
        return ResumingNetwork.after(self._exact, self._ids[: self._start], self._cache)

    def resumes(self) -> bool:
        network = self._network
        with surgery.counting_cached(network):
            return self._is_close(network.run(self._ids, self._places).logits, self._plain)

    def replays(self) -> bool:
        network = self._network
        with surgery.recording(network) as outputs:
            found = [network.run(self._ids, self._places).logits]
        for depth in {len(outputs) // 2, len(outputs) - 1}:
            with surgery.replaying(network, outputs[:depth]):
                found.append(network.run(self._ids, self._places).logits)
        return all(self._is_close(logits, self._plain) for logits in found)

    def batches(self) -> bool:
        """Fork rows at the first, middle and last layers. The middle one is changed, so that a leak shows."""
        network, last, places = self._network, len(self._exact.blocks), self._places[-2:]
        middle = (last + 1) // 2
        with self._scrambling(middle, row=0):
            scrambled = self._exact.run(self._ids, places).logits
        with batching(network, Counter([1, middle, last]), len(places)), self._scrambling(middle, row=2):
            found = network.run(self._ids, places).logits
        plain = self._plain[-2:]
        return self._is_close(found, torch.cat([plain, plain, scrambled, plain]))

    def _scrambling(self, layer: int, row: int) -> surgery.Surgery:
        def scramble(states: Tensor) -> Tensor:
            states, tokens = states.clone(), slice(self._start - len(self._ids), None)
            states[row, tokens] = states[row, tokens].flip(-1)
            return states

        return surgery.changing_input(self._exact.blocks[layer - 1], scramble)

    def _is_close(self, logits: Tensor, plain: Tensor) -> bool:
        if logits.shape != plain.shape:
            return False
        total_variation = (logits.softmax(-1) - plain.softmax(-1)).abs().sum(-1).max() / 2
        return bool(total_variation < probe.tolerance(self._exact) / 4)
