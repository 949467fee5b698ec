"""Opening users' files, however they were saved."""

import bz2
import gzip
import hashlib
import json
import lzma
import math
import os
import re
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from attnlake.store.definitions.records import InputFile
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import format_bytes

LARGEST_FILE = 256 * 10**6

JSON = {".json", ".jsonl", ".ndjson"}
PARQUET = {".parquet", ".pq"}
ARROW = {".arrow", ".feather", ".ipc"}
WORKBOOKS = {".xlsx", ".xlsm"}
TOO_DEEP = "Its lists or tables are nested too deeply. Save it in a flatter form."

_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: import_module("pyarrow").input_stream(path, compression="zstd"),
    ".zip": lambda path: _only_member(path).open("rb"),
}


class EncodingError(AttnlakeError):
    """A file seems to be text, but is not in the encoding that was tried."""


def stem_of(path: Path) -> str:
    """Return the name of a file without its suffixes of format and compression, or the name of a folder."""
    return path.resolve().name if path.is_dir() else _unpacked(path).stem


def suffix_of(path: Path) -> str:
    """Return the suffix that says what a file holds, looking past its compression."""
    if path.suffix.lower() == ".zip" and zipfile.is_zipfile(path):
        return Path(_only_member(path).name).suffix.lower()
    return _unpacked(path).suffix.lower()


def files_in(folder: Path) -> list[Path]:
    """Return the files under a folder in order, without the hidden ones."""
    return [
        path
        for path in sorted(folder.rglob("*"), key=lambda path: path.parts)
        if path.is_file()
        and not any(part.startswith(".") or part == "__pycache__" for part in path.relative_to(folder).parts)
    ]


def identify(path: Path) -> InputFile:
    """Return an input's name and hash. A folder's hash is of its files' names and hashes."""
    if path.is_dir():
        lines = (f"{_sha256(file)}  {file.relative_to(path).as_posix()}\n" for file in files_in(path))
        sha256: str | None = hashlib.sha256(os.fsencode("".join(lines))).hexdigest()
    else:
        sha256 = _sha256(path) if path.is_file() else None
    name = path.resolve().name if path.is_dir() else path.name
    return InputFile(name=os.fsencode(name).decode(errors="replace"), sha256=sha256)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _unpacked(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _OPENERS else path


def _only_member(path: Path) -> zipfile.Path:
    archive = zipfile.ZipFile(path)
    names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", name)]
    if len(names) != 1:
        raise AttnlakeError(
            f"{path} holds {len(names)} files, and not one. Unpack it, and name the file to read."
        )
    return zipfile.Path(archive, names[0])


def check_size(path: Path, size: int, how: str = "unpacks to at least") -> None:
    if size > LARGEST_FILE:
        raise AttnlakeError(
            f"{path} {how} {format_bytes(size)}, and the limit is {format_bytes(LARGEST_FILE)}. "
            "Save the part you need as a file of its own."
        )


def check_cells(rows: int, columns: int, allowance: int = 0) -> None:
    """Refuse a small file that stands for a table which would not fit in memory."""
    if rows * columns > LARGEST_FILE // 4 + allowance:
        raise AttnlakeError(
            f"It makes a table of {rows:,} rows and {columns:,} different fields, which is too large. "
            "Give every record the same few fields, and delete any stray cell far from the table."
        )


def read_bytes(path: Path) -> bytes:
    if not path.exists() or path.is_dir():
        raise AttnlakeError(f"There is no file {path}. Check the path.")
    check_size(path, path.stat().st_size, "is")
    try:
        with _OPENERS.get(path.suffix.lower(), partial(open, mode="rb"))(path) as file:
            data: bytes = file.read(LARGEST_FILE + 1)
    except PermissionError:
        raise
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise AttnlakeError(f"{path} cannot be unpacked ({error}). Download or pack it again.") from error
    check_size(path, len(data))
    return data


def read_text(path: Path, encoding: str | None = None, may_be_western: bool = False) -> str:
    """Return a file's characters, with every line ending as a newline.

    Without an `encoding`, the file must be UTF-8, or UTF-16 or UTF-32 with a byte order mark.
    `may_be_western` allows Windows-1252 too. It is for series, whose digits are not in doubt.
    """
    data = read_bytes(path)
    tried = [encoding] if encoding else ["utf_8", "utf_16", "utf_32", *["cp1252"] * may_be_western]
    # These settings turn the library's guessing off, so that it takes the first encoding that fits.
    match = from_bytes(
        data, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=tried, preemptive_behaviour=False
    ).best()
    if match is None or "\0" in (text := str(match)):
        problem = f"is not text in {encoding or 'Unicode'}"
        fix = "Save it as UTF-8, or name its encoding with --encoding, such as cp1252, cp1251 or utf-16-le."
        if b"\0" in data:
            raise AttnlakeError(f"{path} holds a NUL byte, and so {problem}. {fix}")
        raise EncodingError(f"{path} {problem}. {fix}")
    del data, match
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path, encoding: str | None = None, may_be_western: bool = False) -> Any:
    """Return a JSON document, or the list of the documents on a file's lines."""
    try:
        found = _documents(read_text(path, encoding, may_be_western), path)
        return [found] if isinstance(found, dict) and suffix_of(path) in (".jsonl", ".ndjson") else found
    except RecursionError as error:
        raise AttnlakeError(f"{path} cannot be read. {TOO_DEEP}") from error


def _documents(text: str, path: Path) -> Any:
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as whole:
        if whole.msg != "Extra data":
            raise AttnlakeError(f"{path} is not valid JSON: {whole}. Mend it there.") from whole
    documents = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            documents += [json.loads(line, strict=False)] if line.strip() else []
        except json.JSONDecodeError as error:
            raise AttnlakeError(
                f"Line {number} of {path} is not valid JSON: {error.msg}. Mend it."
            ) from error
    return documents


def plain(name: str) -> str:
    """Return a column's name without its letter case, its spacing or a comment's mark before it.

    >>> plain(" Daily_Min  Temp")
    'dailymintemp'
    """
    return "".join(name.casefold().lstrip("#%").replace("_", " ").replace("-", " ").split())
