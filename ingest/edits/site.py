"""One layer in the passes over one prompt, and the ways in which an edit can change it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from attnlake.compute.spectral.graph import Doubles, Floats
from attnlake.ingest.edits.activation import Activation, ActivationKind
from attnlake.ingest.edits.hooks import LayerHooks
from attnlake.ingest.edits.scored_prompt import ScoredPrompt
from attnlake.ingest.model import surgery
from attnlake.ingest.model.surgery import Change, Surgery
from attnlake.store.definitions.settings import Pool

_ROUNDING = 5e-6
"""A bound on the rounding in a float32 sum of attention weights, as a share of their total."""


@dataclass(frozen=True)
class Site:
    """The layer in which an edit acts. Each method changes only the tokens that the pass is to edit."""

    hooks: LayerHooks
    scored_prompt: ScoredPrompt
    first_edited: int
    """The place of the first edited token."""
    nodes: tuple[int, ...]
    """The edited nodes, from 1. None are listed if all are edited from that token on."""
    pool: Pool
    cached: Callable[[], int]
    """A function that returns how many tokens precede those of the running pass, in a cache."""
    context_graph: Callable[[int], tuple[Doubles, Floats]]
    """A function that returns a layer's Fourier basis and hidden states, for the unedited context alone."""
    donated: Mapping[Activation, Tensor]
    """The donor's activations, for all its tokens."""
    row: int | None = None
    """The edit's own row, if the pass is a batch of edits. Bands and cuts are never in one."""
    sizes_to_match: Iterator[Tensor] | None = None
    """The sizes that the edit itself had, if this is one of its controls in several layers."""
    sizes: list[Tensor] = field(default_factory=list)
    """The sizes of the changes made here. Their mean is the effect's `size`."""

    @property
    def layer(self) -> int:
        return self.hooks.layer

    def changing_output(self, change: Callable[[Tensor, Tensor], Tensor]) -> Surgery:
        """Replace the layer's output by `change(entered, left)`, of the states that entered and left it."""
        return surgery.changing_output(
            self.hooks.block,
            lambda entered, left: self._change(left, lambda own: change(entered[self._rows], own)),
        )

    def replacing_heads(self, heads: list[int], source: Callable[[], Tensor] | None) -> Surgery:
        """Take some heads' outputs from a source that gives all heads side by side, or else make them 0."""

        def replace(outputs: Tensor) -> Tensor:
            replaced, width = outputs.clone(), outputs.shape[-1] // self.hooks.heads
            for head in heads:
                features = slice((head - 1) * width, head * width)
                replaced[..., features] = source()[..., features].to(outputs) if source else 0
            return replaced

        return self._changing("heads", replace)

    def patching(self, kind: ActivationKind) -> Surgery:
        return self._changing(kind, lambda values: self.from_donor(kind).to(values))

    def from_donor(self, kind: ActivationKind) -> Tensor:
        """Return the donor's activation for the tokens of the running pass, as (token, feature)."""
        return self.donated[Activation(kind, self.layer)][self.cached() :]

    def mean_of_heads(self) -> Tensor:
        return torch.tensor(self.scored_prompt.head_means[self.layer], dtype=torch.float32)

    def patching_patterns(self, heads: list[int]) -> Surgery:
        """Give some heads the donor's attention weights, those on the lead included."""

        def reweigh(_: Tensor, weights: Tensor, rows: Tensor, cached_keys: int, group: slice) -> Tensor:
            places = self.cached() + rows
            first_key = self.cached() - cached_keys  # A sliding window's cache drops old keys.
            for head in (head for head in heads if group.start < head <= group.stop):
                donated = self.donated[Activation("pattern", self.layer, head)]
                theirs = donated[places, first_key : first_key + weights.shape[-1]]
                own = weights[self._rows, head - 1 - group.start]
                own.copy_(torch.where(self._is_edited(places)[:, None], theirs, own))
            return weights

        return self.hooks.reweighing(reweigh)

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

        return surgery.changing_input(self.hooks.block, subtract)

    def cutting_edges(self, is_cut: Callable[[Tensor], Tensor], control: str | None) -> Surgery:
        """Move attention off the keys that `is_cut` picks by how many nodes back they lie.

        A control cuts nothing, and moves as much weight toward equal weights instead.
        """
        node_of_tokens = torch.tensor(self.scored_prompt.prompt.node_of_tokens)

        def reweigh(logits: Tensor, weights: Tensor, rows: Tensor, cached_keys: int, _: slice) -> Tensor:
            nodes, places = node_of_tokens.to(rows.device), self.cached() + rows
            # A sliding window's cache drops old keys.
            keys = nodes[self.cached() - cached_keys :][: weights.shape[-1]]
            is_node, is_edited = keys >= 0, self._is_edited(places) & (nodes[places] >= 0)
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

        return self.hooks.reweighing(reweigh)

    @property
    def _rows(self) -> slice:
        return slice(None) if self.row is None else slice(self.row, self.row + 1)

    def _changing(self, kind: ActivationKind, change: Change) -> Surgery:
        tokens = self.scored_prompt.prompt.positions(self.scored_prompt.prompt.n)
        return self.hooks.changing(
            kind, lambda values: self._change(values, change), lambda: tokens - self.cached()
        )

    def _change(self, values: Tensor, change: Change) -> Tensor:
        """Change the edited tokens of the edit's own rows. The values are (prompt, token, feature)."""
        own = values[self._rows]
        places = self.cached() + torch.arange(own.shape[1], device=own.device)
        changed = torch.where(self._is_edited(places)[:, None], change(own), own)
        if self.row is None:
            return changed
        own.copy_(changed)  # In place, since a copy of the batch for each of its edits would be slow.
        return values

    def _is_edited(self, places: Tensor) -> Tensor:
        if self.nodes:
            return self._is_in_edited_node.to(places.device)[places]
        return places >= self.first_edited

    @cached_property
    def _is_in_edited_node(self) -> Tensor:
        return torch.tensor(np.isin(self.scored_prompt.prompt.node_of_tokens + 1, self.nodes))


def _least_attended(logits: Tensor, weights: Tensor, visible: Tensor, size: Tensor) -> Tensor:
    """Mark each row's least attended keys: as many as leave equal weights on them `size` away, or more.

    That is all the visible keys if equal weights on all are far enough. One key is always far enough for a
    cut, since a cut leaves some key its weight.
    """
    order = logits.masked_fill(~visible, torch.inf).argsort(stable=True)
    ascending = weights.masked_fill(~visible, 2).gather(-1, order)
    counts = torch.arange(1, weights.shape[-1] + 1, device=weights.device)
    total = (weights * visible).sum(-1, keepdim=True)
    equal = total / counts
    # The distance to equal weights is what the keys under that level gain.
    gaining = torch.minimum(torch.searchsorted(ascending, equal), counts)
    distances = gaining * equal - nn.functional.pad(ascending.cumsum(-1), (1, 0)).gather(-1, gaining)
    # Where a cut keeps just the least attended keys, a distance equals the size. Rounding must not decide.
    is_far_enough = (distances >= size - _ROUNDING * total) & (counts <= visible.sum(-1, keepdim=True))
    count = (counts * is_far_enough).amax(-1, keepdim=True).clamp(min=1)
    return visible & (order.argsort() < count)
