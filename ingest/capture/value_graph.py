"""The value graph, whose weight from token j to token i is the length of what j adds to i.

With u = W_O v for each head, that length squared is Σ_hh′ A^h_ij A^h′_ij ⟨u^h_j, u^h′_j⟩. So each token needs
only a small matrix of heads by heads, and no array has the shape tokens × tokens × features.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from attnlake.ingest.model import probe
from attnlake.ingest.model.attention import FastPathHeads, HeadGroup, Heads, block_rows
from attnlake.ingest.model.network import Network, output_projection
from attnlake.ingest.model.transfer import to_device
from attnlake.store.errors import AttnlakeError

_VALUES_AT_ONCE = 2**22
_UNIT = 256
"""The size of the inputs by which a projection is read. In 16 bits, a bias would swamp smaller ones."""


class ValueGraph:
    """One layer's value graph, in the form of a single head, so that it is pooled as attention is."""

    count, side_by_side = 1, False

    def __init__(self, network: Network, number: int, heads: Heads) -> None:
        assert isinstance(heads, FastPathHeads)
        values = heads.values()
        prompts, count, tokens, _ = values.shape
        self._heads, self.device = heads, heads.device
        self.block_rows = block_rows(prompts * count, tokens, values.is_cpu)
        weights = _output_weights(_projection(network, number), values)
        step = max(1, _VALUES_AT_ONCE // (prompts * count * weights.shape[-1]))
        carried = (torch.einsum("phtf,hfw->pthw", some.float(), weights) for some in values.split(step, 2))
        self._products = torch.cat([each @ each.mT for each in carried], 1)

    def groups(self, rows: Tensor, lead: int) -> Iterator[HeadGroup]:
        groups = list(self._heads.groups(rows, lead))
        weights = torch.cat([group.weights for group in groups], 1)
        mass = torch.cat([group.mass for group in groups], 1)
        # A row's scale cancels, and its squares could underflow if nearly all its weight is on the lead.
        shares = (mass / mass.amax(1, keepdim=True)).nan_to_num(1)
        by_key = (weights * shares[..., None]).permute(0, 3, 2, 1)
        products = self._products[:, lead : lead + by_key.shape[1]]
        lengths = ((by_key @ products) * by_key).sum(-1).clamp(min=0).sqrt().mT[:, None]
        total, keys = lengths.sum(-1), torch.arange(lengths.shape[-1], device=self.device)
        # A token to which nothing is added gets a self-loop.
        loops = (keys == to_device(rows, self.device)[:, None] - lead).float()
        scaled = torch.where(total[..., None] == 0, loops, lengths / total[..., None])
        yield HeadGroup(scaled, total, on_lead=torch.zeros_like(total))


def _projection(network: Network, number: int) -> nn.Module:
    if (projection := output_projection(network.blocks[number - 1])) is None:
        raise _refusal(network, "its heads do not go through one output projection that attnlake knows")
    return projection


def _output_weights(projection: nn.Module, values: Tensor) -> Tensor:
    """Return the output projection without its bias, as (head, feature, width).

    It is read by calling the layer, which holds for any layout, adapter or quantization of its weights.
    """
    size = values.shape[1] * values.shape[-1]
    inputs = _UNIT * torch.eye(size + 1, size, dtype=values.dtype, device=values.device)
    outputs: Tensor = projection(inputs[None])[0].float().to(values.device)
    return ((outputs[:-1] - outputs[-1]) / _UNIT).reshape(values.shape[1], values.shape[-1], -1)


def check_value_graph(network: Network, layers: tuple[int, ...]) -> None:
    """Refuse a model in which the heads' outputs are not simply projected and added up."""
    if network.attention_path != "fast":
        raise _refusal(network, "it takes the general path, which does not show the values")
    projections = {number: _projection(network, number) for number in layers}
    sums: dict[int, Tensor] = {}
    projected: dict[int, Tensor] = {}

    def observe(number: int, _: Tensor, heads: Heads) -> None:
        if number in layers and isinstance(heads, FastPathHeads):
            weights = _output_weights(projections[number], heads.values())
            sums[number] = torch.einsum("pthf,hfw->ptw", heads.output().float(), weights)

    def keep(number: int, _: nn.Module, __: object, output: Tensor) -> None:
        projected[number] = output.float()

    exact = probe.in_float32(network)
    with probe.tolerating_failure("The value graph", network), ExitStack() as undo:
        for number, projection in projections.items():
            undo.enter_context(projection.register_forward_hook(partial(keep, number)))
        exact.observe([probe.probe_ids(network)], observe)
        # The two differ by the bias, which is the same for every token.
        if all(
            (projected[n] - sums[n]).std(1).max() <= probe.tolerance(exact) * sums[n].std(1).max()
            for n in layers
        ):
            return
    raise _refusal(network, "it gates, mixes or normalises its heads' outputs before it projects them")


def _refusal(network: Network, reason: str) -> AttnlakeError:
    kind = network.model.config.model_type
    return AttnlakeError(
        f"{network.name} ({kind}) has no value graph: {reason}. Leave `value` out of --graph."
    )
