"""The texts of `--template` and `--system`, in which `{name}` stands for a record's field."""

import re
from collections.abc import Callable

from attnlake.store.errors import AttnlakeError

_PIECE = re.compile(r"\{\{|\}\}|\{([^{}]+)\}|[{}]")


def fields_in(template: str | None) -> list[str]:
    """Return the names of the fields that a template uses."""
    pieces = list(_PIECE.finditer(template or ""))
    if any(len(piece[0]) == 1 for piece in pieces):
        raise AttnlakeError(
            f"{template!r} has a lone brace. Write {{name}} for a field, and double a brace to keep it."
        )
    return [piece[1] for piece in pieces if piece[1]]


def fill(template: str, value_of: Callable[[str], str]) -> str:
    """Put each field's value in its place. Nothing is evaluated, and the values stay as they are.

    >>> fill("{{{name}}}", {"name": "{x}"}.__getitem__)
    '{{x}}'
    """
    return _PIECE.sub(lambda piece: value_of(piece[1]) if piece[1] else piece[0][0], template)
