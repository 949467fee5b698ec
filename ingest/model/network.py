"""The one way to run a model. Whatever is done to it, here or in `surgery.py`, a context manager undoes."""

import functools
import inspect
import itertools
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from attnlake.ingest.model import architecture, attention, cpu, hub_kernels, precision
from attnlake.ingest.model.architecture import Architecture
from attnlake.ingest.model.attention import Heads, Weights
from attnlake.ingest.model.failures import DtypeError, first_line
from attnlake.ingest.model.memory import is_full_memory
from attnlake.store.definitions.settings import AttentionPath
from attnlake.store.errors import AttnlakeError
from attnlake.store.memory import keep_freed_memory

LOGITS_AT_ONCE = 2**24
"""Callers ask for no more logits than this in one pass, which bounds their memory."""

_LIBRARIES = ("transformers.", "accelerate.")

Result = TypeVar("Result")

Observe = Callable[[int, Tensor, Heads], None]
"""Takes a layer's number, the hidden states that entered it as (prompt, token, feature), and its heads."""


class Finished(Exception):
    """Raised by an observer, it ends a pass that has nothing more to show."""


@dataclass(frozen=True)
class Ending:
    """What an observed pass is to give, if it goes on to its end."""

    logits_at: list[int]
    use_cache: bool = False


@dataclass(frozen=True)
class Output:
    logits: Tensor
    """(position, vocabulary), in float32. A model that has no head gives its last hidden states."""
    cache: Any
    """None if the model returned none."""


