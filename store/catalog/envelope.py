"""The line that a commit's or a checkpoint's JSON is written as, which shows whether it is sound."""

import re
import zlib
from typing import NamedTuple

_LINE = re.compile(rb'\{(?:"format": 2, "parent": (\d+), )?"crc": (\d+), "change": (.*)\}\n', re.DOTALL)


class Envelope(NamedTuple):
    body: bytes
    parent: int = 0
    """The checksum of the commit before, or 0. Format 1 had none."""

    @property
    def crc(self) -> int:
        return zlib.crc32(self.body, self.parent)

    def __bytes__(self) -> bytes:
        # A reader of format 1 that has the lake open already takes this for damage, and never misreads it.
        return b'{"format": 2, "parent": %d, "crc": %d, "change": %s}\n' % (self.parent, self.crc, self.body)

    @classmethod
    def opened(cls, data: bytes | None) -> "Envelope | None":
        """None unless it is sound."""
        match = _LINE.fullmatch(data or b"")
        if match is None:
            return None
        envelope = cls(match[3], int(match[1] or 0))
        return envelope if envelope.crc == int(match[2]) else None
