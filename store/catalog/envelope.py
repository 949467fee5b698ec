"""An envelope wraps the JSON of a commit or a checkpoint with its checksum.

A lake may come from anyone, so the contents are validated and their paths are checked when they are parsed.
"""

import re
import zlib
from typing import NamedTuple, TypeVar

from pydantic import ValidationError

from attnlake.store.definitions.records import Change, Frozen, paths_of
from attnlake.store.errors import AttnlakeError
from attnlake.store.files import paths

Parsed = TypeVar("Parsed", bound=Frozen)

_LINE = re.compile(rb'\{(?:"format": 2, "parent": (\d+), )?"crc": (\d+), "change": (.*)\}\n', re.DOTALL)


class Envelope(NamedTuple):
    """The JSON of a commit or a checkpoint, as stored with its checksum."""

    body: bytes
    parent: int = 0
    """The checksum of the previous commit, or 0 if it is unknown. Format 1 did not record it."""

    @property
    def crc(self) -> int:
        return zlib.crc32(self.body, self.parent)

    def __bytes__(self) -> bytes:
        # A reader of format 1 that has the lake open already takes this for damage, and never misreads it.
        return b'{"format": 2, "parent": %d, "crc": %d, "change": %s}\n' % (self.parent, self.crc, self.body)

    @classmethod
    def from_bytes(cls, data: bytes | None) -> "Envelope | None":
        """Return the envelope in a file's bytes, or None if the file is missing or damaged."""
        match = _LINE.fullmatch(data or b"")
        if match is None:
            return None
        envelope = cls(match[3], int(match[1] or 0))
        return envelope if envelope.crc == int(match[2]) else None

    def follows(self, crc: int) -> bool:
        """Return whether this commit follows the given checksum, or true if either is unknown."""
        return self.parent == crc or self.parent == 0 or crc == 0

    def parse(self, kind: type[Parsed]) -> Parsed:
        try:
            return kind.model_validate_json(self.body)
        except (ValidationError, KeyError) as error:
            raise AttnlakeError(
                f"The lake's catalog holds a record that attnlake cannot have written ({str(error)[:200]!r})"
                ". The catalog has been edited by hand. Ask for an unedited copy of the lake."
            ) from error

    def read_change(self) -> Change:
        change = self.parse(Change)
        paths.require_own_paths([*paths_of([*change.put, *change.drop]), *change.abandon])
        return change
