"""The kinds of family, each with the traits that decide how the code and the views treat its families."""

from dataclasses import dataclass

NO_CHANNELS = 0
"""The `channels` of a family of text, which has no numbers."""


@dataclass(frozen=True)
class Kind:
    """A kind of family, such as the paper's main suite, a user's series or text."""

    name: str
    meaning: str
    """A description of the inputs, for reports."""
    is_generated: bool = False
    """attnlake generates the data. Otherwise they come from a user's file."""
    is_exact: bool = False
    """Every machine generates the same states, so stored states that differ from new ones are refused."""
    is_main: bool = False
    """The paper's claims are judged on these families."""
    is_control: bool = False
    """The families are the main suite with one thing changed, and are charted separately."""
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
"""All kinds, in the order in which reports list them."""

BY_NAME = {kind.name: kind for kind in KINDS}
