"""The address of a page, which holds all of the page's state."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from urllib.parse import urlencode

from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import Key


@dataclass(frozen=True)
class Address:
    """A page's name and its settings. As a string, it is a URL relative to any of the explorer's pages.

    >>> str(Address("prompts").set(search="a&b", page=2).set(page=None))
    'prompts?search=a%26b'
    """

    page: str
    settings: tuple[tuple[str, str], ...] = ()

    def get(self, name: str, default: str | None = None) -> str | None:
        return dict(self.settings).get(name, default)

    def whole_number(self, name: str) -> int | None:
        if not (text := self.get(name)):
            return None
        if not (text.isdecimal() and len(text) < 10):
            raise AttnlakeError(f"The {name} cannot be {text!r}. Give a whole number.")
        return int(text)

    def key(self, suffix: str = "") -> Key | None:
        """Return the key that the settings name, if they name all of it. A second key has the suffix 2."""
        model, family = self.get(f"model{suffix}"), self.get(f"family{suffix}")
        realization, n = self.whole_number(f"realization{suffix}"), self.whole_number(f"n{suffix}")
        if model is None or family is None or realization is None or n is None:
            return None
        return Key(model, family, realization, n)

    def set(self, **changes: object) -> "Address":
        """Return the address with new values for some settings. A value of None removes its setting."""
        given = [(name, str(value)) for name, value in changes.items() if value is not None]
        return self.adding(given, instead_of=changes)

    def adding(self, settings: Iterable[tuple[str, str]], instead_of: Iterable[str] = ()) -> "Address":
        dropped = frozenset(instead_of)
        kept = (setting for setting in self.settings if setting[0] not in dropped)
        return replace(self, settings=(*kept, *settings))

    def without(self, *settings: tuple[str, str]) -> "Address":
        return replace(self, settings=tuple(each for each in self.settings if each not in settings))

    def as_file(self, suffix: str) -> "Address":
        """Return the address of this page's chart or rows, as a file of the given type."""
        return replace(self, page=f"{self.page}.{suffix}")

    def __str__(self) -> str:
        return f"{self.page}?{urlencode(self.settings)}" if self.settings else self.page


def prompt_address(key: Iterable[object], **settings: object) -> Address:
    """Return the address of the page of one key."""
    return Address("prompt").set(**dict(zip(Key._fields, key, strict=True)), **settings)


def sql_address(query: str, partial: bool = False) -> Address:
    return Address("sql").set(query=query, partial="on" if partial else None)
