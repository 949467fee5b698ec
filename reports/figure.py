"""What a figure of the report is. `figures/` lists them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

import polars as pl

from attnlake.reports import graphs, sources
from attnlake.reports.places import Place, Places
from attnlake.reports.style import Chart, Palette

RUN_A_STUDY = "attnlake run"


class Section(StrEnum):
    """In the page's order."""

    PROMPTS = "Prompts"
    DIAGNOSTICS = "Diagnostics"
    FINDINGS = "Findings"
    DEPTH = "Depth"
    ROBUSTNESS = "Robustness"
    BASELINES = "Baselines"
    NULL_GRAPHS = "Null graphs"
    HEADS = "Heads"
    EDITS = "Edits"
    EXTRAPOLATION = "Extrapolation"
    SERIES = "Your series"
    INPUTS = "Inputs"
    TOKEN_GRAPHS = "Token graphs"
    MODEL_COMPARISON = "Model comparison"
    TEXT = "Text against numbers"


@dataclass(frozen=True)
class Query:
    """A chart of a query's result."""

    sql: str
    draw: Callable[[pl.DataFrame, Palette, str], Chart]
    command: str = RUN_A_STUDY
    """What would add its data."""
    last_step: str = ""
    """From the rows `charted` and the menus' values `chosen` to what is drawn, if a join does not do it."""
    unquoted_sql: str = ""
    """This takes the place of `sql` in a report that must not show the user's text, if `sql` would."""


@dataclass(frozen=True)
class Graphs:
    """A chart of token graphs."""

    places: Callable[[Places], list[Place]]
    draw: Callable[[Sequence[graphs.Panel], str, str], Chart] = graphs.gallery
    """Of the panels, the title and the settings that the panels share."""
    sql: Mapping[str, str] = field(default_factory=lambda: sources.NODES_AND_EDGES)
    """Where a reader finds its numbers."""
    command: str = "attnlake ingest --restore --lengths 100:400:100"


@dataclass(frozen=True)
class Figure:
    name: str
    section: Section
    title: str
    caption: str
    content: Query | Graphs
    claims: tuple[str, ...] = ()
    """The findings that it shows."""
