"""The errors that a user can cause or fix. Each message gives the cause and the fix."""

import errno


class AttnlakeError(Exception):
    """The base of every error that attnlake raises on purpose.

    Each of these errors takes one argument: the message, which says what happened and what to do.
    """


class NameTakenError(AttnlakeError):
    """A model, family, realization, tag or table name already means something else in the lake."""


class DamageError(AttnlakeError):
    """Stored bytes are missing or are not the ones that were written."""

    FIX = "Run `attnlake verify --repair`, then ingest and compute again to remake it."

    path: str | None = None
    """The damaged table file or tensor folder, relative to the lake. None if the catalog is damaged."""

    @classmethod
    def of(cls, what: str, reason: object, path: str | None = None) -> "DamageError":
        """Build the error that says `what` is damaged and gives the `reason`. `path` sets the attribute."""
        error = cls(f"{what} is damaged ({reason}). {cls.FIX}")
        error.path = path
        return error


class PendingError(AttnlakeError):
    """A result would leave out keys whose rows `compute` has yet to add."""

    FIX = (
        "Run `attnlake compute`. To see what is there so far, as during a job, pass --partial: in Python "
        "`partial=True`, and in a DuckDB client `set variable partial = true`."
    )


class OvertakenError(AttnlakeError):
    """Another process has removed something that this one planned with."""


def is_full_disk(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
