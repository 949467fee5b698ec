"""The kinds of edit to a model. Each frozen class says how it is written, and what it does to one layer.

They work through the methods of `Site`, so that reading this file for `--help` does not import torch.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, Self

import numpy as np

from attnlake.ingest.edits.activation import Activation, ActivationKind
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import place_of_head
from attnlake.store.wording import suggest

if TYPE_CHECKING:
    from attnlake.ingest.edits.site import Site
    from attnlake.ingest.model.surgery import Surgery

Layers = tuple[int, ...]
DonorUse = Literal["patch", "mean"]


class Head(NamedTuple):
    """A head as an edit names it, with both numbers counted from 1."""

    layer: int | None
    """The head's layer, or None for whichever layer is edited."""
    number: int


@dataclass(frozen=True)
class Edit(ABC):
    """A change to a model's layer, or one of the controls that the change is compared with."""

    text: str
    """The edit as it was typed, which names its rows in the lake."""
    control: str | None = field(default=None, kw_only=True)

    form: ClassVar[str]
    """The way that the edit is written. Its name is the part before any `=`."""
    rule: ClassVar[str] = ""
    """The rule for the values in the form, for the message about a malformed edit."""
    controls: ClassVar[tuple[str, ...]] = ()
    needs_attention: ClassVar[bool] = True
    replaces_output: ClassVar[bool] = False
    """True if nothing that the layer computes is used where the edit acts."""
    edits_context: ClassVar[bool] = False
    """True if the edit is made from the context's own graph, and changes only the context."""
    cuts_edges: ClassVar[bool] = False
    """True if the edit cuts attention between nodes. A forecast's tokens have no nodes to cut."""
    donor_use: ClassVar[DonorUse | None] = None
    """Whether the edit takes one donor's activations, or their mean over a family's keys."""

    @property
    def own_layers(self) -> Layers:
        """Return the layers that the edit itself names, all of which it edits in one pass."""
        return ()

    @property
    def has_size(self) -> bool:
        return self.edits_context or self.cuts_edges

    @classmethod
    def parse(cls, text: str, value: str | None) -> Self:
        """Make the edit from what follows its `=`, or raise ValueError."""
        if value is not None:
            raise ValueError(text)
        return cls(text)

    @abstractmethod
    def apply(self, site: "Site") -> "Surgery":
        """Return a context manager within which the site's layer is edited."""

    def spelled_out(self, heads: dict[int, int], model: str) -> dict["Edit", Layers]:
        """Return the edits that this one stands for, with their layers. `heads` counts each layer's."""
        return {self: tuple(heads)}

    def with_controls(self) -> list["Edit"]:
        return [self, *(replace(self, control=control) for control in self.controls)]

    def is_possible(self, heads: dict[int, int]) -> bool:
        """Return whether the edit can be made in these layers. `heads` counts each layer's heads."""
        return True

    def drawn(self, heads: dict[int, int], seed: Sequence[int]) -> Self:
        """Return the edit with its random choices made. Most edits have none."""
        return self

    def donated(self, layer: int) -> list[Activation]:
        """Return what the edit needs of its donor, to edit this layer."""
        return []


@dataclass(frozen=True)
class SkipLayer(Edit):
    """The layer hands on the hidden states that entered it."""

    form = "skip"
    needs_attention = False
    replaces_output = True

    def apply(self, site: "Site") -> "Surgery":
        return site.changing_output(lambda entered, left: entered)


