"""What a figure of the report is. `figures/` lists them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

import polars as pl

from attnlake.reports import graphs
from attnlake.reports.places import Place, Places
from attnlake.reports.style import Chart, Palette

RUN_A_STUDY = "attnlake run"


class Section(StrEnum):
    """In the page's order."""

    PROMPTS = "Prompts"
    FINDINGS = "Findings"
    DIAGNOSTICS = "Diagnostics"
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


@dataclass(frozen=True)
class Graphs:
    """A chart of token graphs."""

    places: Callable[[Places], list[Place]]
    draw: Callable[[Sequence[graphs.Panel], str], Chart] = graphs.gallery
    view: str = "graph_nodes"
    """Where a reader finds its numbers."""
    command: str = "attnlake ingest --restore --lengths 100:400:100"


@dataclass(frozen=True)
class Figure:
    name: str
    section: Section
    title: str
    caption: str
    content: Query | Graphs
