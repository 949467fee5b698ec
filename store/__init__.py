"""The lake on disk: its keys, paths, formats and commits."""

from typing import TYPE_CHECKING

from attnlake.store.errors import AttnlakeError, DamageError, NameTakenError, PendingError
from attnlake.store.keys import Key

__all__ = ["AttnlakeError", "DamageError", "Key", "Lake", "NameTakenError", "PendingError"]

if TYPE_CHECKING:
    from attnlake.store.lake import Lake
else:

    def __getattr__(name: str) -> type:
        """Import `Lake` on first use. It brings Polars and Pydantic, which `--help` must not wait for."""
        if name != "Lake":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from attnlake.store.lake import Lake

        return Lake
