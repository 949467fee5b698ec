"""Single heads' attention, a block of rows at a time: from queries and keys, or from a model's weights."""

from collections import deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask

from attnlake.ingest.model import cpu
from attnlake.ingest.model.transfer import sent

IMPLEMENTATION = "attnlake"

_SAFE_MASS = 1e-20
_HARMLESS = {"position_ids", "cache_position"}


Reweigh = Callable[[Tensor, Tensor, Tensor, int], Tensor]
"""Gives other weights for some heads' rows. It takes their logits and weights as (prompt, head, row, key),
the rows' places among the pass's own tokens, and how many of the keys come from a cache."""


class HeadGroup(NamedTuple):
    """Some rows of a few heads, as (prompt, head, row)."""

    weights: Tensor
    """With a last axis of keys, from after the lead up to the last row's own. Each row sums to 1."""
    mass: Tensor
    """What the row summed to before it was renormalised."""
    on_lead: Tensor
    is_lost: Tensor | None = None
    """Nothing was left to renormalise, so the row has the mean of the other heads' weights."""


class Heads(Protocol):
    """One layer's attention, for each prompt of a batch."""

    device: torch.device
    """Where the weights are. In a model spread over GPUs, the states that entered may be elsewhere."""
    count: int
    block_rows: int
    """How many rows to ask for at once."""
    side_by_side: bool
    """Whether several threads should ask, each for rows of its own."""
    underflowed: Tensor
    """How many heads have had no weight off the lead, as (prompt, token)."""

    def groups(self, rows: Tensor, lead: int) -> Iterator[HeadGroup]:
        """For some ascending rows, all the heads in order, a few at a time."""


