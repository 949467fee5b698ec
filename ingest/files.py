"""Opening users' files, however they were saved."""

import gzip
import io
import json
import logging
import math
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import polars as pl
from charset_normalizer import from_bytes

from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import format_bytes

LARGEST_FILE = 256 * 10**6

JSON = {".json", ".jsonl", ".ndjson"}
PARQUET = {".parquet", ".pq"}
WORKBOOKS = {".xlsx", ".xlsm"}
SEPARATOR_LINE = re.compile(r'"?sep=(.)"?', re.IGNORECASE)
"""A first line by which Excel is told a file's delimiter."""
TOO_DEEP = "Its lists or tables are nested too deeply. Save it in a flatter form."

_UNREAD = {
    ".xls": "xlsx",
    ".ods": "xlsx",
    ".zip": "its contents",
    ".bz2": "its contents",
    ".xz": "its contents",
}
_NARROW = ["utf_8", "utf_16", "cp1252"]
_WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]
"""The encodings in which text has zero bytes."""

log = logging.getLogger("attnlake")


def unpacked(path: Path) -> Path:
    """Its name without `.gz`, whose stem names its family and whose suffix says what it holds."""
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def suffix_of(path: Path) -> str:
    return unpacked(path).suffix.lower()


def refuse_unread(suffix: str) -> None:
    if suffix in _UNREAD:
        raise AttnlakeError(f"{suffix} files are not read. Save it as {_UNREAD[suffix]} or as CSV.")


def check_size(path: Path, size: int, how: str = "unpacks to at least") -> None:
    if size > LARGEST_FILE:
        raise AttnlakeError(
            f"{path} {how} {format_bytes(size)}, and the limit is {format_bytes(LARGEST_FILE)}. "
            "Save the part you need as a file of its own."
        )


def read_bytes(path: Path) -> bytes:
    if not path.exists() or path.is_dir():
        raise AttnlakeError(f"There is no file {path}. Check the path.")
    check_size(path, path.stat().st_size, "is")
    if unpacked(path) == path:
        return path.read_bytes()
    try:
        with gzip.open(path) as file:
            data = file.read(LARGEST_FILE + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise AttnlakeError(f"{path} is not a whole gzip file. Download or pack it again.") from error
    check_size(path, len(data))
    return data


def read_archive(path: Path) -> io.BytesIO:
    """A file that is a zip archive inside, as xlsx and npz are."""
    data = io.BytesIO(read_bytes(path))
    with zipfile.ZipFile(data) as archive:
        check_size(path, sum(member.file_size for member in archive.infolist()))
    data.seek(0)
    return data


def read_text(path: Path) -> str:
    """The file's characters, with every line ending as a newline."""
    return _decoded(path).replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _decoded(path: Path) -> str:
    data = read_bytes(path)
    # Numbers and symbols look like noise to the library, which would then pass over valid UTF-8.
    matches = from_bytes(data, cp_isolation=_WIDE if b"\0" in data else _NARROW, threshold=math.inf)
    match = min(matches, key=lambda each: each.encoding != "utf_8", default=None)
    if match is None or "\0" in str(match):
        raise AttnlakeError(f"{path} is not text in UTF-8, UTF-16, UTF-32 or Windows-1252. Save it as UTF-8.")
    if match.encoding == "cp1252":
        log.warning("%s is not UTF-8, so it was read as Windows-1252.", path)
    return str(match)


def read_json(path: Path) -> Any:
    """A JSON document, or the list of the documents on a file's lines."""
    try:
        return _documents(read_text(path), path)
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


def read_parquet(path: Path) -> pl.DataFrame:
    from pyarrow import ArrowException, parquet

    data = read_bytes(path)
    try:
        about = parquet.read_metadata(io.BytesIO(data))
        groups = [about.row_group(index) for index in range(about.num_row_groups)]
        # Repeated values take next to no room, even before they are compressed.
        cells = sum(group.column(index).num_values for group in groups for index in range(group.num_columns))
        check_size(path, max(sum(group.total_byte_size for group in groups), 4 * cells))
        frame = pl.read_parquet(data)
    except (pl.exceptions.PolarsError, ArrowException, OSError) as error:
        raise AttnlakeError(f"{path} is not a whole Parquet file. Save or copy it again.") from error
    # A repeated text is still held only once. The 8 bytes that any cell may take were counted above.
    categories = frame.select(pl.col(pl.Categorical, pl.Enum).cat.len_bytes().cast(pl.Int64))
    size = int(frame.estimated_size()) + sum(int(column.sum()) for column in categories)
    check_size(path, size - 8 * cells)
    return frame


def plain(name: str) -> str:
    """A column's name without its letter case and spacing, or the mark that makes a comment of a header.

    >>> plain(" Daily_Min  Temp")
    'dailymintemp'
    """
    return "".join(name.casefold().lstrip("#%").replace("_", " ").replace("-", " ").split())
