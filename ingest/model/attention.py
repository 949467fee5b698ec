"""Single heads' attention, a block of rows at a time: from queries and keys, or from a model's weights."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask

IMPLEMENTATION = "attnlake"

_BLOCK = 128


class Heads(Protocol):
    """One layer's attention."""

    @property
    def count(self) -> int: ...

    def weights(self, rows: Tensor, lead: int) -> tuple[Tensor, Tensor]:
        """For some ascending rows, each head's weights over the keys after the lead, and its weight on the lead.

        The first is (head, row, key) up to the last row's own key, each row summing to 1. The second is
        (head, row), before renormalising.
        """


@dataclass(frozen=True)
class Scores:
    """The fast path: the arguments of an attention call, from which any rows can be scored."""

    query: Tensor
    key: Tensor
    mask: Tensor | None
    scaling: float
    softcap: float | None
    sinks: Tensor | None
    """A learned logit for each head, which takes weight and has no value."""

    @property
    def count(self) -> int:
        return self.query.shape[0]

    def weights(self, rows: Tensor, lead: int) -> tuple[Tensor, Tensor]:
        logits = self._logits(rows)
        # From the logits: a head that attends only to BOS leaves nothing to divide by.
        weights = logits[..., lead:].softmax(-1)
        if not lead:
            return weights, weights.new_zeros(weights.shape[:2])
        content = logits[..., lead:].amax(-1, keepdim=True) - weights.amax(-1, keepdim=True).log()
        shares = self._with_sinks(torch.cat([logits[..., :lead], content], -1)).softmax(-1)
        return weights, shares[..., :lead].sum(-1)

    def output(self, value: Tensor) -> Tensor:
        """What the attention call returns, as (head, row, feature)."""
        if self.softcap is None and self.sinks is None:
            return torch.nn.functional.scaled_dot_product_attention(
                *(self.query[None], self.key[None], value[None]),
                attn_mask=None if self.mask is None else self.mask[None],
                is_causal=self.mask is None and self.query.shape[1] > 1,
                scale=self.scaling,
                enable_gqa=True,
            )[0]
        blocks = []
        for rows in torch.arange(self.query.shape[1]).split(_BLOCK):
            logits = self._logits(rows)
            keys = logits.shape[-1]
            weights = self._with_sinks(logits).softmax(-1)[..., :keys].to(value.dtype)
            blocks.append(
                (weights.reshape(len(value), -1, keys) @ value[:, :keys]).view(self.count, len(rows), -1)
            )
        return torch.cat(blocks, 1)

    def _logits(self, rows: Tensor) -> Tensor:
        cached = self.key.shape[1] - self.query.shape[1]
        first, keys = cached + int(rows[0]), cached + int(rows[-1]) + 1
        rows = rows.to(self.query.device)
        query = (self.query[:, rows].float() * self.scaling).reshape(len(self.key), -1, self.query.shape[-1])
        logits = (query @ self.key[:, :keys].float().mT).view(self.count, len(rows), keys)
        if self.softcap is not None:
            logits.div_(self.softcap).tanh_().mul_(self.softcap)
        if self.mask is None:
            future = torch.arange(first, keys, device=rows.device) > cached + rows[:, None]
            logits[..., first:].masked_fill_(future, -torch.inf)
        elif self.mask.dtype == torch.bool:
            logits.masked_fill_(~self.mask[:, rows, :keys], -torch.inf)
        else:
            logits += self.mask[:, rows, :keys]
        return logits

    def _with_sinks(self, logits: Tensor) -> Tensor:
        if self.sinks is None:
            return logits
        return torch.cat([logits, self.sinks.float().view(-1, 1, 1).expand(-1, logits.shape[1], 1)], -1)


@dataclass
class Weights:
    """The general path: all the weights that a model's own attention returned, as (head, row, key)."""

    values: Tensor
    underflowed: int = 0

    @property
    def count(self) -> int:
        return self.values.shape[0]

    def weights(self, rows: Tensor, lead: int) -> tuple[Tensor, Tensor]:
        block = self.values[:, rows.to(self.values.device), : int(rows[-1]) + 1].float()
        mass = block[..., lead:].sum(-1, keepdim=True)
        lost = mass < torch.finfo(self.values.dtype).tiny
        weights = (block[..., lead:] / mass).masked_fill_(lost, 0)
        if lost.any():
            # Such a head takes the mean of the others, which leaves it out. If all are lost: a self-loop.
            self.underflowed += int(lost.sum())
            others = weights.sum(0) / (~lost).sum(0).clamp(min=1)
            others[torch.arange(len(rows)), rows - lead] += lost.all(0)[:, 0]
            weights = torch.where(lost, others, weights)
        return weights, block[..., :lead].sum(-1)


observer: ContextVar[Callable[[Heads], None] | None] = ContextVar("observer", default=None)
"""Is shown every attention call on the fast path."""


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
    **_: Any,
) -> tuple[Tensor, None]:
    mask = None if attention_mask is None else attention_mask[0]
    scaling = query.shape[-1] ** -0.5 if scaling is None else scaling
    scores = Scores(query[0], key[0], mask, scaling, softcap, s_aux)
    if observe := observer.get():
        observe(scores)
    return scores.output(value[0]).transpose(0, 1).contiguous()[None], None


AttentionInterface.register(IMPLEMENTATION, _attend)
# Without a mask function of the same name, a model would drop its sliding window and say nothing.
AttentionMaskInterface.register(IMPLEMENTATION, sdpa_mask)
