"""The names by which a lake knows its inputs and prompts."""

import hashlib
import json
from typing import NamedTuple


def digest(*values: object) -> str:
    """A stable 80-bit name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:20]


class SourceId(NamedTuple):
    """One input: a realization of a family."""

    family: str
    realization: int

    def __str__(self) -> str:
        return f"{self.family}, realization {self.realization}"


class RunId(NamedTuple):
    """One input under one model, at all its lengths."""

    model: str
    family: str
    realization: int

    @property
    def source(self) -> SourceId:
        return SourceId(self.family, self.realization)

    def __str__(self) -> str:
        return f"{self.model}, {self.source}"


class Key(NamedTuple):
    """One prompt as one model saw it: the first `n` nodes of a family's realization."""

    model: str
    family: str
    realization: int
    n: int

    @property
    def run(self) -> RunId:
        return RunId(self.model, self.family, self.realization)

    @property
    def source(self) -> SourceId:
        return SourceId(self.family, self.realization)

    def __str__(self) -> str:
        return f"{self.run}, n = {self.n}"
