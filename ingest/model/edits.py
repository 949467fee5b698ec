"""What each edit does to one layer. `ingest/edits/kinds.py` lists them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from attnlake.compute.spectral import bands, fourier
from attnlake.compute.spectral.graph import Array, Doubles
from attnlake.ingest.edits.kinds import NO_CONTROL, Edit
from attnlake.ingest.edits.stage import Stage
from attnlake.ingest.model import surgery
from attnlake.ingest.model.network import Network, attention_modules
from attnlake.ingest.model.surgery import Surgery
from attnlake.store.definitions.settings import Pool
from attnlake.store.errors import AttnlakeError

_OUTPUT_PROJECTIONS = ("o_proj", "out_proj", "c_proj", "dense", "wo")


@dataclass(frozen=True)
class Site:
    """One layer, under one edit, in the passes over one prompt."""

    network: Network
    layer: int
    edit: Edit
    stage: Stage
    pool: Pool
    heads: int
    cached: Callable[[], int]
    """How many tokens precede those of the pass."""
    context_graph: Callable[[int], tuple[Doubles, Array]]
    """A layer's Fourier basis and hidden states, of the unedited context alone."""
    to_match: Iterator[Tensor] | None = None
    """For a control, the sizes that its edit had."""
    sizes: list[Tensor] = field(default_factory=list)
    """What the edit notes here has its `size` as its mean."""

    @property
    def block(self) -> nn.Module:
        return self.network.blocks[self.layer - 1]

    def places(self, states: Tensor) -> Tensor:
        """Where the tokens of a pass's (prompt, token, feature) stand in the whole prompt."""
        return self.cached() + torch.arange(states.shape[1], device=states.device)

    def where_edited(self, edited: Tensor, unedited: Tensor) -> Tensor:
        return torch.where(self.places(edited)[:, None] >= self.stage.first_edited, edited, unedited)

    def refusal(self, reason: str) -> AttnlakeError:
        kind = self.network.model.config.model_type
        return AttnlakeError(
            f"{self.network.name} ({kind}) cannot take {self.edit.text}: {reason}. Leave it out."
        )


def surgery_at(site: Site) -> Surgery:
    made: Surgery = globals()[site.edit.kind.name.replace("-", "_")](site)
    return made


def skip(site: Site) -> Surgery:
    return surgery.changing_output(site.block, site.where_edited)


@contextmanager
def head(site: Site) -> Iterator[None]:
    if site.heads != site.network.architecture.heads[site.layer - 1]:
        raise site.refusal("its configuration does not say how many heads a layer has")
    calls = []

    def silence(outputs: Tensor) -> Tensor:
        if outputs.dim() != 3 or outputs.shape[-1] % site.heads:
            raise site.refusal("its output projection does not take the heads side by side")
        calls.append(True)
        by_head = outputs.unflatten(-1, (site.heads, -1)).clone()
        by_head[:, :, int(site.edit.values[0]) - 1] = 0
        return site.where_edited(by_head.flatten(-2), outputs)

    # In the attention call where that can be had: a few models mix their heads before the projection.
    is_fast = site.network.attention_path == "fast"
    with (
        surgery.changing_heads(site.block, silence)
        if is_fast
        else surgery.changing_input(_projection(site), silence)
    ):
        yield
    if not calls:
        raise site.refusal("it does not call its output projection")


def _projection(site: Site) -> nn.Module:
    found = {
        module
        for attention in attention_modules(site.block)
        for name, module in attention.named_children()
        if name in _OUTPUT_PROJECTIONS
    }
    if any(hasattr(attention, "lambda_q1") for attention in attention_modules(site.block)):
        raise site.refusal("its differential attention subtracts one head from another")
    if len(found) != 1:
        raise site.refusal("its heads do not go through one output projection that attnlake knows")
    return found.pop()


