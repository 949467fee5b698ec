"""The documents in a user's file or folder, under their families."""

import logging
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from attnlake.ingest import files
from attnlake.ingest.inputs import columns
from attnlake.ingest.inputs.fields import as_text
from attnlake.ingest.inputs.tables.formats import read_table
from attnlake.ingest.inputs.tables.table import TableRequest
from attnlake.ingest.study.option import listed
from attnlake.ingest.study.options import IngestOptions
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import abridge

NOTEBOOK = ".ipynb"

_RECORDS = files.JSON | files.PARQUET | files.ARROW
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
"""Documents, each after the name of its family as the file spells it."""


def read_documents(path: Path, name: str, options: IngestOptions) -> dict[str, list[Document]]:
    if path.is_dir() and not _holds_records(path):
        return _by_family(_folder(path, name, options))
    if _holds_records(path) or _columns(options):
        return _by_family(_records(path, name, options))
    return {name: [_whole(path, path.name, options)]}


def _by_family(found: _Found) -> dict[str, list[Document]]:
    """Group the documents by family. Names that differ only in case, spacing or Unicode form are one."""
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


def _whole(path: Path, origin: str, options: IngestOptions) -> Document:
    suffix = files.suffix_of(path)
    return Document(
        origin, _notebook(path) if suffix == NOTEBOOK else files.read_text(path, options.encoding), suffix
    )


def _notebook(path: Path) -> str:
    """Return the source of a notebook's cells, without their outputs or pasted pictures."""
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
    for path in files.files_in(folder):
        inner = path.relative_to(folder)
        try:
            if _holds_records(path):
                found += _records(path, files.stem_of(path), options)
            else:
                loose.append(_whole(path, inner.as_posix(), options))
        except files.EncodingError:
            raise
        except AttnlakeError:
            skipped.append(inner)
    if skipped:
        log.warning("Left out, as neither text nor records of text: %s.", abridge(skipped))
    found += [(name, loose[index]) for index in np.random.default_rng(42).permutation(len(loose))]
    if not found:
        raise AttnlakeError(f"{folder} holds no text files. Check the path.")
    return found


def _holds_records(path: Path) -> bool:
    """Return whether a path is a table. A CSV file of bare numbers is a text like any other."""
    if path.is_dir():
        return (path / "dataset_info.json").is_file() or (path / "dataset_dict.json").is_file()
    suffix = files.suffix_of(path)
    if suffix in (".csv", ".tsv"):
        return bool(
            re.search(
                rb"[A-Za-z\x80-\xff]\0*[A-Za-z\x80-\xfd]",
                files.read_bytes(path).lstrip(b"\xef\xbb\xbf\xff\xfe"),
            )
        )
    return suffix in _RECORDS | _TABLES


def _columns(options: IngestOptions) -> list[str]:
    """Return the columns of text. If there are series or prompts too, --column is for those."""
    is_theirs = options.series is not None or options.prompts is not None
    return [] if is_theirs else [str(name) for name in listed(options.column or ())]


def _records(path: Path, name: str, options: IngestOptions) -> _Found:
    named = _columns(options)
    if not named and files.suffix_of(path) in _TABLES:
        raise AttnlakeError(f"{path} is a table of records, and not prose. {_TWO_WAYS}")
    try:
        table = read_table(path, TableRequest(options, named, usual=() if named else ["text"]))
        if not (named or columns.matches(table.names, "text")):
            raise AttnlakeError(f"It has no field `text` (its fields: {abridge(table.names)}). {_TWO_WAYS}")
        chosen = columns.find_all(table.names, named or ["text"], table.named)
        labels = [table.values(index) for index in columns.matches(table.names, "family")]
        found = []
        for index in chosen:
            for row, text in enumerate(table.values(index)):
                place = f"{table.unit} {table.rows[row]}"
                if not isinstance(text, str):
                    raise AttnlakeError(f"Its {place} has no text under {table.names[index]!r}. {_TWO_WAYS}")
                family = (as_text(labels[0][row]) if labels else "") or name
                own = family if len(chosen) == 1 else f"{family}:{table.names[index]}"
                found.append((own, Document(f"{path.name}, {place}", text)))
    except AttnlakeError as error:
        raise type(error)(f"Cannot use {path}. {error}") from error
    return found
