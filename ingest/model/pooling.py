"""From heads and tokens to one graph and one signal over nodes."""

import numpy as np
import torch
from torch import Tensor

from attnlake.ingest.model.attention import Heads
from attnlake.ingest.prompts import Prompt
from attnlake.store.definitions.arrays import ATTENTION, GINI, SINK_MASS, Array, LayerArray
from attnlake.store.definitions.settings import Pool


def gini(weights: Tensor, visible: Tensor) -> Tensor:
    """The Gini coefficient of each row's `visible` weights, over its largest possible value.

    Rows sum to 1 and are padded with zeros. With the weights z in descending order from z_0, that
    is 1 − 2 Σ d·z_d / (visible − 1). A single visible weight gives 1.

    >>> gini(torch.tensor([[0.5, 0.5, 0.0], [0.0, 0.0, 1.0]]), torch.tensor([2, 3]))
    tensor([0., 1.])
    """
    # NumPy's vectorised sort is many times faster than torch's on a CPU.
    ascending = torch.from_numpy(np.sort(weights.numpy())) if weights.is_cpu else weights.sort().values
    depth = torch.arange(weights.shape[-1] - 1, -1, -1, dtype=weights.dtype, device=weights.device)
    return 1 - 2 * (ascending @ depth) / (visible - 1).clamp(min=1)


class Pooling:
    """Of a batch whose nodes line up with this prompt's. All that it takes and gives has that axis first."""

    def __init__(self, prompt: Prompt, pool: Pool, arrays: frozenset[LayerArray]) -> None:
        self._lead, self._n, self._arrays = len(prompt.lead), prompt.n, arrays
        ends = torch.tensor(prompt.ends)
        self._sizes = ends.diff(prepend=ends.new_zeros(1))
        self._node_of = torch.arange(prompt.n).repeat_interleave(self._sizes)
        self._mean = pool == "mean" and len(self._node_of) > prompt.n
        # The tokens whose rows are wanted, and where each node's share of them starts.
        self._rows = self._lead + (torch.arange(len(self._node_of)) if self._mean else ends - 1)
        self._starts = [0, *prompt.ends.tolist()] if self._mean else list(range(prompt.n + 1))

    def hidden(self, states: Tensor) -> Array:
        return _numpy(self._pool_rows(states[:, self._rows.to(states.device)].float(), 0, self._n))

    def attention(self, heads: Heads) -> dict[LayerArray, Array]:
        """The head-mean attention, each row's head-mean Gini, and its head-mean weight on the lead."""
        device, prompts = heads.device, len(heads.underflowed)
        attention = torch.zeros(prompts, self._n, self._n, device=device)
        ginis, sinks = torch.zeros(2, prompts, self._n, device=device)
        step = max(1, heads.block_rows * self._n // len(self._rows))
        for first in range(0, self._n, step):
            last = min(first + step, self._n)
            rows, visible = (
                self._rows[self._starts[first] : self._starts[last]],
                torch.arange(first + 1, last + 1, device=device),
            )
            total, sink, count = torch.zeros((), device=device), torch.zeros((), device=device), 0
            for weights, on_lead in heads.groups(rows, self._lead):
                weights = self._pool_rows(weights, first, last)
                if GINI in self._arrays:  # It needs single heads pooled; otherwise their sum is pooled once.
                    weights = self._pool_keys(weights, last)
                    ginis[:, first:last] += gini(weights, visible).sum(1)
                total, sink = weights.sum(1).add_(total), sink + on_lead.sum(1)
                count += weights.shape[1]
            attention[:, first:last, :last] = self._pool_keys(total, last) / count
            sinks[:, first:last] = self._pool_rows(sink[..., None], first, last)[..., 0]
        made = {ATTENTION: attention, GINI: ginis / count, SINK_MASS: sinks / count}
        return {array: _numpy(values) for array, values in made.items() if array in self._arrays}

    def _pool_rows(self, values: Tensor, first: int, last: int) -> Tensor:
        if not self._mean:
            return values
        nodes = (self._node_of[self._starts[first] : self._starts[last]] - first).to(values.device)
        sums = values.new_zeros(*values.shape[:-2], last - first, values.shape[-1]).index_add_(
            -2, nodes, values
        )
        return sums / self._sizes[first:last, None].to(values.device)

    def _pool_keys(self, weights: Tensor, nodes: int) -> Tensor:
        if weights.shape[-1] == nodes:
            return weights
        index = self._node_of[: weights.shape[-1]].to(weights.device).expand_as(weights)
        return weights.new_zeros(*weights.shape[:-1], nodes).scatter_add_(-1, index, weights)


def _numpy(values: Tensor) -> Array:
    return np.asarray(values.cpu().numpy(), np.float32)
