"""These functions put suggestions, lists, counts and sizes into words for messages."""

import difflib
import re
from collections.abc import Iterable

from attnlake.store.errors import AttnlakeError

_SURROGATE = re.compile("[\ud800-\udfff]")


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the closest choice to a mistyped word, or else all the choices.

    >>> suggest("lorentz", ["constant", "lorenz"])
    "Did you mean 'lorenz'?"
    """
    options = list(choices)
    if close := difflib.get_close_matches(word.lower(), options, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(options)}." if options else "There is none yet."


def abridge(values: Iterable[object], most: int = 8) -> str:
    """Join the first `most` values with commas, and say how many more there are.

    >>> abridge(range(5), most=3)
    '0, 1, 2 and 2 more'
    """
    words = [str(value) for value in values]
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if len(words) > most else "")


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Return a number with its noun, in the singular or the plural.

    >>> counted(1, "capture"), counted(1200, "capture"), counted(2, "family", "families")
    ('1 capture', '1,200 captures', '2 families')
    """
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_bytes(size: float) -> str:
    """Return a size in decimal units.

    >>> format_bytes(1_234_567)
    '1.2 MB'
    """
    for unit, power in (("TB", 12), ("GB", 9), ("MB", 6)):
        if size >= 10**power:
            return f"{size / 10**power:.1f} {unit}"
    return f"{size / 1000:.0f} kB"


def require_whole_characters(value: object, where: str) -> None:
    """Refuse text, or lists of text, that holds a lone surrogate, which no file or database can take."""
    if isinstance(value, list | tuple):
        for item in value:
            require_whole_characters(item, where)
    elif isinstance(value, str) and (half := _SURROGATE.search(value)):
        around = value[max(0, half.start() - 30) : half.end() + 30]
        place = where.encode(errors="backslashreplace").decode()
        raise AttnlakeError(
            f"{around!a} in {place} holds {half[0]!a}, which is half of a character or a byte of another "
            "encoding. Write it again in UTF-8."
        )


def as_ranges(numbers: Iterable[int]) -> str:
    """Write the distinct numbers in rising order, with each run of neighbours as FIRST:LAST.

    >>> as_ranges([8, 3, 5, 4, 3])
    '3:5,8'
    """
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][-1] == number - 1:
            runs[-1][1:] = [number]
        else:
            runs.append([number])
    return ",".join(":".join(map(str, run)) for run in runs)
