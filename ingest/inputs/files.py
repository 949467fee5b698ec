"""Opening users' files, however they were saved."""

import codecs
import io
import json
import logging
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import polars as pl

from attnlake.store.errors import AttnlakeError, format_bytes

LARGEST_FILE = 256 * 10**6

log = logging.getLogger("attnlake")

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}

JSON = {".json", ".jsonl", ".ndjson"}
PARQUET = {".parquet", ".pq"}
WORKBOOKS = {".xlsx", ".xlsm"}
SEPARATOR_LINE = re.compile(r'"?sep=(.)"?', re.IGNORECASE)
"""A first line by which Excel is told a file's delimiter."""


def read_bytes(path: Path) -> bytes:
    if not path.exists() or path.is_dir():
        raise AttnlakeError(f"There is no file {path}. Check the path.")
    if (size := path.stat().st_size) > LARGEST_FILE:
        raise AttnlakeError(
            f"{path} is {format_bytes(size)}, and the limit is {format_bytes(LARGEST_FILE)}. "
            "Save the part you need as a file of its own."
        )
    return path.read_bytes()


def read_text(path: Path) -> str:
    """The file's characters, with every line ending as a newline."""
    data = read_bytes(path)
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8-sig")
    even, odd = data[:2000:2].count(0), data[1:2000:2].count(0)
    if encoding == "utf-8-sig" and max(even, odd) > len(data[:2000]) / 4 > 10 * min(even, odd):
        encoding = "utf-16-le" if odd > even else "utf-16-be"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        # Valid multibyte sequences beside the bad byte mean broken UTF-8, not another encoding.
        lenient = data.decode("utf-8", errors="ignore")
        text = data.decode("cp1252", errors="replace")
        if encoding != "utf-8-sig" or not lenient.isascii() or "\ufffd" in text or "\0" in text:
            raise AttnlakeError(
                f"{path} is not text in UTF-8, UTF-16 or Windows-1252 (byte {error.start:,}). Save it as "
                "UTF-8."
            ) from error
        log.warning("%s is not UTF-8, so it was read as Windows-1252.", path)
    if "\0" in text:
        raise AttnlakeError(f"{path} is not a text file. Save it as UTF-8 text.")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path) -> Any:
    """A JSON document, or the list of the documents on a file's lines."""
    text = read_text(path)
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
    try:
        return pl.read_parquet(read_bytes(path))
    except pl.exceptions.PolarsError as error:
        raise AttnlakeError(f"{path} is not a whole Parquet file. Save or copy it again.") from error


def read_sheets(path: Path, name: str | None) -> tuple[list[str], dict[str, list[tuple[Any, ...]]]]:
    """A workbook's titles, and the rows of the sheet of that name, or else of all."""
    import openpyxl

    sheets = {}
    try:
        book = openpyxl.load_workbook(io.BytesIO(read_bytes(path)), read_only=True, data_only=True)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # The size that a file declares can be wrong.
            if name is None or plain(name) == plain(sheet.title):
                sheets[sheet.title] = list(sheet.iter_rows(values_only=True))
    except (zipfile.BadZipFile, zlib.error, KeyError, SyntaxError) as error:
        raise AttnlakeError("It is no whole xlsx workbook. Save it again, as xlsx or CSV.") from error
    return book.sheetnames, sheets


def plain(name: str) -> str:
    """A column's name without its letter case and spacing.

    >>> plain(" Daily_Min  Temp")
    'dailymintemp'
    """
    return "".join(name.casefold().replace("_", " ").replace("-", " ").split())
