"""The kinds of edit to a model. Each frozen class says how it is written, and what it does to one layer.

They work through the methods of `Site`, so that reading this file for `--help` does not import torch.
"""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import suggest

if TYPE_CHECKING:
    from torch import Tensor

    from attnlake.ingest.edits.site import Site
    from attnlake.ingest.model.surgery import Surgery

Layers = tuple[int, ...]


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


@dataclass(frozen=True)
class SkipLayer(Edit):
    """The layer hands on the hidden states that entered it."""

    form = "skip"
    needs_attention = False
    replaces_output = True

    def apply(self, site: "Site") -> "Surgery":
        return site.changing_output(lambda entered, left: entered)


@dataclass(frozen=True)
class ZeroHead(Edit):
    """One head's output is set to zero."""

    head: int | None
    """The head's number, or None for each head in turn."""

    form = "head=H"
    rule = ", with H from 1, or head=all"

    @classmethod
    def parse(cls, text: str, value: str | None) -> Self:
        return cls(text, None if value == "all" else _whole_number(value, least=1))

    def spelled_out(self, heads: dict[int, int], model: str) -> dict[Edit, Layers]:
        most = max(heads.values())
        if self.head and self.head > most:
            raise AttnlakeError(f"{model} has no {self.text}. Choose a head from 1 to {most}.")
        return {
            ZeroHead(f"head={head}", head): tuple(layer for layer, count in heads.items() if head <= count)
            for head in ([self.head] if self.head else range(1, most + 1))
        }

    def apply(self, site: "Site") -> "Surgery":
        def zero(by_head: "Tensor") -> "Tensor":
            assert self.head
            by_head[:, :, self.head - 1] = 0
            return by_head

        return site.changing_heads(zero)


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


EDITS: tuple[type[Edit], ...] = (SkipLayer, ZeroHead, RemoveBand, KeepNear, CutNear)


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


def _whole_number(text: str | None, least: int) -> int:
    if not (text and re.fullmatch(r"0|[1-9][0-9]{0,8}", text) and int(text) >= least):
        raise ValueError(text)
    return int(text)
