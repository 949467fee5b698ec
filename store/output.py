"""Writing a file that the user named, so that a failure leaves what was there."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from attnlake.store import layout
from attnlake.store.errors import AttnlakeError
from attnlake.store.lake import Lake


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


def write_report(lake: Lake, page: str, output: str | os.PathLike[str] | None) -> str:
    """Returns where it went: by default the lake, or the current folder if the lake is read-only."""
    if output is None and lake.storage.filesystem:
        try:
            lake.storage.write(layout.REPORT, page.encode())
            return lake.storage.url(layout.REPORT)
        except PermissionError:
            output = layout.REPORT
    if output is None:
        output = lake.storage.url(layout.REPORT) if lake.storage.writable else layout.REPORT
    with replacing(output) as draft:
        draft.write_text(page, "utf-8")
    return str(Path(output).expanduser().resolve())
