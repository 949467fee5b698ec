"""A prompt as edits see it: a context, and then the nodes whose predictions are scored."""

from dataclasses import dataclass
from typing import Literal

from attnlake.ingest.tokens.encoder import NumberTokens
from attnlake.ingest.tokens.prompt import Prompt

Scope = Literal["all", "scored"]


@dataclass(frozen=True)
class ScoredNodes:
    """The nodes of a capture that are scored. Keys with equal prompts share them, and so share their rows."""

    capture: str
    n: int
    context: int
    """The number of nodes that precede the scored ones."""
    horizon: int
    """The number of scored nodes."""
    is_response: bool
    scope: Scope


@dataclass(frozen=True)
class ScoredPrompt:
    """The tokens that edited passes read, and the nodes among them that are scored."""

    prompt: Prompt
    """The prompt up to its last scored node."""
    scored: ScoredNodes
    numbers: NumberTokens | None
    """The tokens of 000…999, if the first scored state is to be forecast."""

    @property
    def context(self) -> Prompt:
        return self.prompt.prefix(self.scored.context)

    @property
    def first_scored(self) -> int:
        """Return the place of the first scored token, counted from 0."""
        return self.prompt.positions(self.scored.context)

    @property
    def first_edited(self) -> int:
        """Return the place of the first token that an edit may change, counted from 0."""
        return self.first_scored - 1 if self.scored.scope == "scored" else 0
