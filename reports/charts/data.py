"""The data inside a chart, written as compact JSON."""

import json
import math
from collections.abc import Collection, Sequence
from typing import Any

import altair as alt
import polars as pl

_DIGITS = 5
NUMBER_FORMAT = f".{_DIGITS}~g"
"""A format that shows all the digits that the data keeps. Any fewer would round a number twice."""


def grouped_data(
    frame: pl.DataFrame, by: Sequence[str], values: Sequence[str], exact: Collection[str] = ()
) -> alt.InlineData:
    """Return one record for each group, with its `values` as lists: far smaller than a record a row."""
    return inline_data(frame.group_by(by, maintain_order=True).agg(*values).to_dicts(), exact)


def inline_data(rows: list[dict[str, Any]], exact: Collection[str] = ()) -> alt.InlineData:
    """Return rows as JSON text. Altair passes text on whole, but copies and validates a list at every step.

    Numbers are rounded, except in the columns `exact`: users' own values, and those that a chart subtracts.
    """
    rows = [{name: _round(row[name], 15 if name in exact else _DIGITS) for name in row} for row in rows]
    return alt.InlineData(json.dumps(rows, separators=(",", ":")), format=alt.JsonDataFormat(type="json"))


def number_tooltips(*fields: str) -> list[alt.Tooltip]:
    return [alt.Tooltip(f"{field}:Q", format=NUMBER_FORMAT) for field in fields]


def _round(value: Any, digits: int) -> Any:
    if isinstance(value, list):
        return [_round(item, digits) for item in value]
    if isinstance(value, float):
        return float(f"{value:.{digits}g}") if math.isfinite(value) else None
    return value
