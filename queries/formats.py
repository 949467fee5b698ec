"""Writing a result for people, as a table, Markdown or LaTeX, or for programs, as CSV, JSON or Parquet."""

import csv
import io
import itertools
import json
import math
import os
import re
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from attnlake.queries.output import replacing
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import suggest

if TYPE_CHECKING:
    from pyarrow import RecordBatchReader

Destination = str | os.PathLike[str] | IO[bytes]
Rows = Iterable[Sequence[Any]]

FOR_PEOPLE = ("table", "markdown", "latex")
FORMATS = (*FOR_PEOPLE, "csv", "json", "parquet")
BATCH_ROWS = 65_536

_TERMINAL_ROWS = 1000
_BY_SUFFIX = {"": "table", "txt": "table", "md": "markdown", "tex": "latex"}
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
"""An underscore inside a word means nothing in Markdown."""
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}  # Or LaTeX reads them as options of the row's end.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"`": r"\textasciigrave{}", "'": r"\textquotesingle{}", '"': r"\texttt{\char34}"}
)
_LOST_SPACE = re.compile(r"^ | $|(?<= ) ")
"""Markdown and LaTeX would drop these spaces, and so show the tokens ` the` and `the` alike."""
_LIGATURE = re.compile(r"([-,])(?=\1)")


def format_of(output: Destination, asked: str | None) -> str:
    """Return the format that was asked for, or else the format that the file's suffix names."""
    suffix = Path(output).suffix.lower()[1:] if isinstance(output, str | os.PathLike) else ""
    form = asked or _BY_SUFFIX.get(suffix, suffix)
    if form not in FORMATS:
        raise AttnlakeError(f"There is no format {form!r}. {suggest(form, FORMATS)}")
    return form


def save(batches: "RecordBatchReader", output: Destination, form: str, raw: bool) -> None:
    """Write a result. CSV, JSON and Parquet go a batch at a time, so they may be larger than memory."""
    if isinstance(output, str | os.PathLike):
        with replacing(output) as draft, draft.open("wb") as file:
            _write(batches, file, form, raw, most=None)
    else:
        _write(batches, output, form, raw, most=_TERMINAL_ROWS)


def _write(batches: "RecordBatchReader", file: IO[bytes], form: str, raw: bool, most: int | None) -> None:
    if form == "parquet":
        import pyarrow.parquet

        with pyarrow.parquet.ParquetWriter(file, batches.schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
        return
    names = batches.schema.names
    columns = ([column.to_pylist() for column in batch.columns] for batch in batches)
    rows = (row for of_batch in columns for row in zip(*of_batch, strict=True))
    text = io.TextIOWrapper(file, "utf-8", newline="")
    try:
        if form == "csv":
            lines = csv.writer(text)
            lines.writerow(names if raw else map(_defuse, names))
            lines.writerows(rows if raw else (map(_defuse, row) for row in rows))
        elif form == "json":
            text.write("[")
            for index, row in enumerate(rows):
                fields = _jsonable(dict(zip(names, row, strict=True)))
                record = json.dumps(fields, ensure_ascii=False, default=str)
                text.write(f",\n{record}" if index else record)
            text.write("]\n")
        elif form == "markdown":
            text.write(format_markdown(names, rows) + "\n")
        elif form == "latex":
            text.write(format_latex(names, rows) + "\n")
        else:
            text.write(format_table(names, rows, most) + "\n")
    finally:
        text.detach()


def format_table(names: Sequence[str], rows: Rows, most: int | None = None) -> str:
    r"""Return the rows as aligned text, with numbers to the right.

    >>> print(format_table(["family", "hfer"], [("lorenz", 0.123456789), ("a\nb", None)]))
    family      hfer
    ------  --------
    lorenz  0.123457
    a\nb        NULL
    """
    shown = list(itertools.islice(rows, None if most is None else most + 1))
    [header, *body], _ = _aligned(names, shown[:most], as_text)
    lines = ["  ".join(row).rstrip() for row in (header, ["-" * len(name) for name in header], *body)]
    if most and len(shown) > most:
        lines.append(f"… Only the first {most:,} rows are shown. Use --format csv for all.")
    return "\n".join(lines)


def format_markdown(names: Sequence[str], rows: Rows) -> str:
    r"""Return the rows as a Markdown table.

    >>> print(format_markdown(["family", "hfer"], [("a|*b*", 0.5)]))
    | family   | hfer |
    | :------- | ---: |
    | a\|\*b\* |  0.5 |
    """
    [header, *body], are_numbers = _aligned(names, list(rows), _as_markdown)
    dashes = ["-" * max(1, len(name) - 1) for name in header]
    rule = [f"{line}:" if right else f":{line}" for line, right in zip(dashes, are_numbers, strict=True)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))


def format_latex(names: Sequence[str], rows: Rows) -> str:
    r"""Return the rows as a LaTeX table for the package booktabs.

    >>> print(format_latex(["share", "gap"], [("5%", -0.5)]))
    \begin{tabular}{lr}
    \toprule
    share &    gap \\
    \midrule
    5\%   & $-0.5$ \\
    \bottomrule
    \end{tabular}
    """
    cells, are_numbers = _aligned(names, list(rows), _as_latex)
    header, *body = (rf"{' & '.join(row)} \\" for row in cells)
    sides = "".join("r" if right else "l" for right in are_numbers)
    opening = rf"\begin{{tabular}}{{{sides}}}"
    return "\n".join([opening, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"])


def _aligned(
    names: Sequence[str], rows: Sequence[Sequence[Any]], show: Callable[[Any], str]
) -> tuple[list[list[str]], list[bool]]:
    """Return the header and the rows as padded text, and which columns hold numbers."""
    cells = [[show(value) for value in row] for row in [names, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    are_numbers = [any(is_number(row[index]) for row in rows) for index in range(len(names))]
    pads = [str.rjust if right else str.ljust for right in are_numbers]
    padded = [[pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)] for row in cells]
    return padded, are_numbers


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal)


def _as_markdown(value: Any) -> str:
    return "" if value is None else _LOST_SPACE.sub("&nbsp;", _MARKUP.sub(r"\\\g<0>", as_text(value)))


def _as_latex(value: Any) -> str:
    text = "" if value is None else as_text(value)
    if isinstance(value, float) and (power := re.fullmatch(r"(.+)e(.+)", text)):
        return rf"${power[1]} \times 10^{{{int(power[2])}}}$"
    if is_number(value) and text.startswith(("-", "inf")):
        return f"${text}$".replace("inf", r"\infty")
    return _LOST_SPACE.sub("~", _LIGATURE.sub(r"\1\\/", text.translate(_LATEX)))


def as_text(value: Any) -> str:
    """Return a value for people: a float with six digits, and a code for each unprintable character."""
    text = "NULL" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _defuse(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _jsonable(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _jsonable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
