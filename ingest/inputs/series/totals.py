"""Rows that sum a table up, and rows whose ids only sound as if they did."""

import math

import numpy as np
import polars as pl

from attnlake.ingest.inputs.series.table import SeriesTable
from attnlake.ingest.inputs.series.values import parse
from attnlake.ingest.study.options import SeriesOptions
from attnlake.store.errors import AttnlakeError

_SUMMARY = r"(?i)^(grand |sub ?-?)?(totals?|sum|summe|gesamt|mean|average|avg)"


def without_totals(
    table: SeriesTable, is_dated: bool, options: SeriesOptions
) -> tuple[SeriesTable, list[int]]:
    """And the lines of those that stood at its ends. One inside it is refused."""
    if len(table.names) == 1:
        return table, []
    labels = table.column(0)
    if (is_empty := labels == "").any():
        labels = labels.zip_with(~is_empty, table.column(1))
    is_marked = labels.str.contains(_SUMMARY + r"\b")
    places, marked = is_marked.arg_true(), labels.filter(is_marked)
    if not is_dated:  # An id of many rows is no total.
        is_rare = marked.to_frame("label").select(pl.len().over("label") < 3).to_series()
        places, marked = places.filter(is_rare), marked.filter(is_rare)
    start, end = 0, len(table.rows)
    is_exact = dict(zip(places, marked.str.contains(_SUMMARY + r"\W*$"), strict=True))

    def is_total(place: int) -> bool:
        if place not in is_exact or end - start < 2:
            return False
        is_last_word = is_exact[place] and place == end - 1 and not options.rows
        is_repeated = options.group and (labels == labels[place]).sum() > 1
        return is_dated or (not is_repeated and (is_last_word or _adds_up(table, place, start, end)))

    while is_total(end - 1):
        end -= 1
    if not options.rows and is_total(0):
        start = 1
    if is_dated or not (options.group or options.rows):
        place = next((place for place in places if start <= place < end and is_total(place)), None)
        if place is not None:
            raise AttnlakeError(f"Line {table.rows[place]} looks like a total inside the table. Remove it.")
    return table.between(start, end), [*table.rows[:start].tolist(), *table.rows[end:].tolist()]


def _adds_up(table: SeriesTable, place: int, start: int, end: int) -> bool:
    """Whether one of its numbers is the sum or the mean of those above it or, for the first, below it."""
    for index in table.numeric[:20]:
        for mark in ".,":
            values = parse(table.column(index), mark).to_numpy()
            others = values[start:place] if place > start else values[place + 1 : end]
            others = others[np.isfinite(others)]
            summaries = (others.sum(), others.mean()) if len(others) > 1 else ()
            if any(math.isclose(values[place], summary, rel_tol=1e-3) for summary in summaries):
                return True
    return False
