"""The kinds of family. What code and views do with a family follows from its kind's traits."""

from dataclasses import dataclass

NO_CHANNELS = 0
"""What text has in place of the count of numbers in a state."""


@dataclass(frozen=True)
class Kind:
    name: str
    meaning: str
    """What its inputs are, for a reader."""
    is_generated: bool = False
    """attnlake makes its data. Otherwise they are windows of a user's."""
    is_exact: bool = False
    """Every machine generates the same states, so the lake's are checked against new ones as a file's are."""
    is_main: bool = False
    """The paper's claims are judged on it."""
    is_control: bool = False
    """It is the main suite with one thing changed, and is charted apart."""
    is_shuffled: bool = False
    """Each n has an order of its own, so a shorter prompt is no prefix of a longer one."""
    is_text: bool = False
    """A node is a token, and there are no states."""
    is_whole: bool = False
    """A realization is one record's prompt, used whole. So it has one key, whose n is its count of tokens."""

    def __str__(self) -> str:
        return self.name


KINDS = (
    MAIN := Kind(
        "main", "Number sequences, from constant through periodic to chaotic", is_generated=True, is_main=True
    ),
    LOGISTIC := Kind("logistic", "Number sequences from the logistic map", is_generated=True, is_exact=True),
    EXTRA := Kind("extra", "Other built-in number sequences", is_generated=True),
    SERIES := Kind("series", "Your series, as number sequences"),
    TEXT := Kind("text", "Passages of text", is_text=True),
    CODE := Kind("code", "Passages of code", is_text=True),
    PROMPTS := Kind("prompts", "Prompts, each read whole", is_text=True, is_whole=True),
    SHUFFLED := Kind(
        "shuffled",
        "Number sequences in a random order, as a control",
        is_generated=True,
        is_control=True,
        is_shuffled=True,
    ),
    THREE_CHANNEL := Kind(
        "three-channel",
        "Number sequences with three numbers a step, as a control",
        is_generated=True,
        is_control=True,
    ),
)
"""In the order in which reports list them."""

BY_NAME = {kind.name: kind for kind in KINDS}
