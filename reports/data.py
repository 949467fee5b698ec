"""A chart's data, as compact JSON."""

import json
import math
from collections.abc import Collection, Sequence
from typing import Any

import altair as alt
import polars as pl

_DIGITS = 5

FORMAT = f".{_DIGITS}~g"
"""Shows all the digits that are kept. Any fewer would round a number twice."""


def packed(frame: pl.DataFrame, by: Sequence[str], exact: Collection[str] = ()) -> alt.InlineData:
    """One record for each group, its other columns as lists: far smaller in a page than a record a row."""
    return records(frame.group_by(by, maintain_order=True).agg(pl.all()).to_dicts(), exact)


def records(rows: list[dict[str, Any]], exact: Collection[str] = ()) -> alt.InlineData:
    """As JSON text, which Altair passes on whole; lists it would copy and validate at every step.

    Numbers are rounded, except in the columns `exact`: users' own values, and those that a chart subtracts.
    """
    shortened = [
        {name: _short(value, 15 if name in exact else _DIGITS) for name, value in row.items()} for row in rows
    ]
    return alt.InlineData(
        json.dumps(shortened, separators=(",", ":")), format=alt.JsonDataFormat(type="json")
    )


def number_tips(*fields: str) -> list[alt.Tooltip]:
    return [alt.Tooltip(f"{field}:Q", format=FORMAT) for field in fields]


def _short(value: Any, digits: int) -> Any:
    if isinstance(value, list):
        return [_short(item, digits) for item in value]
    if isinstance(value, float):
        return float(f"{value:.{digits}g}") if math.isfinite(value) else None
    return value
