"""Finding a layer's activations in a model, to change them or to record a donor's."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from attnlake.ingest.edits.activation import Activation, ActivationKind
from attnlake.ingest.model import surgery
from attnlake.ingest.model.attention import Reweigh
from attnlake.ingest.model.network import Network, attention_modules, output_projection
from attnlake.ingest.model.surgery import Change, Surgery
from attnlake.ingest.tokens.prompt import Prompt
from attnlake.store.errors import AttnlakeError

_MLPS = ("mlp", "feed_forward", "ffn", "block_sparse_moe", "fc2")
_SOME_OF_MLP = "mlp|feed_forward|ffn|moe|expert|fc2"
"""The words in the name of any child of a block that may compute some of its MLP, as a shared expert does."""
_LAST_LINEAR_LAYERS = ("dense_4h_to_h", "down_proj")


@dataclass(frozen=True)
class LayerHooks:
    """The places in one layer where an edit can act. A model that lacks one is refused in the edit's name."""

    network: Network
    layer: int
    edit_text: str

    @property
    def block(self) -> nn.Module:
        return self.network.blocks[self.layer - 1]

    @property
    def heads(self) -> int:
        if self.layer not in self.network.heads:
            raise self.refusal(f"layer {self.layer} shows no attention")
        return self.network.heads[self.layer]

    @contextmanager
    def changing(self, kind: ActivationKind, change: Change, tokens: Callable[[], int]) -> Iterator[None]:
        """Replace an activation, as (prompt, token, feature). `tokens` counts those of the running pass."""
        calls = []

        def checked(values: Tensor) -> Tensor:
            calls.append(True)
            if kind == "heads" and (values.dim() != 3 or values.shape[-1] % self.heads):
                raise self.refusal("its output projection does not take the heads side by side")
            if values.dim() == 2:  # Some MLPs take all the tokens of a batch as one list.
                return change(values.unflatten(0, (-1, tokens()))).flatten(0, 1)
            if values.dim() != 3 or (kind != "heads" and values.shape[1] != tokens()):
                raise self.refusal(f"its {kind} has no single state for each token")
            return change(values)

        with self._hooking(kind, checked):
            yield
        if not calls:
            unused = {"residual": f"layer {self.layer}", "mlp": "MLP"}.get(kind, "output projection")
            raise self.refusal(f"it does not call its {unused}")

    def reweighing(self, reweigh: Reweigh) -> Surgery:
        if self.network.attention_path != "fast":
            raise self.refusal("it takes the general path, on which attention cannot be changed")
        return surgery.reweighing(self.block, reweigh)

    def refusal(self, reason: str) -> AttnlakeError:
        kind = self.network.model.config.model_type
        return AttnlakeError(
            f"{self.network.name} ({kind}) cannot take {self.edit_text}: {reason}. Leave it out."
        )

    def _hooking(self, kind: ActivationKind, change: Change) -> Surgery:
        if kind == "residual":
            return surgery.changing_input(self.block, change)
        if kind == "attention":  # Not the attention module itself, which in some models adds the residual.
            return surgery.changing_result(self._output_projection(), change)
        if kind == "mlp":
            return surgery.changing_result(self._end_of_mlp(), change)
        if self.heads != self.network.architecture.heads[self.layer - 1]:
            raise self.refusal("its configuration does not say how many heads a layer has")
        # The attention call itself is the better place: a few models mix their heads before the projection.
        if self.network.attention_path == "fast":
            return surgery.changing_heads(self.block, change)
        if any(hasattr(attention, "lambda_q1") for attention in attention_modules(self.block)):
            raise self.refusal("its differential attention subtracts one head from another")
        return surgery.changing_input(self._output_projection(), change)

    def _output_projection(self) -> nn.Module:
        if (projection := output_projection(self.block)) is None:
            raise self.refusal("its heads do not go through one output projection that attnlake knows")
        return projection

    def _end_of_mlp(self) -> nn.Module:
        """Return the module whose result is all that the MLP adds to the residual stream, and no more."""
        found = {
            name: module
            for name, module in self.block.named_children()
            if re.search(_SOME_OF_MLP, name) and not re.search("Norm|Dropout", type(module).__name__)
        }
        ends = list(found.values()) if found.keys() <= set(_MLPS) else []
        if len(ends) == 1 and "residual" in inspect.signature(ends[0].forward).parameters:
            ends = [module for name, module in ends[0].named_children() if name in _LAST_LINEAR_LAYERS]
        if len(ends) != 1:
            raise self.refusal(f"layer {self.layer} does not have one MLP that attnlake knows")
        return ends[0]


@contextmanager
def recording(
    network: Network, wanted: Mapping[Activation, str], prompt: Prompt
) -> Iterator[dict[Activation, Tensor]]:
    """Yield a dictionary that a whole pass over the prompt fills with the wanted activations.

    Each is wanted by the edit whose text is beside it. A pattern is (token, key), and the others are
    (token, feature).
    """
    recorded: dict[Activation, Tensor] = {}
    tokens = len(prompt.ids)

    def keep(activation: Activation, values: Tensor) -> Tensor:
        recorded[activation] = values[0].clone()
        return values

    def keep_pattern(
        activation: Activation, _: Tensor, weights: Tensor, rows: Tensor, __: int, heads: slice
    ) -> Tensor:
        assert activation.head
        if heads.start < activation.head <= heads.stop:
            if activation not in recorded:
                recorded[activation] = torch.zeros(tokens, tokens, device=weights.device)
            recorded[activation][rows, : weights.shape[-1]] = weights[0, activation.head - 1 - heads.start]
        return weights

    with ExitStack() as undo:
        for activation, edit_text in wanted.items():
            hooks = LayerHooks(network, activation.layer, edit_text)
            if activation.kind == "pattern":
                undo.enter_context(hooks.reweighing(partial(keep_pattern, activation)))
            else:
                undo.enter_context(hooks.changing(activation.kind, partial(keep, activation), lambda: tokens))
        yield recorded
