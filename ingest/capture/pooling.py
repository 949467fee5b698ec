"""Pooling a layer's heads and tokens into one graph and one signal over nodes."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from attnlake.ingest.capture.head_rows import RowStatistics, gini
from attnlake.ingest.model import cpu
from attnlake.ingest.model.attention import HeadGroup, Rows
from attnlake.ingest.model.transfer import to_device
from attnlake.ingest.tokens.prompt import Prompt
from attnlake.store.definitions.arrays import (
    ATTENTION,
    GINI,
    HEAD_ATTENTION,
    HEAD_ROWS,
    HEAD_STATISTICS,
    SINK_MASS,
    LayerArray,
)
from attnlake.store.definitions.settings import Pool


class Pooling:
    """The pooling of a batch whose nodes line up with its longest prompt's. Axis 0 is always the prompt."""

    def __init__(
        self, prompts: Sequence[Prompt], pool: Pool, arrays: frozenset[LayerArray], skipped: int = 0
    ) -> None:
        """If `skipped`, the pass leaves out the lead and that many nodes of text, whose rows stay zero."""
        prompt = max(prompts, key=lambda prompt: prompt.n)
        self._lead, self._n, self._arrays = len(prompt.lead), prompt.n, arrays
        self._likeness = pad_sequence([torch.tensor(each.likeness) for each in prompts], batch_first=True)
        ends = torch.tensor(prompt.ends)
        self._sizes = ends.diff(prepend=ends.new_zeros(1))
        self._node_of = torch.arange(prompt.n).repeat_interleave(self._sizes)
        self._mean = pool == "mean" and len(self._node_of) > prompt.n
        # The tokens whose rows are wanted, and where each node's share of them starts.
        self._rows = self._lead + (torch.arange(len(self._node_of)) if self._mean else ends - 1)
        self._rows -= self._lead + skipped if skipped else 0
        self._skipped = skipped
        self._starts = [0, *prompt.ends.tolist()] if self._mean else list(range(prompt.n + 1))

    def hidden(self, states: Tensor) -> Tensor:
        if self._skipped:
            return torch.nn.functional.pad(states.float(), (0, 0, self._skipped, 0))
        return self._pool_rows(states[:, to_device(self._rows, states.device)].float(), 0, self._n)

    def attention(self, heads: Rows) -> dict[LayerArray, Tensor]:
        """Return all the requested arrays that are made from the heads' weights."""
        n, prompts = self._n, len(self._likeness)
        shapes = {
            ATTENTION: (n, n),
            GINI: (n,),
            SINK_MASS: (n,),
            HEAD_ROWS: (heads.count, len(HEAD_STATISTICS), n),
            HEAD_ATTENTION: (heads.count, n, n),
        }
        made = {
            array: torch.zeros(prompts, *shape, device=heads.device)
            for array, shape in shapes.items()
            if array in self._arrays
        }
        step = max(1, heads.block_rows * n // len(self._rows))

        def fill(first: int, last: int) -> None:
            self._fill_rows(made, heads, self._skipped + first, self._skipped + last)

        if made:
            cpu.in_blocks(fill, n - self._skipped, step, heads.side_by_side)
        return made

    def _fill_rows(self, made: dict[LayerArray, Tensor], heads: Rows, first: int, last: int) -> None:
        device, nodes, done = heads.device, slice(first, last), 0
        total, sink = torch.zeros((), device=device), torch.zeros((), device=device)
        statistics = (
            RowStatistics(to_device(self._likeness[:, :last], device), first) if HEAD_ROWS in made else None
        )
        for group in heads.groups(self._rows[self._starts[first] : self._starts[last]], self._lead):
            weights = self._pool_rows(group.weights, first, last)
            these = slice(done, done + weights.shape[1])
            done = these.stop
            if any(array.is_optional for array in made):  # Otherwise only the heads' sum is pooled.
                weights = self._pool_keys(weights, last)
            if GINI in made:
                visible = torch.arange(first + 1, last + 1, device=device)
                made[GINI][:, nodes] += gini(weights, visible).sum(1) / heads.count
            if statistics:
                raw, is_lost = self._before_renormalising(group, weights, first, last)
                made[HEAD_ROWS][:, these, :, nodes] = statistics.of(raw, weights, is_lost)
            if HEAD_ATTENTION in made:
                made[HEAD_ATTENTION][:, these, nodes, :last] = weights
            total, sink = weights.sum(1).add_(total), sink + group.on_lead.sum(1)
        if ATTENTION in made:
            made[ATTENTION][:, nodes, :last] = self._pool_keys(total, last) / heads.count
        if SINK_MASS in made:
            made[SINK_MASS][:, nodes] = self._pool_rows(sink[..., None], first, last)[..., 0] / heads.count

    def _before_renormalising(
        self, group: HeadGroup, pooled: Tensor, first: int, last: int
    ) -> tuple[Tensor, Tensor]:
        """Return the group's node attention before renormalising, and which rows have a lost token."""
        mass = group.mass[..., None]
        lost = torch.zeros_like(mass) if group.is_lost is None else group.is_lost[..., None].float()
        raw = (
            self._pool_keys(self._pool_rows(group.weights * mass, first, last), last)
            if self._mean
            else pooled * mass
        )
        return raw, self._pool_rows(lost, first, last)[..., 0] > 0

    def _pool_rows(self, values: Tensor, first: int, last: int) -> Tensor:
        if not self._mean:
            return values
        nodes = to_device(self._node_of[self._starts[first] : self._starts[last]] - first, values.device)
        sums = values.new_zeros(*values.shape[:-2], last - first, values.shape[-1]).index_add_(
            -2, nodes, values
        )
        return sums / to_device(self._sizes[first:last, None], values.device)

    def _pool_keys(self, weights: Tensor, nodes: int) -> Tensor:
        if weights.shape[-1] == nodes:
            return weights
        index = to_device(self._node_of[: weights.shape[-1]], weights.device).expand_as(weights)
        return weights.new_zeros(*weights.shape[:-1], nodes).scatter_add_(-1, index, weights)
