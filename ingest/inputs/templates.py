"""The texts of `--template` and `--system`, in which `{name}` stands for a record's field."""

import re
from collections.abc import Callable, Iterator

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


def places(template: str, value_of: Callable[[str], str]) -> Iterator[tuple[str, int, int]]:
    """Yield each field that has text, with where that text starts and ends in the filled template.

    >>> list(places("{{{name}}} {name}", {"name": " Ann"}.__getitem__))
    [('name', 2, 5), ('name', 8, 11)]
    """
    for piece in _PIECE.finditer(template):
        if piece[1] and (value := value_of(piece[1])).strip():
            end = len(fill(template[: piece.start()], value_of)) + len(value.rstrip())
            yield piece[1], end - len(value.strip()), end
