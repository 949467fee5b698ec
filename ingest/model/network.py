"""Running a model's forward passes. A context manager undoes each change made here or in `surgery.py`."""

import functools
import inspect
import itertools
import json
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from transformers import GenerationConfig

from attnlake.ingest.model import architecture, attention, cpu, hub_kernels, precision
from attnlake.ingest.model.architecture import Architecture
from attnlake.ingest.model.attention import GeneralPathHeads, Heads
from attnlake.ingest.model.continuation import Continuation
from attnlake.ingest.model.failures import DtypeError, first_line
from attnlake.ingest.model.memory import is_full_memory
from attnlake.store.cache import cached
from attnlake.store.definitions.settings import AttentionPath
from attnlake.store.errors import AttnlakeError

LOGITS_AT_ONCE = 2**24
"""The most logits that a caller asks for in one pass, which bounds their memory."""

_OUTPUT_PROJECTIONS = ("o_proj", "out_proj", "c_proj", "dense", "wo")
_LIBRARIES = ("transformers.", "accelerate.")

Result = TypeVar("Result")

Observe = Callable[[int, Tensor, Heads], None]
"""A function of a layer's number, its input states as (prompt, token, feature), and its heads."""


class StopPass(Exception):
    """An observer raises this to end a pass that has nothing more to show."""


@dataclass(frozen=True)
class OutputRequest:
    """The logits, and perhaps the cache, that an observed pass is to return."""

    logits_at: list[int]
    use_cache: bool = False


