"""The tuples that identify a lake's inputs and prompts, and the stable hash from which ids are made."""

import hashlib
import json
import re
from typing import NamedTuple


def digest(*values: object) -> str:
    """Return a stable 80-bit hash, in hexadecimal, of any values that JSON can hold."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:20]


def place_of_head(name: str) -> tuple[int, int] | None:
    """Return the layer and the head, from 1, of a name as papers write it, or None for any other text.

    >>> place_of_head("L9H6")
    (10, 7)
    """
    found = re.fullmatch(r"L(0|[1-9][0-9]{0,8})H(0|[1-9][0-9]{0,8})", name, re.IGNORECASE)
    return (int(found[1]) + 1, int(found[2]) + 1) if found else None


class ModelId(NamedTuple):
    """The name of one model, as the owner of some rows."""

    model: str

    def __str__(self) -> str:
        return self.model


class SourceId(NamedTuple):
    """The name of one input, which is a realization of a family."""

    family: str
    realization: int

    def __str__(self) -> str:
        return f"{self.family}, realization {self.realization}"


class RunId(NamedTuple):
    """The name of one input under one model, at all its lengths."""

    model: str
    family: str
    realization: int

    @property
    def source(self) -> SourceId:
        return SourceId(self.family, self.realization)

    def __str__(self) -> str:
        return f"{self.model}, {self.source}"


class Key(NamedTuple):
    """The name of one prompt as one model saw it: the first `n` nodes of a family's realization."""

    model: str
    """The model's name in the lake, which is its `--label` if it was given one."""
    family: str
    """The kind of input, such as `period-4` or the name of a file of prompts."""
    realization: int
    """Which input of the family, from 0."""
    n: int
    """The length of the prompt, in nodes."""

    @property
    def run(self) -> RunId:
        return RunId(self.model, self.family, self.realization)

    @property
    def source(self) -> SourceId:
        return SourceId(self.family, self.realization)

    def __str__(self) -> str:
        return f"{self.run}, n = {self.n}"
