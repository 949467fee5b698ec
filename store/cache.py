"""The user's cache, for what is slow to work out and is the same every time. It is safe to delete.

An entry serves only the same code of attnlake, with the same packages installed, on the same machine.
"""

import functools
import os
import platform
import secrets
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

from attnlake.store.catalog.envelope import Envelope
from attnlake.store.keys import digest

_CODE = ("store", "compute", "ingest", "queries")


def cached(key: object, make: Callable[[], bytes]) -> bytes:
    """Return what `make` gave for the key before, or else call it. The key is anything that JSON can hold.

    A cache that is damaged, or that cannot be written, only costs time.
    """
    folder = Path(os.environ.get("ATTNLAKE_CACHE") or platformdirs.user_cache_dir("attnlake"))
    path = folder / digest(_installation(), key)
    with suppress(OSError):
        if envelope := Envelope.from_bytes(path.read_bytes()):
            return envelope.body
    data = make()
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = path.with_suffix(f".{secrets.token_hex(4)}")
        draft.write_bytes(bytes(Envelope(data)))
        draft.replace(path)
    return data


@functools.cache
def _installation() -> str:
    root = Path(__file__).parents[1]
    files = (file for part in _CODE for kind in ("py", "sql") for file in root.glob(f"{part}/**/*.{kind}"))
    code = [zlib.crc32(file.read_bytes()) for file in sorted(files)]
    packages = sorted(each.name for folder in sys.path for each in Path(folder).glob("*.dist-info"))
    return digest(code, packages, sys.version, platform.uname()[:5])