def band(site: Site) -> Surgery:
    basis, hidden = site.context_graph(site.layer)
    low, high = site.edit.values
    modes = bands.band_modes(low, high, len(basis))
    delta = fourier.band_pass(basis, hidden, modes)
    if site.edit.control != NO_CONTROL:
        other = getattr(bands, site.edit.control)(basis)
        delta = bands.band_of_size(other, hidden, modes, float(np.linalg.norm(delta)))
    site.sizes.append(torch.tensor(np.linalg.norm(delta) / (np.linalg.norm(hidden.astype(float)) or 1)))
    context = site.stage.prompt.prefix(site.stage.context)
    nodes = torch.tensor(context.node_of_tokens)
    is_taken = (nodes >= 0) & ((site.pool == "mean") | (nodes != torch.cat([nodes[1:], torch.tensor([-1])])))
    of_tokens = torch.tensor(delta).float()[nodes] * is_taken[:, None]

    def take(states: Tensor) -> Tensor:
        own = of_tokens[site.cached() :][: states.shape[1]].to(states.device)
        return (states.float() - nn.functional.pad(own, (0, 0, 0, states.shape[1] - len(own)))).to(
            states.dtype
        )

    return surgery.changing_input(site.block, take)


def keep_near(site: Site) -> Surgery:
    return _cutting(site, lambda back: back > site.edit.values[0])


def cut_near(site: Site) -> Surgery:
    return _cutting(site, lambda back: (back >= 1) & (back <= site.edit.values[0]))


def _cutting(site: Site, is_cut: Callable[[Tensor], Tensor]) -> Surgery:
    """`is_cut` takes how many nodes back each key lies."""
    if site.network.attention_path != "fast":
        raise site.refusal("it takes the general path, on which attention cannot be changed")
    node_of_tokens = torch.tensor(site.stage.prompt.node_of_tokens)

    def reweigh(logits: Tensor, weights: Tensor, rows: Tensor, cached_keys: int) -> Tensor:
        nodes, places = node_of_tokens.to(rows.device), site.cached() + rows
        keys = nodes[site.cached() - cached_keys :][: weights.shape[-1]]  # A window's cache drops old keys.
        is_node, is_edited = keys >= 0, (places >= site.stage.first_edited) & (nodes[places] >= 0)
        cut = is_node & is_cut(nodes[places, None] - keys)
        total, moved = ((weights * some).sum(-1, keepdim=True) for some in (is_node, cut))
        if site.edit.control == NO_CONTROL:
            # From the logits: a head whose weight was all cut leaves nothing to divide by.
            changed = logits.masked_fill(cut | ~is_node, -torch.inf).softmax(-1) * total
        else:
            if site.to_match:
                moved[:, :, is_edited] = next(site.to_match)
            visible = is_node & (logits > -torch.inf)
            if site.edit.control == "matched":
                visible = _least_attended(logits, weights, visible, moved)
            way = (total * visible / visible.sum(-1, keepdim=True) - weights) * is_node
            distance = way.abs().sum(-1, keepdim=True) / 2
            moved = torch.minimum(moved, distance)
            changed = weights + way * (moved / distance).nan_to_num()
        site.sizes.append(moved[:, :, is_edited])
        return torch.where(is_node & is_edited[:, None], changed, weights)

    return surgery.reweighing(site.block, reweigh)


def _least_attended(logits: Tensor, weights: Tensor, visible: Tensor, size: Tensor) -> Tensor:
    """Mark each row's least attended keys: as many as leave equal weights on them `size` away, or more.

    That is all the visible keys if equal weights on all are far enough. One key is always far enough for a
    cut, since a cut leaves some key its weight.
    """
    order = logits.masked_fill(~visible, torch.inf).argsort(stable=True)
    ascending = weights.masked_fill(~visible, 2).gather(-1, order)
    counts = torch.arange(1, weights.shape[-1] + 1, device=weights.device)
    equal = (weights * visible).sum(-1, keepdim=True) / counts
    # The distance to equal weights is what the keys under that level gain.
    gaining = torch.minimum(torch.searchsorted(ascending, equal), counts)
    distances = gaining * equal - nn.functional.pad(ascending.cumsum(-1), (1, 0)).gather(-1, gaining)
    is_far_enough = (distances >= size) & (counts <= visible.sum(-1, keepdim=True))
    count = (counts * is_far_enough).amax(-1, keepdim=True).clamp(min=1)
    return visible & (order.argsort() < count)
