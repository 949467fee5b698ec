"""A user's series, cut into the windows that are its realizations."""

import itertools
import logging
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from attnlake.ingest.inputs import cells
from attnlake.ingest.inputs.columns import UNNAMED, find, find_all
from attnlake.ingest.inputs.fields import Field, fields_of
from attnlake.ingest.inputs.formats import read_table
from attnlake.ingest.inputs.grid import Grid
from attnlake.ingest.inputs.sample import Sample, Values
from attnlake.ingest.options import USUAL_REALIZATIONS, SeriesOptions, listed
from attnlake.store.definitions import kinds
from attnlake.store.definitions.records import Family
from attnlake.store.errors import AttnlakeError, abridge

WINDOW = 1000

_INFINITE = 1e300
"""Sentinels near the largest float stand for infinity, and their range would overflow."""

log = logging.getLogger("attnlake")

Indices = NDArray[np.intp]


def read_series(options: SeriesOptions) -> list[Sample]:
    path = Path(options["series"]) if isinstance(options["series"], str | Path) else None
    file, name = (
        (path.name, options["name"] or path.stem) if path else ("the array", options["name"] or "series")
    )
    try:
        table = read_table(options)
        columns = _choose_columns(table, options)
        if options["channels"] or len(columns) == 1:
            return _samples(table, columns, name, file, options)
        return [s for c in columns for s in _samples(table, [c], f"{name}:{table.names[c]}", file, options)]
    except AttnlakeError as error:
        raise AttnlakeError(f"Cannot use {path or file}. {error}") from error


def _choose_columns(table: Grid, options: SeriesOptions) -> list[int]:
    if options["column"]:
        return find_all(table.names, listed(options["column"]), table.named)
    group = find(table.names, options["group"], table.named) if options["group"] else None
    numeric = [
        index for index, column in enumerate(table.columns) if index != group and cells.is_numeric(column)
    ]
    if len(numeric) > 1 and table.named and table.names[0] == "1" and numeric[0] == 0:
        numeric.pop(0)  # The unnamed index that a data frame writes.
    if numeric == [0] and len(table.columns) > 1 and _counts(table.columns[0]):
        raise AttnlakeError(
            f"Its only numbers, in {table.names[0]!r}, just count the rows. Write the values of the other "
            "columns as plain numbers, or pick one with --column."
        )
    if len(numeric) == 1 or (numeric and options["channels"]):
        return numeric
    if not numeric:
        raise AttnlakeError(f"None of its columns ({abridge(table.names)}) holds numbers.")
    candidates = abridge((f"{table.names[i]} (starts {table.columns[i][0]})" for i in numeric), most=20)
    unnamed = "" if table.named else UNNAMED
    commas = " If the commas are decimal marks, pass --decimal , instead." if len(table.columns) == 2 else ""
    raise AttnlakeError(
        f"{unnamed}Several columns hold numbers. Pick with --column: {candidates}."
        + (commas if table.delimiter == "," else "")
    )


def _counts(column: list[cells.Cell]) -> bool:
    values = np.array([cells.number(cell, ".") for cell in column], np.float64)
    return len(values) > 2 and bool((np.diff(values) == 1).all())


def _numbers(table: Grid, index: int, decimal: str | None) -> Values:
    """A column's values, NaN for each gap or infinity."""
    column, name = table.columns[index], table.names[index]
    mark = decimal or _decimal_mark(table, index)
    values = [np.nan if cells.is_gap(cell) else cells.number(cell, mark) for cell in column]
    if bad := [place for place, value in enumerate(values) if value is None]:
        raise AttnlakeError(
            f"Column {name!r} holds {column[bad[0]]!r} in row {table.rows[bad[0]]}, which is no number with "
            f"{mark!r} as the decimal mark ({len(bad):,} such cells). Mend it, or see --decimal and "
            "--skip-rows."
        )
    if len(units := cells.units(column)) > 1:
        raise AttnlakeError(f"Column {name!r} mixes units ({abridge(sorted(units))}). Convert it to one.")
    if mark == ",":
        log.info("Read the commas in %r as decimal marks.", name)
    array = np.array(values, np.float64)
    return np.where(np.abs(array) < _INFINITE, array, np.nan)


def _decimal_mark(table: Grid, index: int) -> str:
    column = table.columns[index]
    marks = cells.decimal_marks(column)
    doubtful = (c for c in column if isinstance(c, str) and cells.number(c, ".") != cells.number(c, ","))
    if len(marks) == 1 or (cell := next(doubtful, None)) is None:
        return marks[0]
    others = [cell for other in table.columns if cells.is_numeric(other) for cell in other]
    if len(marks := cells.decimal_marks(others)) == 1:
        return marks[0]
    # A writer that leaves `1.234` bare beside `987` may be grouping thousands; `1.234` throughout is not.
    bare = any(isinstance(c, str) and re.fullmatch(r"-?[1-9]\d{0,2}", c) for c in column)
    if "," not in cell and table.delimiter != ";" and (table.delimiter == "," or not bare):
        return "."
    if "," in cell and table.delimiter == ",":
        log.warning("Read the commas in %r, as in %r, as thousands separators.", table.names[index], cell)
        return "."
    raise AttnlakeError(
        f"{cell!r} in row {table.rows[column.index(cell)]} can be read two ways. "
        "Name the decimal mark with --decimal . or --decimal ,"
    )