@dataclass(frozen=True)
class Output:
    logits: Tensor
    """Float32 logits as (position, vocabulary). A model that has no head gives its last hidden states."""
    cache: Any
    """The model's key-value cache, or None if it returned none."""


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
    """The most tokens for which a prefix's attention is the top left corner of a longer prompt's."""
    rounding_error: float = 0.0
    """The total variation by which the model's dtype moves its attention, in the worst layer."""
    identity: str | None = None
    """A digest of the weights, the dtype and the device, or None if no trial of this model may be kept."""
    remembered: dict[Hashable, Any] = field(default_factory=dict, init=False)
    """The results that `once` keeps."""

    @classmethod
    def of(cls, model: Any, name: str) -> "Network":
        """Wrap a model of transformers, and refuse one whose stack of blocks cannot be found."""
        shape = architecture.describe(model.config, name)
        hub_kernels.check_unused(model, name)
        if any(adapter.is_prompt_learning for adapter in getattr(model, "peft_config", {}).values()):
            raise AttnlakeError(
                f"The adapter of {name} adds virtual tokens, which cannot be nodes. Use a LoRA adapter."
            )
        # Some models call their head the decoder.
        for modules in itertools.chain(model.get_decoder().modules(), model.modules()):
            stack = isinstance(modules, nn.ModuleList) and len(modules) >= shape.blocks
            if stack and any(map(attention_modules, modules)):
                return cls(model, name, shape, list(modules)[: shape.blocks])
        raise architecture.unsupported(
            name, model.config.model_type, "shows no single stack of attention layers"
        )

    def once(self, function: Callable[..., Result], *arguments: Hashable) -> Result:
        """Return `function(self, *arguments)`, calling it only the first time, as for checking a shortcut."""
        call = function, arguments
        if call not in self.remembered:
            self.remembered[call] = function(self, *arguments)
        result: Result = self.remembered[call]
        return result

    def recall(self, trial: Callable[..., Result], *arguments: object) -> Result:
        """Return `trial(self, *arguments)`, from the user's cache if an earlier process has made that trial.

        The arguments must differ in their `repr` if they differ at all, and JSON must hold the result.
        """
        if self.identity is None:
            return trial(self, *arguments)
        key = self.identity, self.attention_path, self.widened, trial.__qualname__, repr(arguments)
        result: Result = json.loads(cached(key, lambda: json.dumps(trial(self, *arguments)).encode()))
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
        """Return whether the model has forward hooks of the user's own."""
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
        """Run one pass, with logits only at the given places in `ids`. Continue `cache`, if given."""
        arguments: dict[str, Any] = {name: value.to(self.device) for name, value in inputs.items()}
        if cache is not None:
            arguments[self.cache_keyword] = cache
        if "logits_to_keep" in self._parameters:
            # A list: accelerate would move a tensor to the first GPU, away from the states that it indexes.
            arguments["logits_to_keep"] = logits_at
        output = self._call([ids], use_cache, **arguments)
        logits = output.get("logits", output[0])
        if logits.shape[1] != len(logits_at):
            logits = logits[:, logits_at]
        # A pass that `surgery.forking` has made a batch gives one row's positions after another's.
        return Output(logits.flatten(0, 1).float().cpu(), output.get(self.cache_keyword))

    def read(self, ids: list[int], cache: object = None) -> Output:
        """Run one pass, and return the logits after the last token and the cache to continue from."""
        output = self.run(ids, [len(ids) - 1], cache, use_cache=True)
        if output.cache is None:
            raise NotImplementedError("The model returns no cache.")
        return output

    def observe(self, batch: list[list[int]], observe: Observe) -> None:
        """Run prompts of one length through the blocks, and call `observe` on each attention layer."""

        def stop(*_: Any) -> None:
            raise StopPass

        stopping = self.blocks[-1].register_forward_hook(stop)
        with stopping, self._observing(batch, observe), suppress(StopPass):
            self._call(batch)

    def observe_with_output(self, ids: list[int], observe: Observe, request: OutputRequest) -> Output:
        with self._observing([ids], observe):
            return self.run(ids, request.logits_at, use_cache=request.use_cache)

    def observe_to_the_head(self, batch: list[list[int]], observe: Observe) -> Tensor:
        """Observe a pass, and return the states that enter the language-model head. No logits are made."""
        entered: list[Tensor] = []

        def stop(_: nn.Module, args: tuple[Tensor, ...]) -> None:
            entered.append(args[0])
            raise StopPass

        stopping = self.model.get_output_embeddings().register_forward_pre_hook(stop)
        with stopping, self._observing(batch, observe), suppress(StopPass):
            self._call(batch)
        if not entered:
            raise NotImplementedError("The model makes its logits without calling its head.")
        return entered[0]

    def logits_of(self, states: Tensor) -> Tensor:
        """Return the logits for some states that entered the head, given as (position, feature).

        The states replace those of a one-token pass, since many models go on to scale or cap the logits.
        """
        with self.model.get_output_embeddings().register_forward_pre_hook(lambda *_: (states[None],)):
            logits: Tensor = self._call([[0]]).logits[0]
        return logits.float()

    def logits_after_blocks(self, states: Tensor) -> Tensor:
        """Return the logits for states, as (position, feature), that stand for the last block's output."""

        def replace_output(_: nn.Module, __: Any, output: Any) -> Any:
            if isinstance(output, Tensor):
                return states[None].to(output)
            return type(output)([states[None].to(output[0]), *output[1:]])

        with self.blocks[-1].register_forward_hook(replace_output):
            logits: Tensor = self._call([[0]]).logits
        return logits.reshape(len(states), -1).float()

    def generate(self, batch: list[list[int]], config: GenerationConfig, **arguments: Any) -> None:
        """Run the decoding loop of transformers on some prompts, with none of the checkpoint's settings."""
        longest, inner = max(map(len, batch)), self._inner_model
        tokens = [ids[:1] * (longest - len(ids)) + ids for ids in batch]
        mask = [[0] * (longest - len(ids)) + [1] * len(ids) for ids in batch]
        with self._running(), ExitStack() as undo:
            undo.callback(setattr, inner, "generation_config", inner.generation_config)
            inner.generation_config = config
            inner.generate(
                input_ids=torch.tensor(tokens, device=self.device),
                attention_mask=torch.tensor(mask, device=self.device),
                generation_config=config,
                **arguments,
            )

    @contextmanager
    def refusing_failures(self) -> Iterator[None]:
        """Refuse the model if it raises anything here. Use this around a first, plain pass."""
        try:
            yield
        except Exception as error:
            if isinstance(error, AttnlakeError) or is_full_memory(error):
                raise
            reason = f"{type(error).__name__}: {first_line(error)}"
            raise self.unsupported(f"fails on a short prompt of tokens alone ({reason})") from error

    def unsupported(self, reason: str) -> AttnlakeError:
        return architecture.unsupported(self.name, self.model.config.model_type, reason)

    def not_finite(self, where: str) -> AttnlakeError:
        fix = "Check its weights." if self.dtype == "float32" else "Pass --dtype float32."
        return DtypeError(
            f"{self.name} gives values that are not finite in {where} when run in {self.dtype}. Nothing of "
            f"this pass was stored. {fix} If the lake already has this model name, add a new --label."
        )

    def _call(self, batch: list[list[int]], use_cache: bool = False, **arguments: Any) -> Any:
        with self._running():
            tokens = torch.tensor(batch, device=self.device)
            if isinstance(continued := attention.changing_keys.get(), Continuation):
                arguments["position_ids"] = (
                    continued.tokens + torch.arange(tokens.shape[1], device=self.device)[None]
                )
            return self.model(input_ids=tokens, use_cache=use_cache, return_dict=True, **arguments)

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Set the model up for one pass, and afterwards leave it as it was."""
        config = self.model.config.get_text_config()
        implementation = attention.IMPLEMENTATION if self.attention_path == "fast" else "eager"
        with hub_kernels.refusing_downloads(self.name), torch.no_grad(), ExitStack() as undo:
            if training := [module for module in self.model.modules() if module.training]:
                for module in training:
                    undo.callback(setattr, module, "training", True)
                self.model.eval()
            undo.callback(setattr, config, "_attn_implementation", config._attn_implementation)
            config._attn_implementation = implementation
            self._reset_rotary_embeddings()
            undo.callback(self._reset_rotary_embeddings)
            if self.widened:
                undo.enter_context(precision.Float32Mode())  # type: ignore[no-untyped-call]
            if self.device.type == "cpu" and self.attention_path == "fast":
                undo.enter_context(cpu.Linears())
            yield

    def _reset_rotary_embeddings(self) -> None:
        """Make rotary embeddings forget a long call, whose dynamic scaling they would carry into the next."""
        for module in self._rotary:
            states = torch.zeros(1, 1, 1, device=self.device)
            positions = torch.zeros(1, 1, dtype=torch.long, device=self.device)
            for layer_type in module.rope_type if isinstance(module.rope_type, dict) else [None]:
                module(states, positions, *filter(None, [layer_type]))

    @contextmanager
    def _observing(self, batch: list[list[int]], observe: Observe) -> Iterator[None]:
        tokens = len(batch[0])
        entered: list[tuple[int, Tensor]] = []
        shown = weakref.WeakValueDictionary[int, Tensor]()

        def enter(number: int, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            states = args[0] if args else kwargs["hidden_states"]
            if states.shape[:-1] != (len(batch), tokens):
                raise self.unsupported("has no single hidden state for each token")
            entered[:] = [(number, states.clone())]

        def see(heads: Heads) -> None:
            if entered:
                observe(*entered[0], heads)

        def see_weights(_: nn.Module, __: Any, output: Any) -> None:
            for value in output if isinstance(output, tuple) else ():
                is_weights = isinstance(value, Tensor) and value.shape[2:] == (tokens, tokens)
                # An outer attention module may hand on the weights of an inner one.
                if is_weights and id(value) not in shown:
                    shown[id(value)] = value
                    see(GeneralPathHeads(value))

        with ExitStack() as undo:
            for number, block in enumerate(self.blocks, 1):
                hook = functools.partial(enter, number)
                undo.enter_context(block.register_forward_pre_hook(hook, with_kwargs=True))
                for module in attention_modules(block) if self.attention_path == "general" else ():
                    undo.enter_context(module.register_forward_hook(see_weights))
            undo.callback(attention.observer.reset, attention.observer.set(see))
            yield

    @property
    def _inner_model(self) -> Any:
        """Return the model without PEFT's wrapper, which passes on whatever it is given."""
        return self.model.get_base_model() if hasattr(self.model, "get_base_model") else self.model

    @functools.cached_property
    def _parameters(self) -> set[str]:
        return set(inspect.signature(self._inner_model.forward).parameters)

    @property
    def cache_keyword(self) -> str:
        return "cache" if "cache" in self._parameters else "past_key_values"

    @functools.cached_property
    def _rotary(self) -> list[Any]:
        scaled = ("dynamic", "longrope")
        return [m for m in self.model.modules() if any(k in str(getattr(m, "rope_type", "")) for k in scaled)]


def attention_modules(block: nn.Module) -> list[nn.Module]:
    return [m for m in block.modules() if m is not block and "attention" in type(m).__name__.lower()]


def output_projection(block: nn.Module) -> nn.Module | None:
    """Return the layer that a block's heads all go through, or None if there is not exactly one."""
    found = {
        module
        for attention in attention_modules(block)
        for name, module in attention.named_children()
        if name in _OUTPUT_PROJECTIONS
    }
    return found.pop() if len(found) == 1 else None
