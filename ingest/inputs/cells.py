"""Reading one cell as a number, whichever way it is spelled."""

import math
import re
from collections.abc import Sequence

Cell = str | float | None

_GAP = re.compile(r"|na|n/a|n\.a\.|nan|null|none|nil|missing|#n/a|<na>|--?|—|\?|\.\.?|:|\*+", re.IGNORECASE)
_ID = re.compile(r"(#|[^\W\d]+[-_]?)\d+\w*")
_INFINITY = re.compile(r"[-+]?(inf|infinity|∞)", re.IGNORECASE)
_UNIT = re.compile(r"^([-+(]?)\s*([$€£¥₹])\s*|\s*([$€£¥₹%])(?=\)?$)")
_PLAIN = re.compile(r"[-+]?\d+(\.\d+)?", re.ASCII)


def _pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}([{grouping} '’])(?:\d\d\1)*\d{{3}}(?:\1\d{{3}})*"
    mantissa = rf"(?:(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+)"
    return re.compile(rf"[-+]?{mantissa}(?:[eE][-+]?\d+)?", re.ASCII)


_SPELLINGS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def is_gap(cell: Cell) -> bool:
    return cell is None or (bool(_GAP.fullmatch(cell.strip())) if isinstance(cell, str) else math.isnan(cell))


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


def is_id(cell: Cell) -> bool:
    """As `A7` or `#1001`."""
    return isinstance(cell, str) and bool(_ID.fullmatch(cell))


def is_numeric(cells: Sequence[Cell]) -> bool:
    """Whether a column is meant to hold numbers: at least half of what it holds are."""
    filled = [cell for cell in cells if not is_gap(cell)]
    return bool(filled) and 2 * sum(map(is_number, filled)) >= len(filled)


def decimal_marks(cells: Sequence[Cell]) -> list[str]:
    """The marks under which the most cells are numbers: both, if the cells cannot tell."""
    marked = {cell for cell in cells if isinstance(cell, str) and ("," in cell or "." in cell)}
    counts = {mark: sum(number(cell, mark) is not None for cell in marked) for mark in _SPELLINGS}
    return [mark for mark, count in counts.items() if count == max(counts.values())]
