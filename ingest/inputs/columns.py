"""Finding a table's columns by the names or numbers that a user gives."""

from collections.abc import Iterable, Sequence

from attnlake.ingest.files import plain
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import abridge, suggest

UNNAMED = "It has no header row, so its columns go by number. "


def find_all(names: Sequence[str], given: Iterable[object], named: bool = True) -> list[int]:
    """Return the places of the given columns. A text that is no column's name is split at its commas."""
    parts = [
        part for name in map(str, given) for part in ([name] if matches(names, name) else name.split(","))
    ]
    return list(dict.fromkeys(find(names, part, named) for part in parts))


def find(names: Sequence[str], name: str, named: bool = True) -> int:
    """Find a column by its name, in any letter case and spacing, or else by its number from 1."""
    found = matches(names, name)
    if len(found) > 1:
        places = abridge(index + 1 for index in found)
        raise AttnlakeError(f"Columns {places} are all named {name!r}. Give the number of one instead.")
    if found:
        return found[0]
    if name.strip().isdecimal() and 1 <= int(name) <= len(names):
        return int(name) - 1
    raise AttnlakeError(f"It has no column {name!r}. {'' if named else UNNAMED}{suggest(name, names)}")


def matches(names: Sequence[str], name: str) -> list[int]:
    exact = [index for index, other in enumerate(names) if other == name]
    return exact or [index for index, other in enumerate(names) if plain(other) == plain(name)]
