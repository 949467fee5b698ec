"""A prompt as edits see it: a context, and then the nodes whose predictions are scored."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from attnlake.compute.spectral.graph import Doubles
from attnlake.ingest.tokens.encoder import NumberTokens
from attnlake.ingest.tokens.prompt import Prompt

Scope = Literal["all", "scored"]


@dataclass(frozen=True)
class ScoredNodes:
    """The nodes of a capture that are scored. Keys with equal prompts share them, and so their passes."""

    capture: str
    n: int
    context: int
    """The number of nodes that precede the scored ones."""
    horizon: int
    """The number of scored nodes."""
    is_response: bool
    scope: Scope


class AnswerTokens(NamedTuple):
    """The first token of each of two answers to a prompt."""

    right: int
    wrong: int


@dataclass(frozen=True)
class ScoredPrompt:
    """The tokens that edited passes read, the nodes among them that are scored, and what is patched in."""

    prompt: Prompt
    """The prompt up to its last scored node. With `answers` it is only the context."""
    scored: ScoredNodes
    numbers: NumberTokens | None = None
    """The tokens of 000…999, if the first scored state is to be forecast."""
    answers: AnswerTokens | None = None
    donor: Prompt | None = None
    """The donor's prompt, whose tokens line up with those of `prompt`."""
    head_means: Mapping[int, Doubles] = field(default_factory=dict)
    """Each layer's mean output of its heads, side by side, for `mean-head`."""

    @property
    def context(self) -> Prompt:
        return self.prompt.prefix(self.scored.context)

    @property
    def first_scored(self) -> int:
        """Return the place of the first scored token, counted from 0."""
        return self.prompt.positions(self.scored.context)

    @property
    def targets(self) -> list[int]:
        """Return the scored tokens."""
        return [self.answers.right] if self.answers else self.prompt.ids[self.first_scored :]

    @property
    def predicting(self) -> list[int]:
        """Return the places of the tokens whose logits predict the scored ones."""
        return list(range(self.first_scored - 1, self.first_scored - 1 + len(self.targets)))
