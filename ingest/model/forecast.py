"""The model's distribution over the next state, 000…999, whatever number of tokens each takes."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import DynamicCache

from attnlake.ingest.model.network import Network

Tokens = tuple[int, ...]


class Forecaster:
    """Walks the tree of the numbers' token prefixes.

    Each way of walking it returns, for one context, the log-probabilities of the next token after
    each prefix: (prefix, vocabulary).
    """

    def __init__(self, network: Network, numbers: Sequence[Tokens]) -> None:
        self._network = network
        self._prefixes = sorted({number[:depth] for number in numbers for depth in range(len(number))})
        self._depth = max(map(len, self._prefixes))
        place = {prefix: index for index, prefix in enumerate(self._prefixes)}
        steps = [
            (v, place[tokens[:d]], tokens[d]) for v, tokens in enumerate(numbers) for d in range(len(tokens))
        ]
        self._steps = torch.tensor(steps).T
        self._cache_name = "cache" if "cache" in network.parameters else "past_key_values"

    def log_probabilities(self, ids: list[int], contexts: Sequence[int]) -> dict[int, NDArray[np.float64]]:
        """For each length of context, each number's log-probability, not yet normalised over the numbers."""
        network, shape = self._network, self._network.architecture
        shared = [length for length in contexts if length + self._depth <= shape.shared_positions]
        plain = [length for length in shared if length + self._depth <= shape.window]
        found: dict[int, NDArray[np.float64]] = {}
        with network.running(network.path):
            if shared and not self._depth and "logits_to_keep" in network.parameters:
                found = self._in_one_pass(ids, shared)
            elif plain and network.path == "fast" and len(network.layers) == shape.blocks:
                found = self._on_one_cache(ids, plain)
            for length in sorted(set(contexts) - found.keys()):
                walk = self._stepwise if length in shared else self._afresh
                found[length] = self._numbers(walk(ids[:length]))
        if any(np.isnan(values).any() for values in found.values()):
            raise network.not_finite("its logits")
        return found

    def _in_one_pass(self, ids: list[int], contexts: list[int]) -> dict[int, NDArray[np.float64]]:
        """One token a number: a softmax at each comma."""
        rows, _ = self._call(ids[: max(contexts)], keep=torch.tensor(contexts) - 1, use_cache=False)
        return {length: self._numbers(row[None]) for length, row in zip(contexts, rows, strict=True)}

    def _on_one_cache(self, ids: list[int], contexts: list[int]) -> dict[int, NDArray[np.float64]]:
        """The whole tree in one call, each prefix masked to see only the context and its own ancestors.

        Not every model honours such a mask, so one branch is checked against a plain pass. Nothing is
        returned if they differ.
        """
        prefixes, device = self._prefixes, self._network.device
        branch = max(prefixes, key=len)
        expected, cache = self._call([*ids[: max(contexts)], *branch], cache=DynamicCache())
        ancestry = torch.tensor([[row[: len(column)] == column for column in prefixes] for row in prefixes])
        depths = torch.tensor([list(map(len, prefixes))])
        found: dict[int, NDArray[np.float64]] = {}
        for length in sorted(contexts, reverse=True):
            cache.crop(length - 1 - cache.get_seq_length())
            mask = torch.cat([ancestry.new_ones(len(prefixes), length - 1), ancestry], 1)
            rows, cache = self._call(
                [prefix[-1] if prefix else ids[length - 1] for prefix in prefixes],
                cache=cache,
                keep=len(prefixes),
                attention_mask=mask[None, None].to(device),
                position_ids=(length - 1 + depths).to(device),
            )
            distance = (rows[prefixes.index(branch)].exp() - expected.exp()).abs().sum() / 2
            if not found and distance > self._network.tolerance:
                return {}
            found[length] = self._numbers(rows)
        return found

    def _stepwise(self, context: list[int]) -> Tensor:
        """A token at a time on copies of the model's own cache, as generation would."""
        rows, path = [], [self._call(context)]
        for prefix in self._prefixes:  # Sorted, so each follows its parent, depth first.
            if prefix:
                path[len(prefix) :] = [
                    self._call([prefix[-1]], cache=copy.deepcopy(path[len(prefix) - 1][1]))
                ]
            rows.append(path[-1][0])
        return torch.cat(rows)

    def _afresh(self, context: list[int]) -> Tensor:
        """A pass for each prefix, where the scaling of positions depends on the total length."""
        return torch.cat([self._call([*context, *prefix], use_cache=False)[0] for prefix in self._prefixes])

    def _call(
        self, ids: list[int], cache: Any = None, keep: int | Tensor = 1, use_cache: bool = True, **inputs: Any
    ) -> tuple[Tensor, Any]:
        network = self._network
        if cache is None:
            network.rewind()
        else:
            inputs[self._cache_name] = cache
        if "logits_to_keep" in network.parameters:
            inputs["logits_to_keep"] = keep
        output = network.model(
            input_ids=torch.tensor([ids], device=network.device), use_cache=use_cache, **inputs
        )
        logits = output.logits[0, -keep:] if isinstance(keep, int) else output.logits[0]
        return logits.float().log_softmax(-1).cpu(), output.get(self._cache_name)

    def _numbers(self, rows: Tensor) -> NDArray[np.float64]:
        number, prefix, token = self._steps
        return np.bincount(number.numpy(), rows[prefix, token].double().numpy()).astype(np.float64)
