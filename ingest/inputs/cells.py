"""Reading a column of cells as numbers, whichever way they are spelled."""

import math
import re
from collections.abc import Sequence

Cell = str | float | None

_GAPS = {
    "",
    "na",
    "n/a",
    "n.a.",
    "nan",
    "null",
    "none",
    "nil",
    "missing",
    "#n/a",
    "<na>",
    "-",
    "--",
    "—",
    "?",
    ".",
}
_INFINITY = re.compile(r"[-+]?(inf|infinity|∞)", re.IGNORECASE)
_UNIT = re.compile(r"^([-+(]?)\s*([$€£¥₹])\s*|\s*([$€£¥₹%])(?=\)?$)")
_PLAIN = re.compile(r"[-+]?\d+(\.\d+)?", re.ASCII)


def _pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}([{grouping} '’])(?:\d\d\1)*\d{{3}}(?:\1\d{{3}})*"
    mantissa = rf"(?:(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+)"
    return re.compile(rf"[-+]?{mantissa}(?:[eE][-+]?\d+)?", re.ASCII)


_SPELLINGS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def is_gap(cell: Cell) -> bool:
    return cell is None or (cell.strip().lower() in _GAPS if isinstance(cell, str) else math.isnan(cell))


def number(cell: Cell, decimal: str) -> float | None:
    """The cell's value if `decimal` is the decimal mark; None if it is then no number.

    >>> number("1.234,5", ","), number("1.234,5", "."), number("($12)", ".")
    (1234.5, None, -12.0)
    """
    if not isinstance(cell, str):
        return cell
    if decimal == "." and _PLAIN.fullmatch(cell):
        return float(cell)
    text = _UNIT.sub(r"\1", " ".join(cell.split()).replace("−", "-"))
    if _INFINITY.fullmatch(text):
        return math.inf
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    if not _SPELLINGS[decimal].fullmatch(text):
        return None
    return float(re.sub(rf"[^-+\deE{decimal}]", "", text).replace(",", "."))


def is_number(cell: Cell) -> bool:
    return not is_gap(cell) and (number(cell, ".") is not None or number(cell, ",") is not None)


def is_numeric(cells: Sequence[Cell]) -> bool:
    """Whether a column is meant to hold numbers: at least half of what it holds are."""
    filled = [cell for cell in cells[:: max(1, len(cells) // 2000)] if not is_gap(cell)]
    return bool(filled) and 2 * sum(map(is_number, filled)) >= len(filled)


def decimal_marks(cells: Sequence[Cell]) -> list[str]:
    """The marks under which the most cells are numbers: both, if the cells cannot tell."""
    marked = {cell for cell in cells if isinstance(cell, str) and ("," in cell or "." in cell)}
    counts = {mark: sum(number(cell, mark) is not None for cell in marked) for mark in _SPELLINGS}
    return [mark for mark, count in counts.items() if count == max(counts.values())]


def units(cells: Sequence[Cell]) -> set[str]:
    """The currency and per cent signs in a column."""
    found = (_UNIT.search(cell.strip()) for cell in cells if isinstance(cell, str))
    return {match[2] or match[3] for match in found if match}
