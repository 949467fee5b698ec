"""A user's prose or code, cleaned and cut into seeded windows of characters."""

import html
import itertools
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from attnlake.ingest import files
from attnlake.ingest.inputs.documents import NOTEBOOK, Document, read_documents
from attnlake.ingest.inputs.sample import Sample
from attnlake.ingest.study.options import USUAL_REALIZATIONS, IngestOptions
from attnlake.store.definitions import kinds
from attnlake.store.definitions.records import Family
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import abridge

WINDOW = 12_000
SHORTEST = 2_000
_EXCERPT_LINES, _EXCERPT_WIDTH = 200, 1_000

log = logging.getLogger("attnlake")

_PROSE = {".txt", ".text", ".md", ".rst"}
_CODE = {
    f".{suffix}"
    for suffix in "py pyi c h cc cpp cxx hpp cs java kt scala go rs js jsx mjs ts tsx rb php swift sh pl lua "
    "r jl m sql hs ml f f90 html css xml yaml yml toml".split()
}
_CONTROL = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufeff]")
_GUTENBERG = re.compile(
    r"\*{3} ?START OF TH\w+ PROJECT GUTENBERG[^*]*\*{3}(.*?)(?:\*{3} ?END OF TH\w+ PROJECT GUTENBERG|\Z)",
    re.DOTALL,
)
_BOILERPLATE = re.compile(
    r"(?>\s*)((end of )?(the )?project gutenberg('s| ebook).{0,120}|(copyright (\(c\)|©|\d{4})|©).{0,120}"
    r"|.{0,80}all rights reserved\.?|e-mail to a friend ?\.?)\s*"
    # A ruled line. Its groups are atomic, or a long run of spaces would take hours to try in every way.
    r"|(?>\s*[^\S ]|)(?>[-=*_#~ ]{3,})\s*",
    re.IGNORECASE,
)


def clean_code(text: str) -> str:
    r"""Drop the control characters of source code, and keep its whitespace.

    >>> clean_code("if x:\r\n\ty = 1\x07")
    'if x:\n\ty = 1'
    """
    return _CONTROL.sub("", text)


def clean_prose(text: str) -> str:
    r"""Decode HTML entities, drop lines of boilerplate, and collapse whitespace.

    >>> clean_prose("Salt &amp; pepper,\n-----\n  to taste&not.")
    'Salt & pepper, to taste&not.'
    """
    text = " ".join(book[1] for book in _GUTENBERG.finditer(text)) or text
    text = re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), text)
    lines = (line for line in text.split("\n") if not _BOILERPLATE.fullmatch(line))
    return clean_code(" ".join(" ".join(lines).split()))


def read_texts(path: Path, options: IngestOptions) -> list[Sample]:
    name = options.name or files.stem_of(path)
    families = read_documents(path, name, options)
    if options.name and list(families) != [name]:
        families = {name if len(families) == 1 else f"{name}:{own}": docs for own, docs in families.items()}
    return [
        sample for own, documents in families.items() for sample in _samples(own, documents, path, options)
    ]


def _are_code(documents: list[Document]) -> list[bool]:
    """Return whether each document is code. All files with one unlisted suffix are judged together."""
    pooled: dict[str, str] = defaultdict(str)
    for document in documents:
        if len(pooled[document.suffix]) < 100_000:
            pooled[document.suffix] += _excerpt(document.text) + "\n"
    is_code = {
        suffix: suffix in (*_CODE, NOTEBOOK) or (suffix not in _PROSE and not _reads_as_prose(text))
        for suffix, text in pooled.items()
    }
    return [
        is_code[each.suffix] if each.suffix else _has_lines_of_code(_excerpt(each.text)) for each in documents
    ]


def _filled_lines(text: str) -> list[str]:
    return [line for line in text.split("\n") if line.strip()]


