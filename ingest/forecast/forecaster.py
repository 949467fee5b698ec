"""Computing the model's distribution over the next state, 000…999, however many tokens each takes."""

import copy
import logging
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from attnlake.ingest.model import probe
from attnlake.ingest.model.network import LOGITS_AT_ONCE, Network, Output, OutputRequest

Tokens = tuple[int, ...]

ForecastMethod = Callable[[Network, list[int], list[int], list[Tokens]], Iterator[Tensor]]
"""A way to find the logits that follow each prefix of a number's tokens, such as "", "4" and "42".

It takes the prompt's ids, some descending lengths of context, and the sorted prefixes. For each context it
yields the logits as (prefix, vocabulary).
"""

_MOST_ROWS = 1024
"""The most tokens in one call, since the call's mask grows with their square."""

log = logging.getLogger("attnlake")


def in_one_pass(
    network: Network, ids: list[int], contexts: list[int], _: list[Tokens], done: Output | None = None
) -> Iterator[Tensor]:
    """Read the logits at each comma of one pass. This is for tokenizers with one token for each number."""
    output = done or network.run(ids[: contexts[0]], _last_places(contexts))
    yield from output.logits.flip(0).split(1)


def on_one_cache(
    network: Network, ids: list[int], contexts: list[int], prefixes: list[Tokens], done: Output | None = None
) -> Iterator[Tensor]:
    """Run many prefixes in one call, each masked to see only its context and its own earlier tokens."""
    shape = network.architecture
    cache = done.cache if done else network.read(ids[: contexts[0]]).cache
    ancestry = torch.tensor([[row[: len(column)] == column for column in prefixes] for row in prefixes])
    room = min(_MOST_ROWS, LOGITS_AT_ONCE // shape.vocabulary, shape.window - contexts[0])
    at_once = max(1, room // len(prefixes))
    for start in range(0, len(contexts), at_once):
        some = contexts[start : start + at_once]
        cache.crop(some[0] - 1 - cache.get_seq_length())
        tokens = [prefix[-1] if prefix else ids[length - 1] for length in some for prefix in prefixes]
        positions = torch.tensor([length - 1 + len(prefix) for length in some for prefix in prefixes])
        cached = torch.tensor(some).repeat_interleave(len(prefixes))[:, None] - 1
        mask = torch.cat([torch.arange(some[0] - 1) < cached, torch.block_diag(*[ancestry] * len(some))], 1)
        yield from network.run(
            tokens,
            list(range(len(tokens))),
            cache,
            use_cache=True,
            attention_mask=mask[None, None],
            position_ids=positions[None],
        ).logits.split(len(prefixes))


def stepwise(
    network: Network, ids: list[int], contexts: list[int], prefixes: list[Tokens]
) -> Iterator[Tensor]:
    """Run a token at a time on copies of the model's own cache, as generation would."""
    for length in contexts:
        output = network.read(ids[:length])
        rows, caches = [output.logits], [output.cache]
        for prefix in prefixes[1:]:  # Sorted, so each follows its parent, depth first.
            output = network.read([prefix[-1]], copy.deepcopy(caches[len(prefix) - 1]))
            rows.append(output.logits)
            caches[len(prefix) :] = [output.cache]
        yield torch.cat(rows)


def by_plain_passes(
    network: Network, ids: list[int], contexts: list[int], prefixes: list[Tokens]
) -> Iterator[Tensor]:
    """Run a plain pass for each prefix. This defines the forecast, and the other methods must match it."""
    for length in contexts:
        prompts = ([*ids[:length], *prefix] for prefix in prefixes)
        yield torch.cat([network.run(prompt, [len(prompt) - 1]).logits for prompt in prompts])


def _last_places(contexts: list[int]) -> list[int]:
    return [length - 1 for length in reversed(contexts)]


class Forecaster:
    """A model's forecasts, made by the quickest method that agrees with plain passes."""

    def __init__(self, network: Network, numbers: Sequence[Tokens]) -> None:
        self._network = network
        self._prefixes = sorted({number[:depth] for number in numbers for depth in range(len(number))})
        self._last_branch = max(reversed(self._prefixes), key=len)
        self._shared_method = on_one_cache if self._last_branch else in_one_pass
        self._most_shared = network.shared_positions - len(self._last_branch)
        place = {prefix: index for index, prefix in enumerate(self._prefixes)}
        steps = [
            (number, place[tokens[:depth]], token)
            for number, tokens in enumerate(numbers)
            for depth, token in enumerate(tokens)
        ]
        self._steps = torch.tensor(steps).T
        self._agreed: dict[ForecastMethod, int] = {}
        """The longest context on which each method has been seen to be right."""
        self._failed: set[ForecastMethod] = set()

    def log_probabilities(
        self, ids: list[int], contexts: Sequence[int], network: Network | None = None
    ) -> dict[int, NDArray[np.float64]]:
        """Return each number's log-probability after each length of context, not normalised over numbers.

        `network` is the same model, if it is to be run in another way.
        """
        found: dict[int, NDArray[np.float64]] = {}
        for method, lengths in self.choose_methods(ids, contexts).items():
            found |= self._gather(lengths, method(network or self._network, ids, lengths, self._prefixes))
        return found

    def output_request(self, ids: list[int], contexts: Sequence[int]) -> OutputRequest | None:
        """Return what a capture's pass over `ids` must output to serve these forecasts, if it can."""
        if self._network.is_hooked:  # A hook on a pass's last token would miss the end of a shorter context.
            return None
        method, lengths = self._shared_method, sorted(contexts, reverse=True)
        if len(ids) > self._limits().get(method, 0) or not self._is_right(method, ids, lengths):
            return None
        if self._last_branch:
            return OutputRequest([len(ids) - 1], use_cache=True)
        return OutputRequest(_last_places(lengths))

    def from_output(
        self, output: Output, ids: list[int], contexts: Sequence[int]
    ) -> dict[int, NDArray[np.float64]]:
        """Return each number's log-probability, from the output that `output_request` asked for."""
        lengths = sorted(contexts, reverse=True)
        return self._gather(lengths, self._shared_method(self._network, ids, lengths, self._prefixes, output))

    def choose_methods(self, ids: list[int], contexts: Sequence[int]) -> dict[ForecastMethod, list[int]]:
        """Choose a forecast method for each context. Each method gets its contexts in descending order."""
        left, chosen = sorted(set(contexts), reverse=True), {}
        for method, limit in self._limits().items():
            lengths = [length for length in left if length <= limit]
            if lengths and self._is_right(method, ids, lengths):
                chosen[method], left = lengths, [length for length in left if length > limit]
        if left and self._last_branch:
            log.warning(
                "Forecasts of %s take %d passes for each t, since a cached context would give other numbers.",
                self._network.name,
                len(self._prefixes),
            )
        if left:
            chosen[by_plain_passes] = left
        return chosen

    def _limits(self) -> dict[ForecastMethod, int]:
        """Return the longest context that each method can take, with the quickest method first."""
        if not self._last_branch:
            return {in_one_pass: self._most_shared}
        if self._network.attention_path == "general":
            return {stepwise: self._most_shared}
        in_window = self._network.architecture.window - len(self._prefixes)
        return {on_one_cache: min(self._most_shared, in_window), stepwise: self._most_shared}

    def _gather(self, lengths: list[int], logits: Iterator[Tensor]) -> dict[int, NDArray[np.float64]]:
        found = {length: self._sum_by_number(rows) for length, rows in zip(lengths, logits, strict=True)}
        if any(np.isnan(values).any() for values in found.values()):
            raise self._network.not_finite("its logits")
        return found

    def _is_right(self, method: ForecastMethod, ids: list[int], lengths: list[int]) -> bool:
        if method not in self._failed and lengths[0] > self._agreed.get(method, 0):
            if self._agrees(method, ids, sorted({lengths[0], lengths[-1]}, reverse=True)):
                self._agreed[method] = lengths[0]
            else:
                self._failed.add(method)
        return method not in self._failed

    def _agrees(self, method: ForecastMethod, ids: list[int], contexts: list[int]) -> bool:
        """Compare a method with plain passes on the last prefix, into which any earlier one could leak."""
        network = probe.in_float32(self._network)
        branches = max(self._prefixes, key=len), self._last_branch
        prefixes = sorted({branch[:depth] for branch in branches for depth in range(len(branch) + 1)})
        logits = None
        with probe.tolerating_failure(f"The forecast method {method.__name__}", network):
            logits = torch.stack([rows[-1] for rows in method(network, ids, contexts, prefixes)])
        if logits is None:
            return False
        plain = torch.cat(list(by_plain_passes(network, ids, contexts, [self._last_branch])))
        tokens = self._steps[2].unique()
        errors = (logits.log_softmax(-1) - plain.log_softmax(-1))[:, tokens].abs()
        error = errors.mean(-1).max() * (len(self._last_branch) + 1)  # A number's tokens' errors add up.
        log.debug("The forecast method %s is off by %g", method.__name__, error)
        return bool(error < probe.tolerance(network))

    def _sum_by_number(self, logits: Tensor) -> NDArray[np.float64]:
        number, prefix, token = self._steps
        steps = logits.log_softmax(-1)[prefix, token].double()
        return np.bincount(number.numpy(), steps.numpy()).astype(np.float64)
