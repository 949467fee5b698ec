"""Reading one cell as a number, whichever way it is spelled."""

import math
import numbers
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

Cell = str | float | None

YEARS = range(1700, 2200)

_GAP = re.compile(r"|na|n/a|n\.a\.|nan|null|none|nil|missing|#n/a|<na>|--?|—|\?|\.\.?|:|\*+", re.IGNORECASE)
_ID = re.compile(r"(#|[^\W\d]+[-_]?)\d+\w*")
_INFINITY = re.compile(r"[-+]?(inf|infinity|∞)", re.IGNORECASE)
_UNIT = re.compile(r"^([-+(]?)\s*([$€£¥₹])\s*|\s*([$€£¥₹%])(?=\)?$)")
_DATUM = re.compile(r"\s*([-+]?\.?\d\S*( [\d:]+)?|#[A-Z/]+[!?0]*)\s*")
"""A date, a mistyped number or a spreadsheet's error value."""
_PLAIN = re.compile(r"[-+]?\d+(\.\d+)?", re.ASCII)


def _pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}([{grouping} '’])(?:\d\d\1)*\d{{3}}(?:\1\d{{3}})*"
    mantissa = rf"(?:(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+)"
    return re.compile(rf"[-+]?{mantissa}(?:[eE][-+]?\d+)?", re.ASCII)


_SPELLINGS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def is_gap(cell: Cell) -> bool:
    return cell is None or (bool(_GAP.fullmatch(cell.strip())) if isinstance(cell, str) else math.isnan(cell))


def number(cell: Cell, decimal: str) -> float | None:
    """Return the cell's value if `decimal` is the decimal mark, or None if the cell is then no number.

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


def is_word(cell: str) -> bool:
    """Return whether a cell could be a name or a title, and not a value, however spoiled."""
    return not (is_gap(cell) or is_number(cell) or _DATUM.fullmatch(cell))


def is_year(cell: object) -> bool:
    text = str(cell).removesuffix(".0")
    return text.isdecimal() and len(text) == 4 and int(text) in YEARS


def is_id(cell: Cell) -> bool:
    """Return whether a cell is written as `A7` and `#1001` are."""
    return isinstance(cell, str) and bool(_ID.fullmatch(cell))


def is_numeric(cells: Sequence[Cell]) -> bool:
    """Return whether a column is meant to hold numbers, which at least half of its filled cells do."""
    filled = [cell for cell in cells if not is_gap(cell)]
    return bool(filled) and 2 * sum(map(is_number, filled)) >= len(filled)


def decimal_marks(cells: Sequence[Cell]) -> list[str]:
    """Return the decimal marks under which the most cells are numbers: both, if the cells cannot tell."""
    marked = {cell for cell in cells if isinstance(cell, str) and ("," in cell or "." in cell)}
    counts = {mark: sum(number(cell, mark) is not None for cell in marked) for mark in _SPELLINGS}
    return [mark for mark, count in counts.items() if count == max(counts.values())]


def is_real(value: Any) -> bool:
    return isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool)


def spelled(value: Any) -> str | None:
    """Return a value as text. A number gets no decimal mark, and so reads the same under either mark.

    >>> spelled(1.25), spelled(7.0), shown(spelled(1.25))
    ('125e-2', '7', '1.25')
    """
    if not is_real(value):
        return None if value is None else str(value).strip()
    exact = Decimal(value) if isinstance(value, int | Decimal) else Decimal(repr(float(value)))
    if not exact.is_finite() or exact == exact.to_integral_value():
        return f"{exact:.0f}"
    sign, digits, power = exact.as_tuple()
    return f"{'-' if sign else ''}{''.join(map(str, digits))}e{power}"


def shown(cell: Any) -> Any:
    """Return a cell as its user wrote it, undoing `spelled`."""
    if isinstance(cell, str) and re.fullmatch(r"-?\d+e-\d+", cell):
        return repr(float(cell))
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell
