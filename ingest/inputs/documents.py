"""The documents in a user's file or folder, under their families."""

import itertools
import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from attnlake.ingest import files
from attnlake.ingest.inputs import columns, records
from attnlake.ingest.inputs.fields import as_text
from attnlake.ingest.study.option import listed
from attnlake.ingest.study.options import IngestOptions
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import abridge

NOTEBOOK = ".ipynb"

_RECORDS = files.JSON | files.PARQUET
_TABLES = {".csv", ".tsv", *files.WORKBOOKS}
_TWO_WAYS = (
    "To run each record whole and keep its labels, pass the file as --prompts. To cut one field into windows "
    "of prose, name it with --column."
)

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class Document:
    origin: str
    text: str
    suffix: str = ""


_Found = list[tuple[str, Document]]
"""Each after its family, as that is spelled."""


def read_documents(path: Path, name: str, options: IngestOptions) -> dict[str, list[Document]]:
    if path.is_dir():
        return _by_family(_folder(path, name, options))
    if _holds_records(path) or _columns(options):
        return _by_family(_records(path, name, options))
    return {name: [_whole(path, path.name)]}


def _by_family(found: _Found) -> dict[str, list[Document]]:
    """Names that differ only in letter case, spacing or Unicode form are one, spelled as it first is."""
    alike: dict[str, _Found] = defaultdict(list)
    for family, document in found:
        letters = "".join(each for each in family if unicodedata.category(each) != "Cf")
        alike[" ".join(unicodedata.normalize("NFKC", letters).casefold().split())].append((family, document))
    families = {}
    for members in alike.values():
        name, *others = spellings = list(dict.fromkeys(family for family, _ in members))
        if others:
            name = name.strip()
            log.warning("Took %s for one family, %r.", abridge(map(ascii, spellings)), name)
        families[name] = [document for _, document in members]
    return families


def _whole(path: Path, origin: str) -> Document:
    suffix = files.suffix_of(path)
    return Document(origin, _notebook(path) if suffix == NOTEBOOK else files.read_text(path), suffix)


def _notebook(path: Path) -> str:
    """The source of its cells, without their outputs or the pictures that are pasted into them."""
    match files.read_json(path):
        case {"cells": [*cells]} | {"worksheets": [{"cells": [*cells]}]} if all(
            isinstance(c, dict) for c in cells
        ):
            sources = ("".join(map(str, cell.get("source") or cell.get("input") or "")) for cell in cells)
            text = "\n\n".join(source.rstrip() for source in sources if source.strip())
            return re.sub(r"data:[\w/+.-]+;base64,[\w+/=]+", "", text) + "\n"
    raise AttnlakeError(f"{path} is no notebook: it has no list of cells. Save it again from Jupyter.")


def _folder(folder: Path, name: str, options: IngestOptions) -> _Found:
    found: _Found = []
    loose, skipped = [], []
    for path in sorted(folder.rglob("*"), key=lambda path: path.parts):
        inner = path.relative_to(folder)
        if not path.is_file() or any(part.startswith(".") or part == "__pycache__" for part in inner.parts):
            continue
        try:
            if _holds_records(path):
                found += _records(path, files.unpacked(path).stem, options)
            else:
                loose.append(_whole(path, inner.as_posix()))
        except AttnlakeError:
            skipped.append(inner)
    if skipped:
        log.warning("Left out, as neither text nor records of text: %s.", abridge(skipped))
    found += [(name, loose[index]) for index in np.random.default_rng(42).permutation(len(loose))]
    if not found:
        raise AttnlakeError(f"{folder} holds no text files. Check the path.")
    return found


def _holds_records(path: Path) -> bool:
    """A CSV file of bare numbers is a text like any other."""
    suffix = files.suffix_of(path)
    if suffix in (".csv", ".tsv"):
        return bool(re.search(r"[^\W\d_]{2}", files.read_text(path)))
    return suffix in _RECORDS | _TABLES


def _columns(options: IngestOptions) -> list[str]:
    """Beside a series or prompts, --column is theirs."""
    is_theirs = options.series is not None or options.prompts is not None
    return [] if is_theirs else [str(name) for name in listed(options.column or ())]


def _records(path: Path, name: str, options: IngestOptions) -> _Found:
    if _columns(options):
        try:
            return list(_named_columns(path, name, options))
        except AttnlakeError as error:
            raise AttnlakeError(f"Cannot use {path}. {error}") from error
    if files.suffix_of(path) in _TABLES:
        raise AttnlakeError(f"{path} is a table of records, and not prose. {_TWO_WAYS}")
    rows = (
        files.read_parquet(path).to_dicts()
        if files.suffix_of(path) in files.PARQUET
        else files.read_json(path)
    )
    found = []
    for number, row in enumerate(rows if isinstance(rows, list) and rows else [rows], 1):
        fields = {files.plain(key): value for key, value in row.items()} if isinstance(row, dict) else {}
        if not isinstance(fields.get("text"), str):
            raise AttnlakeError(
                f"Record {number} of {path} has no string under `text` (its fields: "
                f"{abridge(fields) or 'none'}). {_TWO_WAYS}"
            )
        family = name if fields.get("family") in (None, "") else str(fields["family"])
        found.append((family, Document(f"{path.name}, record {number}", fields["text"])))
    return found


def _named_columns(path: Path, name: str, options: IngestOptions) -> Iterator[tuple[str, Document]]:
    table = records.read_records(path, _columns(options), options)
    chosen = columns.find_all(table.names, _columns(options), table.has_header)
    labels = [table.columns[index] for index in columns.matches(table.names, "family")]
    for index, (row, place) in itertools.product(chosen, enumerate(table.places)):
        if not isinstance(text := table.columns[index][row], str):
            raise AttnlakeError(
                f"Its {place} has no text under {table.names[index]!r}. Mend it, or for chats use --prompts."
            )
        family = (as_text(labels[0][row]) if labels else "") or name
        own = family if len(chosen) == 1 else f"{family}:{table.names[index]}"
        yield own, Document(f"{path.name}, {place}", text)