@dataclass(frozen=True)
class Network:
    """A loaded model, and how it is run. `dataclasses.replace` gives the same model run another way.

    `probe` fills in the attention path, the heads and the shared positions.
    """

    model: Any
    name: str
    architecture: Architecture
    blocks: Sequence[nn.Module]
    attention_path: AttentionPath = "general"
    widened: bool = False
    """The model runs in float32, whatever the dtype of its weights."""
    heads: Mapping[int, int] = field(default_factory=dict)
    """The number of heads in each layer that has attention."""
    shared_positions: int = 0
    """Up to this many tokens, a prefix's attention is the corner of a longer prompt's."""
    rounding_error: float = 0.0
    """The total variation by which the model's dtype moves its attention, in the worst layer."""
    remembered: dict[Hashable, Any] = field(default_factory=dict, init=False)
    """The results that `once` keeps."""

    @classmethod
    def of(cls, model: Any, name: str) -> "Network":
        shape = architecture.describe(model.config, name)
        hub_kernels.check_unused(model, name)
        if any(adapter.is_prompt_learning for adapter in getattr(model, "peft_config", {}).values()):
            raise AttnlakeError(f"The adapter of {name} adds virtual tokens, which are no nodes. Use a LoRA.")
        # Some models call their head the decoder.
        for modules in itertools.chain(model.get_decoder().modules(), model.modules()):
            stack = isinstance(modules, nn.ModuleList) and len(modules) >= shape.blocks
            if stack and any(map(attention_modules, modules)):
                return cls(model, name, shape, list(modules)[: shape.blocks])
        raise architecture.unfit(name, model.config.model_type, "shows no single stack of attention layers")

    def once(self, function: Callable[..., Result], *arguments: Hashable) -> Result:
        """Return `function(self, *arguments)`, calling it only the first time, as for checking a shortcut."""
        call = function, arguments
        if call not in self.remembered:
            self.remembered[call] = function(self, *arguments)
        result: Result = self.remembered[call]
        return result

    @property
    def layers(self) -> tuple[int, ...]:
        """Return the numbers of the layers that have attention."""
        return tuple(self.heads)

    @functools.cached_property
    def device(self) -> torch.device:
        device: torch.device = next(self.model.get_input_embeddings().parameters()).device
        return device

    @property
    def dtype(self) -> str:
        return "float32" if self.widened else str(self.model.dtype).removeprefix("torch.")

    @property
    def is_hooked(self) -> bool:
        """It has forward hooks of the user's own."""
        hooks = (
            hook
            for module in self.model.modules()
            for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
        )
        return any(not str(getattr(hook, "__module__", "")).startswith(_LIBRARIES) for hook in hooks)

    def run(
        self,
        ids: list[int],
        logits_at: list[int],
        cache: Any = None,
        use_cache: bool = False,
        **inputs: Tensor,
    ) -> Output:
        """One pass, with logits at the given places in `ids` alone. It continues `cache`, if given."""
        arguments: dict[str, Any] = {name: value.to(self.device) for name, value in inputs.items()}
        if cache is not None:
            arguments[self.cache_name] = cache
        if "logits_to_keep" in self._parameters:
            # A list: accelerate would move a tensor to the first GPU, away from the states that it indexes.
            arguments["logits_to_keep"] = logits_at
        output = self._call([ids], use_cache, **arguments)
        logits = output.get("logits", output[0])[0]
        if len(logits) != len(logits_at):
            logits = logits[logits_at]
        return Output(logits.float().cpu(), output.get(self.cache_name))

    def read(self, ids: list[int], cache: object = None) -> Output:
        """The logits after the last token, and the cache to go on from."""
        output = self.run(ids, [len(ids) - 1], cache, use_cache=True)
        if output.cache is None:
            raise NotImplementedError("The model returns no cache.")
        return output

    def observe(self, batch: list[list[int]], observe: Observe) -> None:
        """One pass over prompts of one length, which shows each attention layer as it comes."""

        def finish(*_: Any) -> None:
            raise Finished

        ending = self.blocks[-1].register_forward_hook(finish)
        with ending, self._observing(batch, observe), suppress(Finished):
            self._call(batch)

    def observe_to_the_end(self, ids: list[int], observe: Observe, ending: Ending) -> Output:
        with self._observing([ids], observe):
            return self.run(ids, ending.logits_at, use_cache=ending.use_cache)

    def observe_to_the_head(self, batch: list[list[int]], observe: Observe) -> Tensor:
        """It gives the states that enter the head, and ends before any logits are made."""
        entered: list[Tensor] = []

        def finish(_: nn.Module, args: tuple[Tensor, ...]) -> None:
            entered.append(args[0])
            raise Finished

        ending = self.model.get_output_embeddings().register_forward_pre_hook(finish)
        with ending, self._observing(batch, observe), suppress(Finished):
            self._call(batch)
        if not entered:
            raise NotImplementedError("The model makes its logits without calling its head.")
        return entered[0]

    def logits_of(self, states: Tensor) -> Tensor:
        """For some states that entered the head, as (position, feature).

        They take the place of one token's, since many models go on to scale or cap what the head gives.
        """
        with self.model.get_output_embeddings().register_forward_pre_hook(lambda *_: (states[None],)):
            logits: Tensor = self._call([[0]]).logits[0]
        return logits.float()

    @contextmanager
    def refusing_failures(self) -> Iterator[None]:
        """Around a first, plain pass: whatever the model raises there means that it cannot run."""
        try:
            yield
        except Exception as error:
            if isinstance(error, AttnlakeError) or is_full_memory(error):
                raise
            reason = f"{type(error).__name__}: {first_line(error)}"
            raise self.unfit(f"fails on a short prompt of tokens alone ({reason})") from error

    def unfit(self, reason: str) -> AttnlakeError:
        return architecture.unfit(self.name, self.model.config.model_type, reason)

    def not_finite(self, where: str) -> AttnlakeError:
        fix = "Check its weights." if self.dtype == "float32" else "Pass --dtype float32."
        return DtypeError(
            f"{self.name} gives values that are not finite in {where} when run in {self.dtype}. Nothing of "
            f"this pass was stored. {fix} If the name is already bound in the lake, add a new --label."
        )

    def _call(self, batch: list[list[int]], use_cache: bool = False, **arguments: Any) -> Any:
        with self._running():
            tokens = torch.tensor(batch, device=self.device)
            return self.model(input_ids=tokens, use_cache=use_cache, return_dict=True, **arguments)

    @contextmanager
    def _running(self) -> Iterator[None]:
        with ExitStack() as undo:
            undo.enter_context(hub_kernels.refusing_downloads(self.name))
            undo.enter_context(self._evaluating())
            undo.enter_context(self._attending())
            undo.enter_context(self._rewinding())
            if self.widened:
                undo.enter_context(precision.Float32())  # type: ignore[no-untyped-call]
            if self.device.type == "cpu":
                keep_freed_memory()
                if self.attention_path == "fast":
                    undo.enter_context(cpu.Linears())
            yield

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        training = [module for module in self.model.modules() if module.training]
        if training:
            self.model.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            for module in training:
                module.training = True

    @contextmanager
    def _attending(self) -> Iterator[None]:
        config = self.model.config.get_text_config()
        implementation = config._attn_implementation
        config._attn_implementation = attention.IMPLEMENTATION if self.attention_path == "fast" else "eager"
        try:
            yield
        finally:
            config._attn_implementation = implementation

    @contextmanager
    def _rewinding(self) -> Iterator[None]:
        """Make rotary embeddings forget a long call: dynamic scaling would carry it into the next."""

        def rewind() -> None:
            for module in self._rotary:
                states = torch.zeros(1, 1, 1, device=self.device)
                positions = torch.zeros(1, 1, dtype=torch.long, device=self.device)
                for layer_type in module.rope_type if isinstance(module.rope_type, dict) else [None]:
                    module(states, positions, *filter(None, [layer_type]))

        rewind()
        try:
            yield
        finally:
            rewind()

    @contextmanager
    def _observing(self, batch: list[list[int]], observe: Observe) -> Iterator[None]:
        tokens = len(batch[0])
        entered: list[tuple[int, Tensor]] = []
        shown = weakref.WeakValueDictionary[int, Tensor]()

        def enter(number: int, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            states = args[0] if args else kwargs["hidden_states"]
            if states.shape[:-1] != (len(batch), tokens):
                raise self.unfit("has no single hidden state for each token")
            entered[:] = [(number, states.clone())]

        def see(heads: Heads) -> None:
            if entered:
                observe(*entered[0], heads)

        def see_weights(_: nn.Module, __: Any, output: Any) -> None:
            for value in output if isinstance(output, tuple) else ():
                square = (
                    isinstance(value, Tensor) and value.dim() == 4 and value.shape[2:] == (tokens, tokens)
                )
                if square and id(value) not in shown:  # An outer attention module hands on an inner one's.
                    shown[id(value)] = value
                    see(Weights(value))

        with ExitStack() as undo:
            for number, block in enumerate(self.blocks, 1):
                undo.enter_context(
                    block.register_forward_pre_hook(functools.partial(enter, number), with_kwargs=True)
                )
                for module in attention_modules(block) if self.attention_path == "general" else ():
                    undo.enter_context(module.register_forward_hook(see_weights))
            undo.callback(attention.observer.reset, attention.observer.set(see))
            yield

    @functools.cached_property
    def _parameters(self) -> set[str]:
        # PEFT's wrapper passes on whatever it is given.
        inner = self.model.get_base_model() if hasattr(self.model, "get_base_model") else self.model
        return set(inspect.signature(inner.forward).parameters)

    @property
    def cache_name(self) -> str:
        return "cache" if "cache" in self._parameters else "past_key_values"

    @functools.cached_property
    def _rotary(self) -> list[Any]:
        scaled = ("dynamic", "longrope")
        return [m for m in self.model.modules() if any(k in str(getattr(m, "rope_type", "")) for k in scaled)]


def attention_modules(block: nn.Module) -> list[nn.Module]:
    return [m for m in block.modules() if m is not block and "attention" in type(m).__name__.lower()]
