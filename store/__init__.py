"""The lake on disk: its keys, layout, formats and commits."""

from attnlake.store.errors import AttnlakeError, DamageError, NameTakenError
from attnlake.store.lake import Lake
from attnlake.store.records import Key

__all__ = ["AttnlakeError", "DamageError", "Key", "Lake", "NameTakenError"]
