"""The parts that the explorer's pages are made of."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

from attnlake.queries.formats import as_text, is_number
from attnlake.reports.charts.style import Chart
from attnlake.reports.explorer.address import Address, prompt_address
from attnlake.store.keys import Key

_LONGEST_CELL = 240


class Cell(NamedTuple):
    text: str
    style: str
    """The cell's class in the style sheet."""

    @classmethod
    def of(cls, value: object) -> "Cell":
        if value is None:
            return cls("–", "absent")
        if isinstance(value, bool):
            return cls(str(value).lower(), "")
        if is_number(value):
            return cls(as_text(value), "number")
        text = str(value)
        shown = text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}…"
        return cls(shown, "long" if len(text) > 30 else "")


@dataclass(frozen=True)
class Table:
    """Some rows, and the query that gave them."""

    query: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    link_settings: dict[str, object] = field(default_factory=dict)
    """The settings, such as a layer and a head, with which a row's link opens its key."""

    @classmethod
    def of(cls, query: str, frame: pl.DataFrame, **link_settings: object) -> "Table":
        return cls(query, frame.columns, frame.rows(), link_settings)

    @property
    def cells(self) -> list[list[Cell]]:
        return [[Cell.of(value) for value in row] for row in self.rows]

    @property
    def links(self) -> list[str]:
        """The address of each row's key, at the row's layer and head if it has them. Without keys, none."""
        if not set(Key._fields) <= set(self.columns):
            return []
        links = []
        for row in (dict(zip(self.columns, values, strict=True)) for values in self.rows):
            place = {name: row[name] for name in ("layer", "head") if name in row} | self.link_settings
            links.append(str(prompt_address((row[name] for name in Key._fields), **place)))
        return links


@dataclass(frozen=True)
class Figure:
    """A chart, the query that gave its rows, and where a click on each of its marks leads."""

    chart: Chart
    query: str
    links: dict[str, str]
    """A mark's address, under its values of the fields `linked_by` with spaces between them."""
    linked_by: tuple[str, ...] = ("row",)
    caption: str = ""


@dataclass(frozen=True)
class Page:
    """What one page shows. Its template has the page's name."""

    title: str
    values: dict[str, Any]
    figure: Figure | None = None
    error: str | None = None
    """What went wrong with a part of the page. The rest is still shown, so that it can be put right."""


def by_row(links: Sequence[str | Address]) -> dict[str, str]:
    """Return the links of a figure whose marks are known by their field `row`."""
    return {str(row): str(link) for row, link in enumerate(links)}
