"""Pieces of messages."""

import difflib
from collections.abc import Iterable


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence offering the near miss, or else the choices.

    >>> suggest("lorentz", ["constant", "lorenz"])
    "Did you mean 'lorenz'?"
    """
    options = list(choices)
    if close := difflib.get_close_matches(word.lower(), options, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(options)}." if options else "There is none yet."


def abridge(values: Iterable[object], most: int = 8) -> str:
    """A list short enough for a message.

    >>> abridge(range(5), most=3)
    '0, 1, 2 and 2 more'
    """
    words = [str(value) for value in values]
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if len(words) > most else "")


def format_bytes(size: float) -> str:
    """
    >>> format_bytes(1_234_567)
    '1.2 MB'
    """
    for unit, power in (("TB", 12), ("GB", 9), ("MB", 6)):
        if size >= 10**power:
            return f"{size / 10**power:.1f} {unit}"
    return f"{size / 1000:.0f} kB"
