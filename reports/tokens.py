"""Tokens written so that a reader can see what is in them."""

import re
import unicodedata
from collections.abc import Sequence

_SIGNS = {" ": "␣", "\n": "↵", "\t": "⇥"}
_RUN = re.compile(r"([^\x00-\x7f])\1*")


def visible(text: str) -> str:
    """With a sign for each space, line break and tab, and a code for whatever else would not show.

    >>> visible(" a\\u200b\\n")
    '␣a‹U+200B›↵'
    """
    return "".join(_SIGNS.get(each) or _code(each) or each for each in text)


def _code(character: str) -> str:
    return f"‹U+{ord(character):04X}›" if unicodedata.category(character)[0] in "CZ" else ""


def parts_of_characters(labels: Sequence[str], text: str) -> set[int]:
    """The tokens, from 0, that hold only some of the bytes of a character.

    Each of them is labelled with the whole character. So the labels then repeat it more than the text does.

    >>> sorted(parts_of_characters(["é", "é", " 猫", "猫", "!"], "éé 猫!"))
    [2, 3]
    """
    owners = [token for token, label in enumerate(labels) for _ in label]
    parts: set[int] = set()
    done = 0
    for run in _RUN.finditer("".join(labels)):
        # A chat's template may add characters that its text lacks.
        if written := re.compile(f"{run[1]}+").search(text, done):
            done = written.end()
            if len(run[0]) > len(written[0]):
                parts.update(owners[run.start() : run.end()])
    return parts
