"""A model under observation. All surgery on it is here, and context managers undo it."""

import contextlib
import functools
import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from attnlake.ingest.model import architecture, attention, cpu
from attnlake.ingest.model.attention import Heads, Weights
from attnlake.ingest.model.pooling import Pooling
from attnlake.ingest.prompts import Prompt
from attnlake.store.errors import AttnlakeError
from attnlake.store.records import Pool
from attnlake.store.tensors import Layer

Path = Literal["fast", "general"]
Observe = Callable[[int, Tensor, Heads], None]
"""Takes a layer's number, the hidden states that entered it, and its attention."""

_PROBE_TOKENS = 24

log = logging.getLogger("attnlake")


class _Finished(Exception):
    """Stops a pass that has nothing more to show."""


class Network:
    def __init__(self, model: Any, name: str) -> None:
        self.model, self.name = model, name
        self.architecture = architecture.describe(model.config, name)
        self.device = model.get_input_embeddings().weight.device
        self.parameters = inspect.signature(model.forward).parameters
        if self.device.type == "cpu":
            cpu.keep_freed_memory()
        self._blocks = self._find_blocks()
        self.path, self.layers = self._probe()

    @property
    def tolerance(self) -> float:
        """How far, in total variation, rounding alone may move a distribution that the model computes."""
        return 2e-3 if self.model.dtype == torch.float32 else 0.05

    def capture(
        self, prompt: Prompt, layers: tuple[int, ...], pool: Pool, gini: bool, write: Callable[[Layer], None]
    ) -> int:
        """Run one pass, handing over each layer as it comes. Returns the count of underflowed rows."""
        pooling, underflowed = Pooling(prompt, pool, gini), 0

        def observe(number: int, states: Tensor, heads: Heads) -> None:
            nonlocal underflowed
            if number in layers:
                graph, ginis, sinks = pooling.attention(heads)
                layer = Layer(number, graph, pooling.hidden(states), ginis, sinks)
                if not all(np.isfinite(values).all() for values in (graph, layer.hidden, sinks)):
                    raise self.not_finite(f"layer {number}")
                underflowed += heads.underflowed if isinstance(heads, Weights) else 0
                write(layer)
            if number == layers[-1]:
                raise _Finished

        self._observe(prompt.ids, self.path, observe)
        return underflowed

    def not_finite(self, where: str) -> AttnlakeError:
        dtype = str(self.model.dtype).removeprefix("torch.")
        fix = "Check its weights." if dtype == "float32" else "Pass --dtype float32."
        return AttnlakeError(
            f"{self.name} gives values that are not finite in {where} when run in {dtype}. Nothing of this "
            f"pass was stored. {fix} If the name is already bound in the lake, add a new --label."
        )

    @contextmanager
    def running(self, path: Path) -> Iterator[None]:
        """Set the model up for inference on one path, and afterwards leave it as it was."""
        config = self.model.config.get_text_config()
        implementation, modes = config._attn_implementation, {m: m.training for m in self.model.modules()}
        config._attn_implementation = attention.IMPLEMENTATION if path == "fast" else "eager"
        self.model.eval()
        try:
            with (
                torch.no_grad(),
                cpu.Linears() if path == "fast" and self.device.type == "cpu" else contextlib.nullcontext(),
            ):
                yield
        except torch.OutOfMemoryError as error:
            raise AttnlakeError(
                f"{self.name} ran out of memory on {self.device}. Use shorter --lengths or a 16-bit --dtype."
            ) from error
        finally:
            self.rewind()
            config._attn_implementation = implementation
            for module, training in modes.items():
                module.training = training

    def rewind(self) -> None:
        """Make rotary embeddings forget a long call: dynamic scaling would carry it into the next."""
        for module in self._rotary:
            state = (
                torch.zeros(1, 1, 1, device=self.device),
                torch.zeros(1, 1, dtype=torch.long, device=self.device),
            )
            for layer_type in module.rope_type if isinstance(module.rope_type, dict) else [None]:
                module(*state, *filter(None, [layer_type]))

    @functools.cached_property
    def _rotary(self) -> list[Any]:
        scaled = ("dynamic", "longrope")
        return [m for m in self.model.modules() if any(k in str(getattr(m, "rope_type", "")) for k in scaled)]

    def _observe(self, ids: list[int], path: Path, observe: Observe) -> None:
        entered: list[tuple[int, Tensor]] = []

        def enter(number: int, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            states = args[0] if args else kwargs["hidden_states"]
            if states.shape[:-1] != (1, len(ids)):
                raise AttnlakeError(
                    f"{self.name} has no single hidden state for each token. Choose another model."
                )
            entered[:] = [(number, states[0].clone())]

        def see_weights(_: nn.Module, __: Any, output: Any) -> None:
            for value in output if isinstance(output, tuple) else ():
                if isinstance(value, Tensor) and value.dim() == 4 and value.shape[2:] == (len(ids), len(ids)):
                    observe(*entered[0], Weights(value[0]))

        def finish(*_: Any) -> None:
            raise _Finished  # Before the head, so that no logits are made.

        with self.running(path), ExitStack() as undo, contextlib.suppress(_Finished):
            for number, block in enumerate(self._blocks, 1):
                undo.enter_context(
                    block.register_forward_pre_hook(functools.partial(enter, number), with_kwargs=True)
                )
                for module in _attention_modules(block) if path == "general" else ():
                    undo.enter_context(module.register_forward_hook(see_weights))
            undo.enter_context(self._blocks[-1].register_forward_hook(finish))
            undo.callback(
                attention.observer.reset, attention.observer.set(lambda heads: observe(*entered[0], heads))
            )
            self.rewind()
            self.model(input_ids=torch.tensor([ids], device=self.device), use_cache=False)

    def _find_blocks(self) -> list[nn.Module]:
        count = self.architecture.blocks
        for modules in self.model.get_decoder().modules():
            if (
                isinstance(modules, nn.ModuleList)
                and len(modules) >= count
                and any(map(_attention_modules, modules))
            ):
                return list(modules)[:count]
        raise architecture.no_attention(self.name, self.model.config.model_type)

    def _probe(self) -> tuple[Path, tuple[int, ...]]:
        """The fast path, if it gives what the model's own attention gives on a short prompt."""
        eager = self._sample("general")
        layers = tuple(number for number, _, _ in eager)
        if not layers or len(set(layers)) < len(layers):
            raise AttnlakeError(
                f"{self.name} ({self.model.config.model_type}) does not show one attention matrix for each "
                "head and layer. Choose another model."
            )
        if any(future for _, _, future in eager):
            raise architecture.not_causal(self.name, self.model.config.model_type)
        try:
            fast = self._sample("fast")
        except Exception as error:  # A model may do anything with an implementation it does not know.
            log.debug("The fast path fails on %s: %r", self.name, error)
            fast = []
        agree = tuple(number for number, _, _ in fast) == layers and all(
            ours.shape == theirs.shape and (ours - theirs).abs().sum(-1).mean() / 2 < self.tolerance
            for (_, ours, _), (_, theirs, _) in zip(fast, eager, strict=True)
        )
        if not agree:
            log.warning(
                "%s takes the general path, which is slower and holds one layer's heads at once.", self.name
            )
        return "fast" if agree else "general", layers

    def _sample(self, path: Path) -> list[tuple[int, Tensor, bool]]:
        """Each attention call's layer, its weights, and whether a token saw a later one."""
        count = min(_PROBE_TOKENS, self.architecture.positions)
        ids = np.random.default_rng(0).integers(min(self.architecture.vocabulary, 1000), size=count).tolist()
        seen = []

        def observe(number: int, _: Tensor, heads: Heads) -> None:
            weights = torch.cat([group for group, _ in heads.groups(torch.arange(count), lead=0)]).cpu()
            seen.append((number, weights, bool((weights.triu(1) > 0).any())))

        self._observe(ids, path, observe)
        return seen


def _attention_modules(module: nn.Module) -> list[nn.Module]:
    """The outermost attention modules inside a block."""
    found = []
    for child in module.children():
        found += [child] if "attention" in type(child).__name__.lower() else _attention_modules(child)
    return found