@dataclass(frozen=True)
class HeadEdit(Edit):
    """An edit of one head, or of several at once."""

    heads: tuple[Head, ...]
    """The edited heads. None are named if the edit stands for each head in turn."""

    rule = ", with H a number from 1, all, a name such as L9H9, or a set such as 7+10 or L9H9+L10H0"

    @classmethod
    def parse(cls, text: str, value: str | None) -> Self:
        if value == "all":
            return cls(text, ())
        names = [name.strip().upper() for name in (value or "").split("+")]
        heads = tuple(map(_head, names))
        if len(set(heads)) < len(heads) or len({head.layer is None for head in heads}) > 1:
            raise ValueError(text)
        return cls(cls._text("+".join(names)), heads)

    @classmethod
    def _text(cls, heads: object) -> str:
        return f"{cls.form.partition('=')[0]}={heads}"

    @property
    def own_layers(self) -> Layers:
        return tuple(sorted({head.layer for head in self.heads if head.layer}))

    def heads_in(self, layer: int) -> list[int]:
        return [head.number for head in self.heads if head.layer in (None, layer)]

    def spelled_out(self, heads: dict[int, int], model: str) -> dict[Edit, Layers]:
        most = max(heads.values())
        if not self.heads:
            each = (self._alone(number).spelled_out(heads, model) for number in range(1, most + 1))
            return {edit: layers for spelled in each for edit, layers in spelled.items()}
        layers = tuple(layer for layer, count in heads.items() if max(self.heads_in(layer)) <= count)
        if self.own_layers and layers != self.own_layers:
            last = min(heads.values()) - 1
            raise AttnlakeError(f"{model} has no {self.text}. In that spelling its heads are H0 to H{last}.")
        if not layers:
            raise AttnlakeError(f"{model} has no {self.text}. Choose a head from 1 to {most}.")
        # One head has the same rows however it was spelled.
        return {self._alone(self.heads[0].number) if len(self.heads) == 1 else self: layers}

    def with_controls(self) -> list[Edit]:
        """Give a set of heads the control `random`. For one head, the edit of `all` shows every other."""
        return [self, replace(self, control="random")] if len(self.heads) > 1 else [self]

    def is_possible(self, heads: dict[int, int]) -> bool:
        """Return False for the control of a set of heads that leaves too few others to draw from."""
        has_others = all(2 * len(self.heads_in(layer)) <= count for layer, count in heads.items())
        return has_others or not self.control

    def drawn(self, heads: dict[int, int], seed: Sequence[int]) -> Self:
        """Move the control to as many other heads in each layer, drawn at random."""
        if not self.control:
            return self
        drawn = []
        for layer, count in heads.items():
            own = self.heads_in(layer)
            others = [number for number in range(1, count + 1) if number not in own]
            shuffled = np.random.default_rng([layer, *seed]).permutation(others)
            drawn += [Head(layer, int(number)) for number in shuffled[: len(own)]]
        return replace(self, heads=tuple(drawn))

    def _alone(self, number: int) -> Self:
        return replace(self, text=self._text(number), heads=(Head(None, number),))


@dataclass(frozen=True)
class ZeroHead(HeadEdit):
    """The heads' outputs are set to zero."""

    form = "head=H"

    def apply(self, site: "Site") -> "Surgery":
        return site.replacing_heads(self.heads_in(site.layer), None)


@dataclass(frozen=True)
class RemoveBand(Edit):
    """A band of graph frequencies is subtracted from the context's hidden states."""

    low: float
    high: float

    form = "band=LOW:HIGH"
    rule = ", with 0 ≤ LOW ≤ HIGH ≤ 1"
    controls = ("permuted", "positional")
    edits_context = True

    @classmethod
    def parse(cls, text: str, value: str | None) -> Self:
        low, high = map(float, (value or "").split(":"))
        if not 0 <= low <= high <= 1:
            raise ValueError(text)
        return cls(text, low, high)

    def apply(self, site: "Site") -> "Surgery":
        from attnlake.compute.spectral import bands, fourier

        basis, hidden = site.context_graph(site.layer)
        modes = bands.band_modes(self.low, self.high, len(basis))
        band = fourier.band_pass(basis, hidden, modes)
        if self.control:
            other_basis = bands.permuted(basis) if self.control == "permuted" else bands.positional(basis)
            band = bands.band_of_size(other_basis, hidden, modes, float(np.linalg.norm(band)))
        size = np.linalg.norm(band) / (np.linalg.norm(hidden.astype(float)) or 1)
        return site.subtracting_from_context(band, float(size))


@dataclass(frozen=True)
class _CutEdges(Edit):
    width: int

    rule = ", with W a number of nodes"
    controls = ("matched", "uniform")
    cuts_edges = True

    @classmethod
    def parse(cls, text: str, value: str | None) -> Self:
        return cls(text, _whole_number(value, least=0))


