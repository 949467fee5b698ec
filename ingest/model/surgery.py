"""The ways to change what a network's blocks do. Each is a context manager that undoes its change."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation

from attnlake.ingest.model import attention, cpu
from attnlake.ingest.model.attention import Reweigh
from attnlake.ingest.model.network import Network

Surgery = AbstractContextManager[Any]
Change = Callable[[Tensor], Tensor]
"""A function that replaces values of the shape (prompt, token, feature)."""


def changing_input(module: nn.Module, change: Change) -> Surgery:
    def hook(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        if args:
            return (change(args[0]), *args[1:]), kwargs
        return args, kwargs | {"hidden_states": change(kwargs["hidden_states"])}

    return module.register_forward_pre_hook(hook, with_kwargs=True)


@contextmanager
def changing_output(block: nn.Module, change: Callable[[Tensor, Tensor], Tensor]) -> Iterator[None]:
    """Replace a block's output by `change(entered, left)`, of the states that entered and left it."""
    entered: list[Tensor] = []

    def note(states: Tensor) -> Tensor:
        entered[:] = [states.clone()]
        return states

    with changing_input(block, note), changing_result(block, lambda left: change(entered[0].to(left), left)):
        yield


def changing_result(module: nn.Module, change: Change) -> Surgery:
    """Replace what a module returns, or the first of several things that it returns."""
    return module.register_forward_hook(lambda _, __, output: _with_first(output, change))


def reweighing(block: nn.Module, reweigh: Reweigh) -> Surgery:
    """Replace a block's attention weights. This works only on the fast path."""

    def after(earlier: Reweigh | None) -> Reweigh:
        if earlier is None:
            return reweigh
        return lambda logits, weights, *place: reweigh(logits, earlier(logits, weights, *place), *place)

    return _setting(block, attention.reweighing, after)


def changing_heads(block: nn.Module, change: Change) -> Surgery:
    """Replace the concatenated outputs of a block's heads. This works only on the fast path."""

    def after(earlier: Change | None) -> Change:
        return lambda heads: change((earlier(heads) if earlier else heads).flatten(-2)).view_as(heads)

    return _setting(block, attention.changing_heads, after)


@contextmanager
def forking(network: Network, forks: Mapping[int, int]) -> Iterator[None]:
    """Make a pass over one prompt a batch, which gains `forks[layer]` copies of its first row at each layer.

    So the layers below a row's own run only once for all rows. Enter this before any change to those rows.
    """
    caches: list[Any] = []
    waiting = set(range(min(forks), len(network.blocks) + 1))

    def note_cache(_: nn.Module, __: Any, kwargs: dict[str, Any]) -> None:
        caches[:] = [kwargs.get(network.cache_keyword)]

    def fork(layer: int, states: Tensor) -> Tensor:
        waiting.remove(layer)
        states = torch.cat([states, states[:1].expand(forks.get(layer, 0), -1, -1)])
        if caches[0] is not None:
            caches[0].layers[layer - 1].batch_repeat_interleave(len(states))
        return states

    with ExitStack() as undo:
        undo.enter_context(network.model.register_forward_pre_hook(note_cache, with_kwargs=True))
        for layer in waiting:
            undo.enter_context(changing_input(network.blocks[layer - 1], partial(fork, layer)))
        yield
    if waiting:
        raise NotImplementedError("A block that the model does not call cannot add rows.")


@contextmanager
def fusing_gelu(network: Network) -> Iterator[None]:
    """Compute GPT-2's GELU in one step. Its own eight steps are slow once a batch outgrows a CPU's cache."""
    with ExitStack() as undo:
        for module in network.model.modules():
            if type(module) is NewGELUActivation:
                undo.enter_context(_forwarding(module, partial(nn.functional.gelu, approximate="tanh")))
        yield


def dividing_head(network: Network) -> Surgery:
    """On a CPU, apply a plain float32 head a piece of the vocabulary at a time, which stays in the cache."""
    head = network.model.get_output_embeddings()
    if type(head) is not nn.Linear or "forward" in vars(head) or type(head.weight) is not nn.Parameter:
        return nullcontext()
    if not head.weight.is_cpu or head.weight.dtype != torch.float32:
        return nullcontext()
    return _forwarding(head, partial(cpu.widened_linear, weight=head.weight, bias=head.bias))


def narrowing_last_mlp(network: Network, tokens: int) -> Surgery:
    """Run the last block's MLP only on a pass's last tokens. The logits of the others are then wrong."""
    mlp = getattr(network.blocks[-1], "mlp", None)
    if not isinstance(mlp, nn.Module):
        return nullcontext()
    stock = mlp.forward

    def forward(*args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != 1 or args[0].dim() != 3:
            return stock(*args, **kwargs)
        output, before = stock(args[0][:, -tokens:].contiguous()), args[0].shape[1] - tokens
        return _with_first(output, lambda states: nn.functional.pad(states, (0, 0, before, 0)))

    return _forwarding(mlp, forward)


@contextmanager
def counting_cached(network: Network) -> Iterator[Callable[[], int]]:
    """Yield a function that returns, during a pass, how many tokens precede the pass in a cache."""
    count = [0]

    def hook(_: nn.Module, __: Any, kwargs: dict[str, Any]) -> None:
        cache = kwargs.get(network.cache_keyword)
        count[0] = 0 if cache is None else int(cache.get_seq_length())

    with network.model.register_forward_pre_hook(hook, with_kwargs=True):
        yield lambda: count[0]


@contextmanager
def recording(network: Network) -> Iterator[list[Any]]:
    """Yield a list that a pass fills with the output of each block."""
    outputs: list[Any] = [None] * len(network.blocks)

    def forward(place: int, stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        output = stock(*args, **kwargs)
        outputs[place] = _copied(output)
        return output

    with ExitStack() as undo:
        for place, block in enumerate(network.blocks):
            undo.enter_context(_forwarding(block, partial(forward, place, block.forward)))
        yield outputs


@contextmanager
def replaying(network: Network, outputs: Sequence[Any]) -> Iterator[None]:
    """Make the first blocks return their recorded outputs, and compute nothing."""

    def forward(output: Any, *_: Any, **__: Any) -> Any:
        return _copied(output)

    with ExitStack() as undo:
        for block, output in zip(network.blocks, outputs, strict=False):
            undo.enter_context(_forwarding(block, partial(forward, output)))
        yield


def _with_first(output: Any, change: Change) -> Any:
    if isinstance(output, Tensor):
        return change(output)
    return type(output)([change(output[0]), *output[1:]])


def _copied(output: Any) -> Any:
    """Copy a block's output, which later blocks may change in place. Drop its large attention weights."""
    if isinstance(output, tuple | list):
        return type(output)(map(_copied, output))
    if torch.is_tensor(output):
        return output.clone() if output.dim() < 4 else None
    return output


def _setting(block: nn.Module, variable: ContextVar[Any], after: Callable[[Any], object]) -> Surgery:
    """Whenever the block runs, set a context variable to what `after` makes of its value."""
    stock = block.forward

    def forward(*args: Any, **kwargs: Any) -> Any:
        token = variable.set(after(variable.get()))
        try:
            return stock(*args, **kwargs)
        finally:
            variable.reset(token)

    return _forwarding(block, forward)


@contextmanager
def _forwarding(block: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    own = vars(block).get("forward")  # accelerate gives a block a `forward` of its own.
    vars(block)["forward"] = forward
    try:
        yield
    finally:
        del vars(block)["forward"]
        if own:
            vars(block)["forward"] = own