def block_rows(heads: int, keys: int, on_cpu: bool) -> int:
    """Few enough to stay in a CPU's cache, and enough to keep a GPU busy."""
    values, most = (2**20, 256) if on_cpu else (2**26, keys)
    return min(most, max(32, values // (heads * keys)))


class Scores:
    """The fast path: one attention call, worked out for the heads of one key head at a time."""

    def __init__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor | None,
        scaling: float,
        softcap: float | None,
        sinks: Tensor | None,
        reweigh: Reweigh | None = None,
    ) -> None:
        """The first three are (prompt, head, token, feature).

        `sinks` holds a learned logit for each head, which takes weight and has no value.
        """
        self._query, self._key, self._value, self._mask = query, key.contiguous(), value.contiguous(), mask
        self._scaling, self._softcap, self._sinks = scaling, softcap, sinks
        prompts, heads, tokens, _ = query.shape
        self.count, self._group = heads, heads // key.shape[1]
        self._output = query.new_empty(prompts, tokens, heads, value.shape[-1])
        self._waiting = torch.ones(tokens, dtype=torch.bool)
        self._reweigh = reweigh
        self._plain = softcap is None and sinks is None and reweigh is None
        # On a CPU it pays to finish the rows that are scored anyway. A GPU's fused kernel is quicker still.
        self._reuse = query.is_cpu or not self._plain
        self.device, self.underflowed = query.device, torch.zeros(prompts, tokens, dtype=torch.long)
        self.block_rows = block_rows(prompts * self._group, key.shape[2], query.is_cpu)
        self.side_by_side = query.is_cpu and reweigh is None

    def groups(self, rows: Tensor, lead: int) -> Iterator[HeadGroup]:
        for logits, weights in self._softmax(rows):
            mass = weights[..., lead:].sum(-1, keepdim=True)
            # From the logits where a head attends only to the lead, which leaves nothing to divide by.
            safe = weights.is_cpu and mass.min() > _SAFE_MASS
            renormalised = weights[..., lead:].div_(mass) if safe else logits[..., lead:].softmax(-1)
            yield HeadGroup(renormalised, mass[..., 0], weights[..., :lead].sum(-1))

    def output(self) -> Tensor:
        """What the attention call returns, as (prompt, row, head, feature)."""
        if self._plain and self._waiting.all():
            # Repeated here: with a mask, or in float32, `enable_gqa` sends CUDA to its math kernel, which
            # holds every head's weights at once.
            key, value = (part.repeat_interleave(self._group, 1) for part in (self._key, self._value))
            output = torch.nn.functional.scaled_dot_product_attention(
                self._query,
                key,
                value,
                attn_mask=self._mask,
                is_causal=self._mask is None and self._query.shape[2] > 1,
                scale=self._scaling,
            )
            return output.transpose(1, 2).contiguous()
        rows = self._waiting.nonzero()[:, 0]

        def finish(first: int, last: int) -> None:
            deque(self._softmax(rows[first:last]), maxlen=0)

        cpu.in_blocks(finish, len(rows), self.block_rows, self.side_by_side)
        return self._output

    def _softmax(self, rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Each group's logits and weights, in float32. Fills in the rows' output on the way."""
        cached = self._key.shape[2] - self._query.shape[2]
        first, keys = cached + int(rows[0]), cached + int(rows[-1]) + 1
        self._waiting[rows] = not self._reuse
        rows = sent(rows, self.device)
        if self._mask is None:
            hidden = torch.arange(first, keys, device=rows.device) > cached + rows[:, None]
        else:
            first, hidden = 0, ~self._mask[:, :, rows, :keys]
        bias = torch.zeros(hidden.shape, device=rows.device).masked_fill_(hidden, -torch.inf)
        queries = self._query[:, :, rows].float() * self._scaling
        for index, query in enumerate(queries.split(self._group, 1)):
            heads = slice(index * self._group, (index + 1) * self._group)
            logits = cpu.linear(query, self._key[:, index, :keys].float())
            if self._softcap is not None:
                logits.div_(self._softcap).tanh_().mul_(self._softcap)
            logits[..., first:] += bias
            if self._sinks is None:
                weights = logits.softmax(-1)
            else:
                sinks = self._sinks[heads, None, None].float().expand(*logits.shape[:-1], 1)
                weights = torch.cat([logits, sinks], -1).softmax(-1)[..., :-1]
            if self._reweigh:
                weights = self._reweigh(logits, weights, rows, cached)
            if self._reuse:
                output = cpu.linear(weights, self._value[:, index, :keys].float().mT)
                self._output[:, rows, heads] = output.transpose(1, 2).to(self._output.dtype)
            yield logits, weights


class Weights:
    """The general path: all the weights that a model's own attention returned: (prompt, head, row, key)."""

    def __init__(self, values: Tensor) -> None:
        prompts, heads, tokens, _ = values.shape
        self._values, self.device, self.count = values, values.device, heads
        self.block_rows = block_rows(prompts * heads, tokens, values.is_cpu)
        self.side_by_side = values.is_cpu
        self.underflowed = torch.zeros(prompts, tokens, dtype=torch.long)

    def groups(self, rows: Tensor, lead: int) -> Iterator[HeadGroup]:
        block = self._values[:, :, sent(rows, self.device), : int(rows[-1]) + 1].float()
        mass = block[..., lead:].sum(-1, keepdim=True)
        lost = mass < torch.finfo(self._values.dtype).tiny
        weights = (block[..., lead:] / mass).masked_fill_(lost, 0)
        if lost.any():
            # Such a head takes the mean of the others, which leaves it out. If all are lost: a self-loop.
            self.underflowed[:, rows] += lost.sum((1, 3)).cpu()
            others = weights.sum(1) / (~lost).sum(1).clamp(min=1)
            others[:, torch.arange(len(rows)), rows - lead] += lost.all(1)[..., 0]
            weights = torch.where(lost, others[:, None], weights)
        yield HeadGroup(weights, mass[..., 0], block[..., :lead].sum(-1), lost[..., 0])


observer: ContextVar[Callable[[Heads], None] | None] = ContextVar("observer", default=None)
"""Is shown every attention call on the fast path."""
reweighing: ContextVar[Reweigh | None] = ContextVar("reweighing", default=None)
changing_heads: ContextVar[Callable[[Tensor], Tensor] | None] = ContextVar("changing_heads", default=None)
"""Is given what the heads put out, as (prompt, row, head, feature)."""


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    # A bias or a choice of keys may begin to matter only beyond the probe's length.
    if unknown := {name for name, given in others.items() if isinstance(given, Tensor)} - _HARMLESS:
        raise NotImplementedError(f"The fast path does not know {sorted(unknown)}.")
    if attention_mask is not None and (attention_mask.dtype != torch.bool or attention_mask.shape[1] > 1):
        raise NotImplementedError("A mask that holds a bias needs the general path.")
    scaling = query.shape[-1] ** -0.5 if scaling is None else scaling
    scores = Scores(query, key, value, attention_mask, scaling, softcap, s_aux, reweighing.get())
    if observe := observer.get():
        observe(scores)
    change = changing_heads.get()
    return change(scores.output()) if change else scores.output(), None


AttentionInterface.register(IMPLEMENTATION, _attend)
# Without a mask function of the same name, a model would drop its sliding window and say nothing.
AttentionMaskInterface.register(IMPLEMENTATION, sdpa_mask)
