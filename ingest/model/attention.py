"""Reading each head's attention weights during a pass, a block of rows at a time.

The fast path replaces the model's attention function and works from the queries and keys. The general path
takes the weights that the model's own eager attention returns.
"""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask

from attnlake.ingest.model import cpu
from attnlake.ingest.model.transfer import to_device

IMPLEMENTATION = "attnlake"

_SAFE_MASS = 1e-20
_HARMLESS_INPUTS = {"position_ids", "cache_position"}


Reweigh = Callable[[Tensor, Tensor, Tensor, int, slice], Tensor]
"""A function that returns new weights for some heads' rows. It takes their logits and weights as
(prompt, head, row, key), the rows' places in the pass, the number of cached keys, and the heads' places."""

ChangeKeys = Callable[[Tensor, Tensor, Tensor | None], tuple[Tensor, Tensor, Tensor | None]]
"""A function that sees the keys, the values and the mask of an attention call, and returns those to use."""


class HeadGroup(NamedTuple):
    """Some rows of a few heads' attention. Each field's first axes are (prompt, head, row)."""

    weights: Tensor
    """The weights on the keys from after the lead up to the last row's own. Each row sums to 1."""
    mass: Tensor
    """The sum of each row's weights before they were renormalised."""
    on_lead: Tensor
    """The weight that each row put on the lead."""
    is_lost: Tensor | None = None
    """True for a row with no weight left to renormalise, which gets the mean of the other heads' rows."""


class OwnWeights(NamedTuple):
    """Some rows of all the heads' attention as the model has it, with the lead and with no rescaling."""

    weights: Tensor
    """The weights, as (prompt, head, row, key), on the keys up to the last row's own."""
    log_self: Tensor
    """The logarithm of each row's weight on itself, as (prompt, head, row)."""


class Rows(Protocol):
    """Rows of weights that can be pooled into a graph, for each prompt of a batch."""

    device: torch.device
    """The device of the weights. In a model spread over GPUs, the layer's input may be on another."""
    count: int
    block_rows: int
    """The best number of rows to ask for at once."""
    side_by_side: bool
    """True if several threads should call `groups`, each for rows of its own."""

    def groups(self, rows: Tensor, lead: int) -> Iterator[HeadGroup]:
        """Yield the given ascending rows of all the heads, in order, a few heads at a time."""


class Heads(Rows, Protocol):
    """One layer's attention, for each prompt of a batch."""

    underflowed: Tensor
    """The number of heads that put all their weight on the lead, as (prompt, token)."""

    def own_weights(self, rows: Tensor) -> OwnWeights:
        """Return the given ascending rows of all the heads."""


