"""Edits by plain hooks on a stock model, with one full pass for each."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from attnlake.ingest.model.network import Network

Hooks = AbstractContextManager[Any]


class PlainEdits:
    def __init__(self, model: Any, lead: list[int], groups: list[list[int]], horizon: int) -> None:
        """`groups` has each node's tokens."""
        self._model, self.blocks = model, Network.of(model, "stock").blocks
        self._ids = torch.tensor([[*lead, *(token for group in groups for token in group)]])
        self._nodes = torch.tensor([-1] * len(lead) + [i for i, group in enumerate(groups) for _ in group])
        self._last_of_context = int((self._nodes < len(groups) - horizon).sum()) - 1
        self._unedited = self._logs()

    def kl(self, hooks: Hooks) -> float:
        with hooks:
            edited = self._logs()
        return float((self._unedited.exp() * (self._unedited - edited)).nan_to_num().sum(-1).mean())

    def start(self, scope: str) -> int:
        return self._last_of_context if scope == "scored" else 0

    @contextmanager
    def skip(self, layer: int, scope: str) -> Iterator[None]:
        block, start, entered = self.blocks[layer - 1], self.start(scope), []

        def before(_: Any, args: Any, kwargs: Any) -> None:
            entered.append((args[0] if args else kwargs["hidden_states"]).clone())

        def after(_: Any, __: Any, output: Any) -> None:
            (output if isinstance(output, Tensor) else output[0])[:, start:] = entered.pop()[:, start:]

        with block.register_forward_pre_hook(before, with_kwargs=True), block.register_forward_hook(after):
            yield

    def second_head(self, layer: int, scope: str) -> Hooks:
        """By its weights, which does not rest on how a projection's input is laid out."""

        def silence(weights: Tensor) -> None:
            weights[:, 1, self.start(scope) :] = 0

        return self._rewriting_weights(layer, silence)

    def keep_near(self, width: int, layer: int, scope: str) -> Hooks:
        def cut(weights: Tensor) -> None:
            start = max(1, self.start(scope))
            rows = weights[:, :, start:, 1 : len(self._nodes)]
            kept = rows * (self._nodes[start:, None] - self._nodes[1:] <= width)
            rows[:] = kept * rows.sum(-1, keepdim=True) / kept.sum(-1, keepdim=True)

        return self._rewriting_weights(layer, cut)

    @contextmanager
    def _rewriting_weights(self, layer: int, rewrite: Callable[[Tensor], None]) -> Iterator[None]:
        block, tokens, inside = self.blocks[layer - 1], len(self._nodes), []

        class Softmaxes(TorchFunctionMode):
            def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                result = func(*args, **kwargs or {})
                # A learned sink is one more key.
                if (
                    inside
                    and func.__name__ == "softmax"
                    and result.dim() >= 3
                    and result.shape[-2] == tokens <= result.shape[-1] <= tokens + 1
                ):
                    rewrite(result.view(1, -1, *result.shape[-2:]))
                return result

        with (
            block.register_forward_pre_hook(lambda *_: inside.append(True)),
            block.register_forward_hook(lambda *_: inside.clear()),
            Softmaxes(),
        ):
            yield

    def _logs(self) -> Tensor:
        with torch.no_grad():
            logits = self._model(input_ids=self._ids, use_cache=False).logits
        return logits[0, self._last_of_context : -1].double().log_softmax(-1)