def _samples(table: Grid, columns: list[int], name: str, file: str, options: SeriesOptions) -> list[Sample]:
    values = np.column_stack([_numbers(table, index, options["decimal"]) for index in columns])
    rows, label = np.array(table.rows), ", ".join(repr(table.names[index]) for index in columns)
    gaps = np.isnan(values).sum(axis=1) > 0
    if gaps.any():
        where = f"{gaps.sum():,} gaps (empty, NA or infinite) in column {label}, in rows {_runs(rows[gaps])}"
        if options["gaps"] == "refuse":
            raise AttnlakeError(f"It has {where}. Pass --gaps drop or --gaps interpolate.")
        log.warning("%s %s.", "Dropped" if options["gaps"] == "drop" else "Interpolated", where)
    _note_order(table)
    windows, groups = [], _groups(table, options["group"])
    for group, members in groups.items():
        kept = members[~gaps[members]] if options["gaps"] == "drop" else _interpolate(values, members, rows)
        size = min(options["window"] or WINDOW, len(kept))
        if size < (options["window"] or 1):
            raise AttnlakeError(
                f"{group or 'It'} has {len(kept):,} usable rows, too few for a window of "
                f"{options['window'] or 1:,}."
            )
        windows.append(
            [(group, kept[start : start + size]) for start in range(0, len(kept) - size + 1, size)]
        )
    # Each group's first window comes before any second one.
    ordered = [window for turn in itertools.zip_longest(*windows) for window in turn if window]
    taken = ordered[: options["realizations"] or USUAL_REALIZATIONS]
    used = np.concatenate([members for _, members in taken])
    log.info(
        "Read column %s of %s as %r: %s rows, from %g to %g. Took %d of %d windows, which hold %s of the "
        "rows.%s",
        *(label, file, name, f"{len(rows):,}", np.nanmin(values), np.nanmax(values)),
        *(len(taken), len(ordered), f"{len(used):,}"),
        " --realizations takes more." if len(taken) < len(ordered) else "",
    )
    family = Family(name=name, kind=kinds.SERIES, channels=len(columns))
    fields = {group: _constants(table, columns, groups[group], options) for group in dict(taken)}
    samples = []
    for realization, (group, members) in enumerate(taken):
        places = [file, f"column {label}", group, f"rows {rows[members[0]]}–{rows[members[-1]]}"]
        sample = Sample.quantized(family, realization, values[members], ", ".join(filter(None, places)))
        samples.append(replace(sample, fields=fields[group]))
    return samples


def _constants(table: Grid, chosen: list[int], members: Indices, options: SeriesOptions) -> tuple[Field, ...]:
    """A group's record: the other columns that have one value throughout it."""
    found: list[Field] = []
    for index, column in enumerate(table.columns):
        first = column[members[0]]
        if index not in chosen and all(column[row] == first for row in members):
            value = int(first) if isinstance(first, float) and first.is_integer() else first
            found += filter(None, fields_of(table.names[index], [value], table.delimiter, options["decimal"]))
    return tuple(sorted(found, key=lambda each: each.field))


def _groups(table: Grid, name: str | None) -> dict[str, Indices]:
    if name is None:
        return {"": np.arange(len(table.rows))}
    index, members = find(table.names, name, table.named), defaultdict(list)
    for place, cell in enumerate(table.columns[index]):
        if cell in ("", None):
            raise AttnlakeError(
                f"Row {table.rows[place]} has no {table.names[index]!r} to group by. Fill it in."
            )
        members[f"{table.names[index]} {str(cell).removesuffix('.0')}"].append(place)
    return {group: np.array(places) for group, places in members.items()}


def _interpolate(values: Values, members: Indices, rows: Indices) -> Indices:
    """Fill gaps linearly, in place. Rows before the first value or after the last are dropped."""
    known = ~np.isnan(values[members])
    whole = np.flatnonzero(known.all(axis=1))
    inside = np.arange(whole[0], whole[-1] + 1) if whole.size else whole
    if len(inside) < len(members):
        log.warning(
            "Dropped rows %s: gaps at an end cannot be interpolated.", _runs(rows[np.delete(members, inside)])
        )
    for channel in range(values.shape[1] if whole.size else 0):
        places = np.flatnonzero(known[:, channel])
        values[members[inside], channel] = np.interp(inside, places, values[members[places], channel])
    return members[inside]


def _note_order(table: Grid) -> None:
    for name, column in zip(table.names, table.columns, strict=True):
        first, last = str(column[0]), str(column[-1])
        if first > last and all(re.match(r"\d{4}-\d\d", cell) for cell in (first, last)):
            log.warning("Rows are taken in the file's order, in which %r runs backwards.", name)


def _runs(rows: Indices) -> str:
    """
    >>> _runs(np.array([2, 3, 4, 9]))
    '2–4, 9'
    """
    runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
    return abridge(f"{run[0]}–{run[-1]}" if len(run) > 1 else run[0] for run in runs)
