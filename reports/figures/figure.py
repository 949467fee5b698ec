"""What defines a figure of the report. The definitions are in `sections/`, and `index.py` lists them."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

import polars as pl

from attnlake.reports.charts.palette import Palette
from attnlake.reports.charts.style import Chart
from attnlake.reports.token_graphs.arrangements import Arrangements
from attnlake.reports.token_graphs.charts import gallery
from attnlake.reports.token_graphs.panels import Drawings, Panel


class Section(StrEnum):
    """The report's headings, in the order of the page."""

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
class QueryFigure:
    """A figure that draws the result of a query."""

    name: str
    section: Section
    title: str
    caption: str
    sql: str
    draw: Callable[[pl.DataFrame, Palette, str], Chart]
    command: str = "attnlake run"
    """The command that would add the figure's data to a lake."""
    claims: tuple[str, ...] = ()
    """The findings that link to the figure."""
    chosen_sql: str = ""
    """SQL that gives the drawn rows from `charted` and the menus' values `chosen`, if a join cannot."""
    unquoted_sql: str = ""
    """The query for a report that must not show the user's text, if `sql` would show some."""
    title_of_one: str = ""
    """The title when one diagnostic is kept, if `title` speaks of several. `{}` stands for its name."""


@dataclass(frozen=True)
class GraphFigure:
    """A figure that draws token graphs."""

    name: str
    title: str
    caption: str
    panels: Callable[[Arrangements], list[Panel]]
    draw: Callable[[Drawings, str], Chart] = gallery
    marks: tuple[str, ...] = ("nodes", "edges")
    """The kinds of mark that are drawn. The page gives a query for each, from `token_graphs/sql.py`."""
    section: Section = Section.TOKEN_GRAPHS
    command: str = "attnlake ingest --restore --lengths 100:400:100"


Figure = QueryFigure | GraphFigure