def block_rows(heads: int, keys: int, on_cpu: bool) -> int:
    """Return how many rows to work on at once: few enough for a CPU's cache, or enough to occupy a GPU."""
    values, most = (2**20, 256) if on_cpu else (2**26, keys)
    return min(most, max(32, values // (heads * keys)))


class FastPathHeads:
    """One attention call on the fast path, computed for the heads of one key head at a time."""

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
        """Keep the call's arguments. `query`, `key` and `value` are (prompt, head, token, feature).

        `sinks` holds a learned logit for each head, which takes weight and has no value.
        """
        self._query, self._key, self._value, self._mask = query, key.contiguous(), value.contiguous(), mask
        self._scaling, self._softcap, self._sinks = scaling, softcap, sinks
        prompts, heads, tokens, _ = query.shape
        self.count, self._group = heads, heads // key.shape[1]
        self._output = query.new_empty(prompts, tokens, heads, value.shape[-1])
        self._lacks_output = torch.ones(tokens, dtype=torch.bool)
        self._reweigh = reweigh
        self._plain = softcap is None and sinks is None and reweigh is None
        # On a CPU it pays to finish the rows that are scored anyway. A GPU's fused kernel is quicker still.
        self._fills_output = query.is_cpu or not self._plain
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

    def own_weights(self, rows: Tensor) -> OwnWeights:
        blocks, logs, cached = [], [], self._key.shape[2] - self._query.shape[2]
        for logits, weights in self._softmax(rows):
            # From the logits, since a row's weight on itself may be too small for a float.
            logs.append(_on_self(logits, cached + rows) - logits.amax(-1) + weights.amax(-1).log())
            blocks.append(weights)
        return OwnWeights(torch.cat(blocks, 1), torch.cat(logs, 1))

    def values(self) -> Tensor:
        """Return each head's values, as (prompt, head, token, feature)."""
        return self._value.repeat_interleave(self._group, 1)

    def output(self) -> Tensor:
        """Return the result of the attention call, as (prompt, row, head, feature)."""
        if self._plain and self._lacks_output.all():
            key, value = self._key, self._value
            if not key.is_cpu:
                # With a mask, or in float32, `enable_gqa` sends CUDA to its math kernel, which holds every
                # head's weights at once.
                key, value = (part.repeat_interleave(self._group, 1) for part in (key, value))
            output = torch.nn.functional.scaled_dot_product_attention(
                self._query,
                key,
                value,
                attn_mask=self._mask,
                is_causal=self._mask is None and self._query.shape[2] > 1,
                scale=self._scaling,
                enable_gqa=key.is_cpu,
            )
            return output.transpose(1, 2).contiguous()
        rows = self._lacks_output.nonzero()[:, 0]

        def finish(first: int, last: int) -> None:
            for _ in self._softmax(rows[first:last]):
                pass

        cpu.in_blocks(finish, len(rows), self.block_rows, self.side_by_side)
        return self._output

    def _softmax(self, rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each group's float32 logits and weights, and fill in these rows of the output on the way."""
        cached = self._key.shape[2] - self._query.shape[2]
        first, keys = cached + int(rows[0]), cached + int(rows[-1]) + 1
        self._lacks_output[rows] = not self._fills_output
        rows = to_device(rows, self.device)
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
                weights = self._reweigh(logits, weights, rows, cached, heads)
            if self._fills_output:
                output = cpu.linear(weights, self._value[:, index, :keys].float().mT)
                self._output[:, rows, heads] = output.transpose(1, 2).to(self._output.dtype)
            yield logits, weights


class GeneralPathHeads:
    """All the weights that a model's own attention returned, as (prompt, head, row, key)."""

    def __init__(self, values: Tensor) -> None:
        prompts, heads, tokens, _ = values.shape
        self._values, self.device, self.count = values, values.device, heads
        self.block_rows = block_rows(prompts * heads, tokens, values.is_cpu)
        self.side_by_side = values.is_cpu
        self.underflowed = torch.zeros(prompts, tokens, dtype=torch.long)

    def groups(self, rows: Tensor, lead: int) -> Iterator[HeadGroup]:
        block = self._values[:, :, to_device(rows, self.device), : int(rows[-1]) + 1].float()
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

    def own_weights(self, rows: Tensor) -> OwnWeights:
        block = self._values[:, :, to_device(rows, self.device), : int(rows[-1]) + 1].float()
        return OwnWeights(block, _on_self(block, rows).log())


def _on_self(values: Tensor, rows: Tensor) -> Tensor:
    """Return each row's value at its own key. `rows` gives the rows' places among the keys."""
    return values[..., torch.arange(len(rows), device=values.device), to_device(rows, values.device)]


observer: ContextVar[Callable[[Heads], None] | None] = ContextVar("observer", default=None)
"""A function that is called with the heads of every attention call on the fast path."""
reweighing: ContextVar[Reweigh | None] = ContextVar("reweighing", default=None)
changing_keys: ContextVar[ChangeKeys | None] = ContextVar("changing_keys", default=None)
changing_heads: ContextVar[Callable[[Tensor], Tensor] | None] = ContextVar("changing_heads", default=None)
"""A function that replaces the heads' outputs, which are (prompt, row, head, feature)."""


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
    """Stand in for the model's attention function. This is the fast path."""
    # An unknown input, such as a bias, may begin to matter only in prompts longer than the probe's.
    if unknown := {name for name, given in others.items() if isinstance(given, Tensor)} - _HARMLESS_INPUTS:
        raise NotImplementedError(f"The fast path does not know {sorted(unknown)}.")
    if attention_mask is not None and (attention_mask.dtype != torch.bool or attention_mask.shape[1] > 1):
        raise NotImplementedError("A mask that holds a bias needs the general path.")
    if change_keys := changing_keys.get():
        key, value, attention_mask = change_keys(key, value, attention_mask)
    scaling = query.shape[-1] ** -0.5 if scaling is None else scaling
    scores = FastPathHeads(query, key, value, attention_mask, scaling, softcap, s_aux, reweighing.get())
    if observe := observer.get():
        observe(scores)
    change = changing_heads.get()
    return change(scores.output()) if change else scores.output(), None


AttentionInterface.register(IMPLEMENTATION, _attend)
# Without a mask function of the same name, a model would drop its sliding window and say nothing.
AttentionMaskInterface.register(IMPLEMENTATION, sdpa_mask)