def _excerpt(text: str) -> str:
    """Return lines from all over a text, since source code often opens with a long licence or docstring."""
    lines = _filled_lines(text)
    return "\n".join(line[:_EXCERPT_WIDTH] for line in lines[:: len(lines) // _EXCERPT_LINES + 1])


def _has_lines_of_code(text: str) -> bool:
    lines = _filled_lines(text)
    telling = sum(bool(re.search(r"^\s+.*[(=_]|([{}]|\):?|(?<!&\w{4});)\s*$", line)) for line in lines)
    return telling > max(1, len(lines) / 4)


def _reads_as_prose(text: str) -> bool:
    """Return whether a text has few signs of mathematics or programming, and few short, indented lines."""
    lines = _filled_lines(text)
    signs = sum(bool(re.search(r"[=_{}\[\]<>|\\^$#+\u2190-\u22ff]", word)) for word in text.split())
    indented = sum(line[0] in " \t" and len(line.strip()) < 40 for line in lines)
    return not _has_lines_of_code(text) and signs <= len(text) / 150 and indented <= len(lines) / 4


def _samples(name: str, documents: list[Document], path: Path, options: IngestOptions) -> list[Sample]:
    votes = _are_code(documents)
    code = 2 * sum(votes) > len(votes) if options.clean == "auto" else options.clean == "code"
    if options.clean == "auto":
        # A README among source files is not code, and a script among essays is not prose.
        strays = {d.origin for d, vote in zip(documents, votes, strict=True) if d.suffix and vote != code}
        documents = [document for document in documents if document.origin not in strays]
        if strays:
            log.warning(
                "Left out, as not %s like the rest: %s.", "code" if code else "prose", abridge(sorted(strays))
            )
    size, least = options.window or WINDOW, options.window or SHORTEST
    cleaned = [Document(d.origin, clean_code(d.text) if code else clean_prose(d.text)) for d in documents]
    pieces = list(_joined([d for d in cleaned if d.text.strip()], least, size, "\n" if code else " "))
    if not pieces:
        raise AttnlakeError(f"{path} holds no text for {name!r} once cleaned. Check the file.")
    if (short := sum(len(d.text) < least for d in cleaned if d.text.strip())) > 1:
        log.info(
            "Joined %s documents of %r that are under %s characters, so a window may span several. --prompts "
            "runs each record of a table on its own.",
            f"{short:,}",
            name,
            f"{least:,}",
        )
    pieces = [piece for piece in pieces if len(piece.text) >= least] or pieces
    if documents[0].suffix:
        # Files that fill a window come first. Records keep their order, which pairs a parallel corpus.
        pieces.sort(key=lambda piece: len(piece.text) < size)
    turns = itertools.zip_longest(*(_windows(piece, size, index) for index, piece in enumerate(pieces)))
    windows = [window for turn in turns for window in turn if window]
    taken = windows[: options.realizations or USUAL_REALIZATIONS]
    log.info(
        "Read %r from %s as %s: %s documents, %s characters. Took %d of %d windows of up to %s characters.",
        name,
        path,
        "code" if code else "prose",
        f"{len(documents):,}",
        f"{sum(len(d.text) for d in cleaned):,}",
        len(taken),
        len(windows),
        f"{size:,}",
    )
    family = Family(name=name, kind=kinds.CODE if code else kinds.TEXT, channels=kinds.NO_CHANNELS)
    return [Sample(family, index, window.text, window.origin) for index, window in enumerate(taken)]


def _joined(documents: list[Document], least: int, size: int, glue: str) -> Iterator[Document]:
    """Yield the documents, joining those under `least` characters until they fill a window."""
    short: list[Document] = []
    length = 0
    for document in documents:
        if len(document.text) >= least:
            yield document
            continue
        short.append(document)
        length += len(document.text)
        if length >= size:
            yield _join(short, glue)
            short, length = [], 0
    if short:
        yield _join(short, glue)


def _join(documents: list[Document], glue: str) -> Document:
    return Document(abridge((d.origin for d in documents), most=1), glue.join(d.text for d in documents))


def _windows(document: Document, size: int, seed: int) -> list[Document]:
    """Return windows that do not overlap, from a seeded offset and in a seeded order."""
    rng, count = np.random.default_rng([42, seed]), max(1, len(document.text) // size)
    offset = rng.integers(max(0, len(document.text) - count * size) + 1)
    return [
        Document(f"{document.origin}, from character {start + 1:,}", document.text[start : start + size])
        for start in offset + size * rng.permutation(count)
    ]
