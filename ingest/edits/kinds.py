"""The edits that there are. Each is made by the function of its name in `ingest/model/edits.py`."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import suggest

NO_CONTROL = "none"
"""The control of the edit itself."""

Values = tuple[float, ...]


def _nothing(text: str | None) -> Values:
    if text is not None:
        raise ValueError(text)
    return ()


def _count(text: str | None) -> Values:
    if not (text and re.fullmatch(r"0|[1-9][0-9]{0,8}", text)):
        raise ValueError(text)
    return (int(text),)


def _head(text: str | None) -> Values:
    if text != "all" and _count(text) == (0,):
        raise ValueError(text)
    return () if text == "all" else _count(text)


def _band(text: str | None) -> Values:
    low, high = map(float, (text or "").split(":"))
    if not 0 <= low <= high <= 1:
        raise ValueError(text)
    return low, high


@dataclass(frozen=True)
class EditKind:
    name: str
    form: str
    """How it is written."""
    parse: Callable[[str | None], Values]
    """Of what follows the `=`."""
    controls: tuple[str, ...] = ()
    needs_attention: bool = True
    replaces_output: bool = False
    """Where it edits, nothing that the block computes is used."""
    is_of_one_head: bool = False
    """Its value is a head's number; with none it stands for each in turn."""
    edits_context: bool = False
    """It is made from the context's own graph, and changes only the context."""
    cuts_edges: bool = False
    """It goes by each token's node, which a forecast's tokens do not have."""


KINDS = (
    EditKind("skip", "skip", _nothing, needs_attention=False, replaces_output=True),
    EditKind("head", "head=H, with H from 1, or head=all", _head, is_of_one_head=True),
    EditKind(
        "band",
        "band=LOW:HIGH, with 0 ≤ LOW ≤ HIGH ≤ 1",
        _band,
        ("permuted", "positional"),
        edits_context=True,
    ),
    EditKind(
        "keep-near", "keep-near=W, with W a number of nodes", _count, ("matched", "uniform"), cuts_edges=True
    ),
    EditKind(
        "cut-near", "cut-near=W, with W a number of nodes", _count, ("matched", "uniform"), cuts_edges=True
    ),
)


@dataclass(frozen=True)
class Edit:
    """An edit, or one of its controls."""

    kind: EditKind
    text: str
    """As it was typed."""
    values: Values
    control: str = NO_CONTROL

    @classmethod
    def parse(cls, text: str) -> "Edit":
        """
        >>> Edit.parse("band=0.5:1").values
        (0.5, 1.0)
        """
        name, equals, value = (part.strip() for part in text.partition("="))
        kinds = {kind.name: kind for kind in KINDS}
        if name not in kinds:
            raise AttnlakeError(f"There is no edit {name!r}. {suggest(name, kinds)}")
        try:
            return cls(kinds[name], name + equals + value, kinds[name].parse(value if equals else None))
        except ValueError as error:
            raise AttnlakeError(f"--edit {text!r} is malformed. Write {kinds[name].form}.") from error

    @property
    def controls(self) -> list["Edit"]:
        return [replace(self, control=control) for control in self.kind.controls]
