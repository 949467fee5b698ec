"""Encoding no more of a long text than a key can hold.

A tokenizer takes hundreds of bytes of memory for each character, and no key has more than `LARGEST_N` nodes.
"""

from collections.abc import Callable

from attnlake.ingest.study.ranges import LARGEST_N
from attnlake.ingest.tokens.prompt import Prompt

_FIRST_CHARACTERS = 8 * LARGEST_N
_SPARE_TOKENS = 1024
"""Cutting a text can change the tokens just before the cut, so at least this many of those go unused."""


def encode_start(encode: Callable[[int], Prompt], characters: int) -> Prompt:
    """Return the prompt of a text of so many characters, up to one node more than any key can have.

    `encode` takes a number, and returns the prompt of that many characters from the start of the text.
    """
    taken = _FIRST_CHARACTERS
    prompt = encode(taken)
    while taken < characters and prompt.n <= LARGEST_N + _SPARE_TOKENS:
        taken *= 2
        prompt = encode(taken)
    return prompt.prefix(min(prompt.n, LARGEST_N + 1))
