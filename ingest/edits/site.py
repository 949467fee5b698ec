"""One layer in the passes over one prompt, and the ways in which an edit can change it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from attnlake.compute.spectral.graph import Doubles, Floats
from attnlake.ingest.edits.scored_prompt import ScoredPrompt
from attnlake.ingest.model import surgery
from attnlake.ingest.model.network import Network, attention_modules, output_projection
from attnlake.ingest.model.surgery import Surgery
from attnlake.store.definitions.settings import Pool
from attnlake.store.errors import AttnlakeError


@dataclass(frozen=True)
class Site:
    """The layer in which an edit acts. Each method changes only the tokens that the prompt's scope allows."""

    network: Network
    layer: int
    edit_text: str
    scored_prompt: ScoredPrompt
    pool: Pool
    cached: Callable[[], int]
    """A function that returns how many tokens precede those of the running pass, in a cache."""
    context_graph: Callable[[int], tuple[Doubles, Floats]]
    """A function that returns a layer's Fourier basis and hidden states, for the unedited context alone."""
    sizes_to_match: Iterator[Tensor] | None = None
    """The sizes that the edit itself had, if this is one of its controls in several layers."""
    sizes: list[Tensor] = field(default_factory=list)
    """The sizes of the changes made here. Their mean is the effect's `size`."""

    def changing_output(self, change: Callable[[Tensor, Tensor], Tensor]) -> Surgery:
        """Replace the layer's output by `change(entered, left)`, of the states that entered and left it."""
        return surgery.changing_output(
            self._block, lambda entered, left: self._in_scope(change(entered, left), left)
        )

    @contextmanager
    def changing_heads(self, change: Callable[[Tensor], Tensor]) -> Iterator[None]:
        """Replace the heads' outputs by what `change` makes of a copy, as (prompt, token, head, feature)."""
        heads, calls = self.network.heads[self.layer], []
        if heads != self.network.architecture.heads[self.layer - 1]:
            raise self.refusal("its configuration does not say how many heads a layer has")

        def change_side_by_side(outputs: Tensor) -> Tensor:
            if outputs.dim() != 3 or outputs.shape[-1] % heads:
                raise self.refusal("its output projection does not take the heads side by side")
            calls.append(True)
            return self._in_scope(change(outputs.unflatten(-1, (heads, -1)).clone()).flatten(-2), outputs)

        # The attention call itself is the better place: a few models mix their heads before the projection.
        if self.network.attention_path == "fast":
            changing = surgery.changing_heads(self._block, change_side_by_side)
        else:
            changing = surgery.changing_input(self._output_projection(), change_side_by_side)
        with changing:
            yield
        if not calls:
            raise self.refusal("it does not call its output projection")

    def subtracting_from_context(self, by_node: Doubles, size: float) -> Surgery:
        """Subtract a vector for each node of the context from the states that enter the layer."""
        self.sizes.append(torch.tensor(size, dtype=torch.float64))
        nodes = torch.tensor(self.scored_prompt.context.node_of_tokens)
        is_last_of_node = nodes != torch.cat([nodes[1:], torch.tensor([-1])])
        is_pooled = (nodes >= 0) & ((self.pool == "mean") | is_last_of_node)
        by_token = torch.tensor(by_node).float()[nodes] * is_pooled[:, None]

        def subtract(states: Tensor) -> Tensor:
            own = by_token[self.cached() :][: states.shape[1]].to(states.device)
            padded = nn.functional.pad(own, (0, 0, 0, states.shape[1] - len(own)))
            return (states.float() - padded).to(states.dtype)

        return surgery.changing_input(self._block, subtract)

    def cutting_edges(self, is_cut: Callable[[Tensor], Tensor], control: str | None) -> Surgery:
        """Move attention off the keys that `is_cut` picks by how many nodes back they lie.

        A control cuts nothing, and moves as much weight toward equal weights instead.
        """
        if self.network.attention_path != "fast":
            raise self.refusal("it takes the general path, on which attention cannot be changed")
        node_of_tokens = torch.tensor(self.scored_prompt.prompt.node_of_tokens)
        first_edited = self.scored_prompt.first_edited

        def reweigh(logits: Tensor, weights: Tensor, rows: Tensor, cached_keys: int) -> Tensor:
            nodes, places = node_of_tokens.to(rows.device), self.cached() + rows
            # A sliding window's cache drops old keys.
            keys = nodes[self.cached() - cached_keys :][: weights.shape[-1]]
            is_node, is_edited = keys >= 0, (places >= first_edited) & (nodes[places] >= 0)
            cut = is_node & is_cut(nodes[places, None] - keys)
            total, moved = ((weights * some).sum(-1, keepdim=True) for some in (is_node, cut))
            if control is None:
                # From the logits: a head whose weight was all cut leaves nothing to divide by.
                changed = logits.masked_fill(cut | ~is_node, -torch.inf).softmax(-1) * total
            else:
                if self.sizes_to_match:
                    moved[:, :, is_edited] = next(self.sizes_to_match)
                visible = is_node & (logits > -torch.inf)
                if control == "matched":
                    visible = _least_attended(logits, weights, visible, moved)
                way = (total * visible / visible.sum(-1, keepdim=True) - weights) * is_node
                distance = way.abs().sum(-1, keepdim=True) / 2
                moved = torch.minimum(moved, distance)
                changed = weights + way * (moved / distance).nan_to_num()
            self.sizes.append(moved[:, :, is_edited])
            return torch.where(is_node & is_edited[:, None], changed, weights)

        return surgery.reweighing(self._block, reweigh)

    def refusal(self, reason: str) -> AttnlakeError:
        kind = self.network.model.config.model_type
        return AttnlakeError(
            f"{self.network.name} ({kind}) cannot take {self.edit_text}: {reason}. Leave it out."
        )

    @property
    def _block(self) -> nn.Module:
        return self.network.blocks[self.layer - 1]

    def _in_scope(self, edited: Tensor, unedited: Tensor) -> Tensor:
        """Take the edited values from the first edited token on. Both are (prompt, token, feature)."""
        places = self.cached() + torch.arange(edited.shape[1], device=edited.device)
        return torch.where(places[:, None] >= self.scored_prompt.first_edited, edited, unedited)

    def _output_projection(self) -> nn.Module:
        if any(hasattr(attention, "lambda_q1") for attention in attention_modules(self._block)):
            raise self.refusal("its differential attention subtracts one head from another")
        if (projection := output_projection(self._block)) is None:
            raise self.refusal("its heads do not go through one output projection that attnlake knows")
        return projection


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
