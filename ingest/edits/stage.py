"""What edits are made on."""

from dataclasses import dataclass

from attnlake.ingest.edits.options import Scope
from attnlake.ingest.prompts import Prompt


@dataclass(frozen=True)
class Stage:
    """A prompt, and how it is divided for edits."""

    prompt: Prompt
    """Up to its last scored node."""
    context: int
    """How many nodes precede the scored ones."""
    scope: Scope
    numbers: list[tuple[int, ...]] | None
    """The tokens of 000…999, if its first scored state is to be forecast."""

    @property
    def first_edited(self) -> int:
        """A token's place, from 0."""
        return self.prompt.positions(self.context) - 1 if self.scope == "scored" else 0
