"""The model's distribution over the next state, 000…999, whatever number of tokens each takes."""

import copy
import logging
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from attnlake.ingest.model import probe
from attnlake.ingest.model.network import LOGITS_AT_ONCE, Ending, Network, Output

Tokens = tuple[int, ...]

Walk = Callable[[Network, list[int], list[int], list[Tokens]], Iterator[Tensor]]
"""A way through the tree of the numbers' prefixes.

It takes the prompt's ids, some descending lengths of context, and the prefixes, sorted. For each context it
yields the logits that follow each prefix: (prefix, vocabulary).
"""

_MOST_ROWS = 1024
"""In one call, whose mask grows with their square."""

log = logging.getLogger("attnlake")


def in_one_pass(
    network: Network, ids: list[int], contexts: list[int], _: list[Tokens], made: Output | None = None
) -> Iterator[Tensor]:
    """One token a number: the logits at each comma."""
    output = made or network.run(ids[: contexts[0]], _last_places(contexts))
    yield from output.logits.flip(0).split(1)


def on_one_cache(
    network: Network, ids: list[int], contexts: list[int], prefixes: list[Tokens], made: Output | None = None
) -> Iterator[Tensor]:
    """A few contexts' trees in one call, each prefix masked to see only its context and its own ancestors."""
    shape = network.architecture
    cache = made.cache if made else network.read(ids[: contexts[0]]).cache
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
    """A token at a time on copies of the model's own cache, as generation would."""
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
    """A plain pass for each prefix. This defines the forecast, and the other walks are checked against it."""
    for length in contexts:
        prompts = ([*ids[:length], *prefix] for prefix in prefixes)
        yield torch.cat([network.run(prompt, [len(prompt) - 1]).logits for prompt in prompts])


def _last_places(contexts: list[int]) -> list[int]:
    return [length - 1 for length in reversed(contexts)]


class Forecaster:
    """Takes the quickest walk that agrees with plain passes."""

    def __init__(self, network: Network, numbers: Sequence[Tokens]) -> None:
        self._network = network
        self._prefixes = sorted({number[:depth] for number in numbers for depth in range(len(number))})
        self._branch = max(reversed(self._prefixes), key=len)
        self._shared_walk = on_one_cache if self._branch else in_one_pass
        self._shared = network.shared_positions - len(self._branch)
        place = {prefix: index for index, prefix in enumerate(self._prefixes)}
        steps = [
            (v, place[tokens[:d]], tokens[d]) for v, tokens in enumerate(numbers) for d in range(len(tokens))
        ]
        self._steps = torch.tensor(steps).T
        self._agreed: dict[Walk, int] = {}
        """The longest context on which each walk was seen to be right."""
        self._failed: set[Walk] = set()

    def log_probabilities(
        self, ids: list[int], contexts: Sequence[int], network: Network | None = None
    ) -> dict[int, NDArray[np.float64]]:
        """For each length of context, each number's log-probability, not yet normalised over the numbers.

        `network` is the same model, if it is to be run in another way.
        """
        found: dict[int, NDArray[np.float64]] = {}
        for walk, lengths in self.choose_walks(ids, contexts).items():
            found |= self._gather(lengths, walk(network or self._network, ids, lengths, self._prefixes))
        return found

    def ending(self, ids: list[int], contexts: Sequence[int]) -> Ending | None:
        """How another's pass over all of `ids` must end to serve these forecasts. None if it cannot."""
        if self._network.is_hooked:  # A hook on a pass's last token would miss the end of a shorter context.
            return None
        walk, lengths = self._shared_walk, sorted(contexts, reverse=True)
        if len(ids) > self._limits().get(walk, 0) or not self._is_right(walk, ids, lengths):
            return None
        return Ending([len(ids) - 1], use_cache=True) if self._branch else Ending(_last_places(lengths))

    def after(self, made: Output, ids: list[int], contexts: Sequence[int]) -> dict[int, NDArray[np.float64]]:
        """`log_probabilities`, from a pass that had that `ending`."""
        lengths = sorted(contexts, reverse=True)
        return self._gather(lengths, self._shared_walk(self._network, ids, lengths, self._prefixes, made))

    def choose_walks(self, ids: list[int], contexts: Sequence[int]) -> dict[Walk, list[int]]:
        """The contexts that each walk is to take, in descending order."""
        left, chosen = sorted(set(contexts), reverse=True), {}
        for walk, limit in self._limits().items():
            lengths = [length for length in left if length <= limit]
            if lengths and self._is_right(walk, ids, lengths):
                chosen[walk], left = lengths, [length for length in left if length > limit]
        if left and self._branch:
            log.warning(
                "Forecasts of %s take %d passes for each t, since a cached context would give other numbers.",
                self._network.name,
                len(self._prefixes),
            )
        if left:
            chosen[by_plain_passes] = left
        return chosen

    def _limits(self) -> dict[Walk, int]:
        """The longest context that each walk can take, the quickest walk first."""
        if not self._branch:
            return {in_one_pass: self._shared}
        if self._network.attention_path == "general":
            return {stepwise: self._shared}
        in_window = self._network.architecture.window - len(self._prefixes)
        return {on_one_cache: min(self._shared, in_window), stepwise: self._shared}

    def _gather(self, lengths: list[int], walked: Iterator[Tensor]) -> dict[int, NDArray[np.float64]]:
        found = {length: self._numbers(rows) for length, rows in zip(lengths, walked, strict=True)}
        if any(np.isnan(values).any() for values in found.values()):
            raise self._network.not_finite("its logits")
        return found

    def _is_right(self, walk: Walk, ids: list[int], lengths: list[int]) -> bool:
        if walk not in self._failed and lengths[0] > self._agreed.get(walk, 0):
            if self._agrees(walk, ids, sorted({lengths[0], lengths[-1]}, reverse=True)):
                self._agreed[walk] = lengths[0]
            else:
                self._failed.add(walk)
        return walk not in self._failed

    def _agrees(self, walk: Walk, ids: list[int], contexts: list[int]) -> bool:
        """On the last branch, which goes wrong if any prefix before it leaks through a mask or a cache."""
        network = probe.in_float32(self._network)
        branches = max(self._prefixes, key=len), self._branch
        prefixes = sorted({branch[:depth] for branch in branches for depth in range(len(branch) + 1)})
        walked = None
        with probe.trying(f"The walk {walk.__name__}", network):
            walked = torch.stack([rows[-1] for rows in walk(network, ids, contexts, prefixes)])
        if walked is None:
            return False
        plain = torch.cat(list(by_plain_passes(network, ids, contexts, [self._branch])))
        tokens = self._steps[2].unique()
        errors = (walked.log_softmax(-1) - plain.log_softmax(-1))[:, tokens].abs()
        in_a_number = errors.mean(-1).max() * (len(self._branch) + 1)  # Its tokens' errors add up.
        log.debug("The walk %s is off by %g", walk.__name__, in_a_number)
        return bool(in_a_number < probe.tolerance(network))

    def _numbers(self, logits: Tensor) -> NDArray[np.float64]:
        number, prefix, token = self._steps
        steps = logits.log_softmax(-1)[prefix, token].double()
        return np.bincount(number.numpy(), steps.numpy()).astype(np.float64)
