"""Keeping the keys and values of a prompt's first tokens, and running other tokens as if they came next.

A cache of transformers would hold a copy of every layer's keys for each prompt of a batch. This holds one,
and works only on the fast path, in a model whose tokens meet nowhere but in plain causal attention.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from attnlake.ingest.model import attention

KeysAndValues = list[tuple[Tensor, Tensor]]
"""What each attention call of a pass had, as (prompt, head, token, feature)."""


class Continuation:
    """What puts the kept keys and values before those of each attention call, in one pass."""

    def __init__(self, kept: KeysAndValues) -> None:
        self._kept, self.tokens = iter(kept), kept[0][0].shape[2]

    def __call__(self, key: Tensor, value: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        _refuse_mask(mask)
        prompts, _, own, _ = key.shape
        key, value = (
            torch.cat([kept.expand(prompts, -1, -1, -1), new], 2)
            for kept, new in zip(next(self._kept), (key, value), strict=True)
        )
        visible = torch.ones(1, 1, own, self.tokens + own, dtype=torch.bool, device=key.device)
        return key, value, visible.tril(self.tokens)


@contextmanager
def keeping(tokens: int) -> Iterator[KeysAndValues]:
    """Yield a list, which a pass in this context fills with the keys and values of its first tokens."""
    kept: KeysAndValues = []

    def keep(key: Tensor, value: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor, None]:
        _refuse_mask(mask)
        kept.append((key[:, :, :tokens].clone(), value[:, :, :tokens].clone()))
        return key, value, None

    with _changing_keys(keep):
        yield kept


@contextmanager
def continuing(kept: KeysAndValues) -> Iterator[None]:
    """Make one pass in this context read its tokens as coming after the kept ones."""
    with _changing_keys(Continuation(kept)):
        yield


@contextmanager
def _changing_keys(change: attention.ChangeKeys) -> Iterator[None]:
    before = attention.changing_keys.set(change)
    try:
        yield
    finally:
        attention.changing_keys.reset(before)


def _refuse_mask(mask: Tensor | None) -> None:
    """Refuse a call with a mask. transformers makes one only if a window or a chunk hides a token."""
    if mask is not None:
        raise NotImplementedError("Only plain causal attention can be continued.")
