"""The errors a user can cause or mend. Each message gives the cause and the fix."""

import difflib
import errno
from collections.abc import Iterable


class AttnlakeError(Exception):
    """Base of every error that attnlake raises on purpose."""


class NameTakenError(AttnlakeError):
    """A name in the lake already means something else."""


class DamageError(AttnlakeError):
    """Stored bytes are missing or are not the ones that were written."""

    FIX = "Run `attnlake verify --repair`, then ingest and compute again to remake it."

    path: str | None = None
    """The table file or tensor folder."""

    @classmethod
    def of(cls, what: str, reason: object, path: str | None = None) -> "DamageError":
        error = cls(f"{what} is damaged ({reason}). {cls.FIX}")
        error.path = path
        return error


class OvertakenError(AttnlakeError):
    """Another process has removed something that this one planned with."""


def is_full_disk(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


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
