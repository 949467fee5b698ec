"""A column's cells as numbers. Polars reads the plain ones; each other spelling is looked at once."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from attnlake.ingest.inputs import cells
from attnlake.ingest.inputs.sample import Values
from attnlake.ingest.inputs.tables.table import Indices, InputTable, some_of
from attnlake.ingest.study.option import listed
from attnlake.ingest.study.options import SeriesOptions
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import abridge

_INFINITE = 1e300
"""Sentinels near the largest float stand for infinity, and their range would overflow."""
_NINES = [float("9" * whole + "." + "9" * part) for whole in range(1, 9) for part in range(4)][1:]
_CUSTOMARY = (
    *_NINES,
    *(-code for code in _NINES),
    -32768,
    -32767,
    32767,
    65535,
    1e20,
    1e30,
    -1e30,
    9.96921e36,
)
_TWO_WAYS = r"^\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*$"

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class SeriesColumn:
    name: str
    pieces: Callable[[], Iterator[pl.Series]]
    """A function that yields the column's cells in pieces."""
    rows: Indices

    def texts(self) -> Iterator[pl.Series]:
        return (piece.cast(pl.String) for piece in self.pieces() if not piece.dtype.is_numeric())


def parse(column: pl.Series, mark: str) -> pl.Series:
    """Return the cells as numbers, with NaN for a gap and null for what is no number."""
    if column.dtype.is_numeric():
        return column.cast(pl.Float64).fill_null(np.nan)
    column = column.cast(pl.String)
    plain = column if mark == "." else column.str.replace_many([".", ","], [" ", "."])
    values = plain.cast(pl.Float64, strict=False)
    if not values.has_nulls():
        return values
    values = plain.str.strip_chars().cast(pl.Float64, strict=False)
    others = column.filter(values.is_null()).fill_null("")
    read = {cell: np.nan if cells.is_gap(cell) else cells.number(cell, mark) for cell in others.unique()}
    return values.scatter(values.is_null().arg_true(), others.replace_strict(read, return_dtype=pl.Float64))


def numbers(column: SeriesColumn, table: InputTable, options: SeriesOptions) -> Values:
    """Return a column's values, with NaN for each gap, infinity, or code for a missing value."""
    mark, declared = options.decimal or _decimal_mark(column, table), declared_codes(options)
    codes = [_value_of(code, mark) for code in declared if cells.is_number(code)]
    values, start = np.empty(len(column.rows)), 0
    for piece in column.pieces():
        parsed = parse(
            piece.str.strip_chars().replace(declared, "NA")
            if declared and piece.dtype == pl.String
            else piece,
            mark,
        )
        if parsed.has_nulls():
            place = parsed.is_null().arg_true()[0]
            raise AttnlakeError(
                f"Column {column.name!r} holds {piece[place]!r} in row {column.rows[start + place]}, which "
                f"is no number with {mark!r} as the decimal mark. Mend it, or see --missing, --decimal and "
                "--skip-rows."
            )
        array = parsed.to_numpy()
        is_gap = (np.abs(array) >= _INFINITE) | _is_among(array, codes)
        values[start : start + len(piece)] = np.where(is_gap, np.nan, array)
        start += len(piece)
    _check_units(column)
    if "none" not in declared:
        _refuse_customary_codes(values, column.name, column.rows)
    if mark == ",":
        log.info("Read the commas in %r as decimal marks.", column.name)
    return values


def declared_codes(options: SeriesOptions) -> list[str]:
    return [str(code).strip() for code in listed(options.missing or ())]


def _value_of(code: str, mark: str) -> float:
    """Read a missing-value code, which is written as the file writes it or with a decimal point.

    >>> _value_of("-1,000", ","), _value_of("-1,000", "."), _value_of("-999.999", ",")
    (-1.0, -1000.0, -999.999)
    """
    first, second = (",", ".") if mark == "," and "," in code else (".", ",")
    return cells.number(code, first) or cells.number(code, second) or 0.0


def _check_units(column: SeriesColumn) -> None:
    signs = {
        sign for piece in column.texts() for sign in piece.str.extract("([$€£¥₹%])").drop_nulls().unique()
    }
    if len(signs) > 1:
        raise AttnlakeError(
            f"Column {column.name!r} mixes units ({abridge(sorted(signs))}). Convert it to one."
        )


def _telling(column: SeriesColumn) -> list[str]:
    """Return some cells that have a mark, of which at most one can be read in two ways."""
    doubtful, clear = [], []
    for piece in column.texts():
        marked = piece.filter(piece.str.contains("[.,]"))
        is_doubtful = marked.str.contains(_TWO_WAYS)
        doubtful += marked.filter(is_doubtful).head(1).to_list()
        clear += some_of(marked.filter(~is_doubtful), 200).to_list()
    return [*doubtful[:1], *clear]


def _decimal_mark(column: SeriesColumn, table: InputTable) -> str:
    telling = _telling(column)
    marks = cells.decimal_marks(telling)
    doubtful = (cell for cell in telling if cells.number(cell, ".") != cells.number(cell, ","))
    if len(marks) == 1 or (cell := next(doubtful, None)) is None:
        return marks[0]
    others = [each for index in table.numeric for each in table.sample[index]]
    if len(marks := cells.decimal_marks(others)) == 1:
        return marks[0]
    # A writer that leaves `1.234` bare beside `987` may be grouping thousands; `1.234` throughout is not.
    is_bare = any(piece.str.contains(r"^\s*-?[1-9]\d{0,2}\s*$").any() for piece in column.texts())
    if "," not in cell and table.delimiter != ";" and (table.delimiter == "," or not is_bare):
        return "."
    if "," in cell and table.delimiter == ",":
        log.warning("Read the commas in %r, as in %r, as thousands separators.", column.name, cell)
        return "."
    row = column.rows[pl.concat(column.texts()).index_of(cell)]
    raise AttnlakeError(
        f"{cell!r} in row {row} can be read two ways. Name the decimal mark with --decimal . or --decimal ,"
    )


def _is_among(values: Values, codes: Sequence[float]) -> np.ndarray:
    """Return whether each value is one of the codes, which the file may have kept in single precision."""
    single = [float(np.float32(code)) for code in codes if abs(code) < 1e38]
    return pl.Series(values).is_in([*map(float, codes), *single]).to_numpy()


def _refuse_customary_codes(values: Values, name: str, rows: Indices) -> None:
    is_code = _is_among(values, _CUSTOMARY)
    rest = values[~is_code & ~np.isnan(values)] if is_code.any() else values[:0]
    if not len(rest):
        return
    low, high = rest.min(), rest.max()
    for code in np.unique(values[is_code]):
        # Positive ones are often real, so they must lie further out.
        is_above = code > 0 and code - high > max(2 * (high - low), code / 4)
        is_below = code < 0 and (low >= 0 or low - code > max((high - low) / 2, -code / 4))
        if is_above or is_below:
            places, text = np.flatnonzero(values == code), re.sub(r"\.0$", "", f"{code:.8g}")
            raise AttnlakeError(
                f"Column {name!r} holds {text} in row {rows[places[0]]} ({len(places):,} such cells), and "
                f"the rest lie from {low:g} to {high:g}. If it stands for a missing value, pass --missing "
                f"{text}, with --gaps drop or --gaps interpolate. If it is data, pass --missing none."
            )
