"""Writing a file that the user named, so that a failure leaves what was there."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from attnlake.store.errors import AttnlakeError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A draft, with the same suffix, that takes the file's place after a clean exit."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise AttnlakeError(f"{target} is a folder. Give --output the name of a file.")
    if target.exists() and not target.is_file():  # A pipe or a device, which must not be replaced.
        yield target
        return
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{secrets.token_hex(6)}{target.suffix}")
    try:
        yield draft
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
