"""Spelling out what the options ask of a model and a key: the passes, and the nodes that are scored."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from attnlake.ingest.edits.kinds import Edit, Layers
from attnlake.ingest.edits.options import USUAL_HORIZON, EditOptions
from attnlake.ingest.edits.scored_prompt import ScoredNodes, ScoredPrompt
from attnlake.ingest.model.chosen import ChosenModel
from attnlake.ingest.tokens.chat import shared_start
from attnlake.ingest.tokens.prompt import Prompt
from attnlake.store.definitions.records import Entry
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import Key
from attnlake.store.wording import abridge, as_ranges


class EditedNodes(NamedTuple):
    """The nodes that one pass edits."""

    name: str = "all"
    """The nodes as the column `nodes` shows them."""
    numbers: tuple[int, ...] = ()
    """The nodes' numbers, from 1. None are listed if all are edited."""


@dataclass(frozen=True)
class EditedPass:
    """One edit or control, in one layer or in several together."""

    edit: Edit
    layers: Layers
    is_together: bool
    nodes: EditedNodes = field(default_factory=EditedNodes)

    @property
    def control(self) -> str:
        return self.edit.control or "none"

    @property
    def place(self) -> int:
        """Return the `layer` of this pass's row: the edited layer, or 0 for several layers together."""
        return 0 if self.is_together else self.layers[0]

    def first_edited(self, scored_prompt: ScoredPrompt) -> int:
        """Return the place of the first token that the pass edits, counted from 0."""
        prompt = scored_prompt.prompt
        if self.nodes.numbers:
            return int(prompt.node_of_tokens.searchsorted(self.nodes.numbers[0] - 1))
        if scored_prompt.scored.scope == "scored":
            return scored_prompt.first_scored - 1
        return len(prompt.lead) if self.edit.donor_use else 0

    def first_needed(self, scored_prompt: ScoredPrompt) -> int:
        """Return the place of the first token that the pass must read. Those before it are as they were.

        A patch changes nothing before the first token in which the donor differs.
        """
        prompt, donor = scored_prompt.prompt, scored_prompt.donor
        alike = shared_start(prompt.ids, donor.ids) if donor else 0
        first = min(max(self.first_edited(scored_prompt), alike), scored_prompt.first_scored - 1)
        return first if first > len(prompt.lead) else 0  # A cache of the lead alone saves nothing.


def passes_of(options: EditOptions, model: ChosenModel) -> list[EditedPass]:
    """Return a pass for each edit, control and layer. Each is of all nodes, until `in_nodes` narrows it."""
    passes = []
    for asked in options.edits:
        heads = _head_counts(_layers(asked, options, model), model)
        is_together = len(asked.own_layers) > 1 if asked.own_layers else options.together
        for edit, layers in asked.spelled_out(heads, model.name).items():
            groups = [layers] if is_together else [(layer,) for layer in layers]
            for each in edit.with_controls() if options.controls else [edit]:
                passes += [EditedPass(each, group, is_together) for group in groups]
    return [each for each in dict.fromkeys(passes) if each.edit.is_possible(_head_counts(each.layers, model))]


def for_prompt(edited: EditedPass, prompt: Prompt, model: ChosenModel) -> EditedPass:
    """Draw a control's random heads. Each prompt has its own, so that a family's spread covers the draw."""
    return replace(edited, edit=edited.edit.drawn(_head_counts(edited.layers, model), prompt.ids))


def _head_counts(layers: Layers, model: ChosenModel) -> dict[int, int]:
    return {layer: model.architecture.heads[layer - 1] for layer in layers}


def in_nodes(
    passes: list[EditedPass], options: EditOptions, key: Key, context: int, n: int
) -> list[EditedPass]:
    """Return the passes for each choice of `--nodes`, in a key of which edits read the first n nodes."""
    asked = options.edited_nodes
    if asked == "all":
        return passes
    if asked == "last":
        choices = [EditedNodes("last", (context,))]
    elif isinstance(asked, str):
        choices = [EditedNodes(str(node), (node,)) for node in range(1, n + 1)]
    elif max(asked) <= n:
        choices = [EditedNodes(as_ranges(asked), asked)]
    else:
        raise AttnlakeError(
            f"The key ({key}) has no node {max(asked)} to edit. Give --nodes from 1 to {n}, or leave the key "
            "out with --family, --realization or --lengths."
        )
    return [replace(edited, nodes=nodes) for edited in passes for nodes in choices]


def scored_nodes(options: EditOptions, entry: Entry, response: range) -> ScoredNodes | None:
    """Return a key's response or its last nodes, or None for an empty answer or if nothing precedes them."""
    n = entry.key.n
    response = range(response.start, min(n, response.stop))
    is_response = bool(response) and options.horizon is None
    nodes = response if is_response else range(n - (options.horizon or USUAL_HORIZON), n)
    if nodes.start < 1 or (entry.decoding and not response and options.horizon is None):
        return None
    return ScoredNodes(entry.capture, n, nodes.start, len(nodes), is_response, options.scope)


def _layers(edit: Edit, options: EditOptions, model: ChosenModel) -> Layers:
    """Return the layers that the edit or `--at` chooses, and refuse any that cannot take the edit."""
    shape, at = model.architecture, options.layers
    available = shape.attention_layers if edit.needs_attention else tuple(range(1, shape.blocks + 1))
    if set(edit.own_layers) - set(available):
        names = abridge((f"L{layer - 1}" for layer in available), most=40)
        raise AttnlakeError(f"{model.name} has no {edit.text}. In that spelling its layers are: {names}.")
    layers = at if isinstance(at, tuple) else tuple(i for i in range(shape.blocks + 1)[at] if i in available)
    if not layers or set(layers) - set(available):
        raise AttnlakeError(
            f"{model.name} cannot take {edit.text} in those layers. "
            f"Give --at some of: {abridge(available, most=40)}."
        )
    if left_out := sorted(set(edit.own_layers) - set(layers)):
        raise AttnlakeError(
            f"{edit.text} names layer {left_out[0]}, counted from 1, and --at does not. Leave --at out."
        )
    return edit.own_layers or layers
