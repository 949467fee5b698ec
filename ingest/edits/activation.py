"""The names of the things that a layer computes. `hooks.py` finds them in a model."""

from typing import Literal, NamedTuple

ActivationKind = Literal["residual", "attention", "mlp", "heads", "pattern"]


class Activation(NamedTuple):
    """Something that one layer computes for each token, and that a patch can take from a donor."""

    kind: ActivationKind
    layer: int
    head: int | None = None
    """The head of a pattern. Patterns are large, so each head's is kept apart."""