@dataclass(frozen=True)
class KeepNear(_CutEdges):
    """Each node attends only to itself and to the `width` nodes before it."""

    form = "keep-near=W"

    def apply(self, site: "Site") -> "Surgery":
        return site.cutting_edges(lambda back: back > self.width, self.control)


@dataclass(frozen=True)
class CutNear(_CutEdges):
    """No node attends to the `width` nodes before it."""

    form = "cut-near=W"

    def apply(self, site: "Site") -> "Surgery":
        return site.cutting_edges(lambda back: (back >= 1) & (back <= self.width), self.control)


@dataclass(frozen=True)
class _PatchLayer(Edit):
    donor_use = "patch"
    patched: ClassVar[ActivationKind]

    def donated(self, layer: int) -> list[Activation]:
        return [Activation(self.patched, layer)]

    def apply(self, site: "Site") -> "Surgery":
        return site.patching(self.patched)


@dataclass(frozen=True)
class PatchResidual(_PatchLayer):
    """The hidden states that enter the layer are the donor's."""

    form = "patch-residual"
    needs_attention = False
    patched = "residual"


@dataclass(frozen=True)
class PatchAttention(_PatchLayer):
    """The output of the layer's attention, after its projection, is the donor's."""

    form = "patch-attention"
    patched = "attention"


@dataclass(frozen=True)
class PatchMlp(_PatchLayer):
    """The output of the layer's MLP is the donor's."""

    form = "patch-mlp"
    needs_attention = False
    patched = "mlp"


@dataclass(frozen=True)
class PatchHead(HeadEdit):
    """The heads' outputs, before the output projection, are the donor's."""

    form = "patch-head=H"
    donor_use = "patch"

    def donated(self, layer: int) -> list[Activation]:
        return [Activation("heads", layer)]

    def apply(self, site: "Site") -> "Surgery":
        return site.replacing_heads(self.heads_in(site.layer), lambda: site.from_donor("heads"))


@dataclass(frozen=True)
class PatchPattern(HeadEdit):
    """The heads' attention weights are the donor's, and their values stay their own."""

    form = "patch-pattern=H"
    donor_use = "patch"

    def donated(self, layer: int) -> list[Activation]:
        return [Activation("pattern", layer, head) for head in self.heads_in(layer)]

    def apply(self, site: "Site") -> "Surgery":
        return site.patching_patterns(self.heads_in(site.layer))


@dataclass(frozen=True)
class MeanHead(HeadEdit):
    """The heads' outputs are their means over the donor family's keys. This is mean ablation."""

    form = "mean-head=H"
    donor_use = "mean"

    def apply(self, site: "Site") -> "Surgery":
        return site.replacing_heads(self.heads_in(site.layer), site.mean_of_heads)


EDITS: tuple[type[Edit], ...] = (
    SkipLayer,
    ZeroHead,
    RemoveBand,
    KeepNear,
    CutNear,
    PatchResidual,
    PatchAttention,
    PatchMlp,
    PatchHead,
    PatchPattern,
    MeanHead,
)


def parse_edit(text: str) -> Edit:
    """Return the edit that a user has written.

    >>> parse_edit("band = 0.5:1")
    RemoveBand(text='band=0.5:1', control=None, low=0.5, high=1.0)
    """
    name, equals, value = (part.strip() for part in text.partition("="))
    kinds = {kind.form.partition("=")[0]: kind for kind in EDITS}
    if name not in kinds:
        raise AttnlakeError(f"There is no edit {name!r}. {suggest(name, kinds)}")
    kind = kinds[name]
    try:
        return kind.parse(name + equals + value, value if equals else None)
    except ValueError as error:
        raise AttnlakeError(f"--edit {text!r} is malformed. Write {kind.form}{kind.rule}.") from error


def _head(text: str) -> Head:
    """Return the head that is written as its number from 1, or as papers write it, from 0.

    >>> _head("7"), _head("L9H6")
    (Head(layer=None, number=7), Head(layer=10, number=7))
    """
    if place := place_of_head(text):
        return Head(*place)
    return Head(None, _whole_number(text, least=1))


def _whole_number(text: str | None, least: int) -> int:
    if not (text and re.fullmatch(r"0|[1-9][0-9]{0,8}", text) and int(text) >= least):
        raise ValueError(text)
    return int(text)
