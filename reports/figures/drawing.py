"""Drawing figures from a lake: each one's chart, and the SQL that gives the chart's numbers."""

import shlex
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from attnlake.compute.layouts import is_available, lay_out
from attnlake.queries.snapshot import Snapshot
from attnlake.queries.stored import quote
from attnlake.reports.charts.palette import Palette
from attnlake.reports.charts.style import Chart
from attnlake.reports.figures.figure import Figure, GraphFigure, QueryFigure
from attnlake.reports.figures.index import FIGURES, PANEL_ORDER
from attnlake.reports.figures.sql import DIAGNOSTICS
from attnlake.reports.token_graphs.arrangements import Arrangements
from attnlake.reports.token_graphs.sql import query_of_marks
from attnlake.store.catalog.selection import Selection
from attnlake.store.errors import AttnlakeError, PendingError
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner
from attnlake.store.wording import suggest


@dataclass(frozen=True)
class Scope:
    """What a report or a chart may show."""

    selection: Selection
    is_partial: bool = False
    """True if tables may be used while they have pending rows."""
    quotes_prompts: bool = True
    """True if the user's own text, and the values of its fields, may be shown."""
    where: str | None = None
    """The condition that chose the selection's `keys`, as it was typed."""


@dataclass(frozen=True)
class DrawnFigure:
    """A figure's chart, and the query of its numbers, or of each kind of mark in a token graph."""

    chart: Chart
    queries: Mapping[str, str]


class FigureDrawer:
    """Runs queries and draws figures on the part of a lake that a scope allows."""

    def __init__(self, lake: Lake, scope: Scope, snapshot: Snapshot, *, stores_layouts: bool) -> None:
        self.lake, self.scope, self._snapshot = lake, scope, snapshot
        self._stores_layouts = stores_layouts
        catalog, selection = snapshot.catalog, scope.selection
        self.keys = [entry.key for entry in selection.entries(catalog)]
        self.palette = Palette(catalog)
        self.models = list(dict.fromkeys(key.model for key in self.keys))
        self.families = self.palette.order(key.family for key in self.keys)
        self.text_families = {name for name in self.families if catalog.families[name].kind.is_text}
        self.pending: dict[str, PendingError] = {}
        """The names of the figures that were left out because rows are pending, each with its error."""
        self._filters = {"model": self.models} if selection.models else {}
        self._filters |= {"family": self.families} if selection.models or selection.families else {}

    def query(self, sql: str) -> tuple[str, pl.DataFrame]:
        """Return the query with the scope's filters added, and its result in the order to show it."""
        self._snapshot.prepare(sql)
        columns = self._snapshot.connection.sql(sql).columns if self._filters else []
        tests = [
            # A null family is the mean over all of them.
            f"({c} in ({', '.join(map(quote, names)) or 'null'}) or {c} is null)"
            for c, names in self._filters.items()
            if c in columns
        ]
        if tests:
            sql = f"from (\n{textwrap.indent(sql, '    ')}\n)\nwhere {' and '.join(tests)}"
        frame = self._snapshot.sql(sql, warn=False)
        orders: dict[str, Sequence[str]] = {
            "model": self.models,
            "diagnostic": PANEL_ORDER,
            "panel": (*PANEL_ORDER, *self.models),
            "family": self.families,
        }
        ranks = [
            pl.col(name).replace_strict(order, range(len(order)), default=len(order), return_dtype=pl.Int32)
            for name, order in orders.items()
            if name in frame.columns and "claim" not in frame.columns and order
        ]
        rest = [column for column in ("n", "layer", "channel", "t", "k", "q") if column in frame.columns]
        if "rank" in frame.columns:  # The query has an order of its own.
            ranks.insert(1, pl.col("rank"))
        return sql, frame.sort(*ranks, *rest, maintain_order=True) if ranks else frame

    def draw(
        self, figures: Sequence[Figure], runner: Runner, diagnostic: str | None = None
    ) -> dict[str, DrawnFigure]:
        """Draw the figures for which there is data, and return them by name. `diagnostic` keeps one panel."""
        of_graphs = [figure for figure in figures if isinstance(figure, GraphFigure)]
        if diagnostic and of_graphs:
            raise AttnlakeError("A token graph shows no diagnostic. Leave --diagnostic out.")
        drawn = self._draw_graphs(of_graphs, runner) if of_graphs else {}
        for figure in figures:
            if isinstance(figure, QueryFigure) and (found := self._draw_query(figure, diagnostic)):
                drawn[figure.name] = found
        return drawn

    def command_to_add(self, figure: Figure) -> str:
        """Return the command that would give the lake the figure's data."""
        command = "attnlake compute" if figure.name in self.pending else figure.command
        if self.models and "compute" not in command and "--model" not in command:
            command += f" --model {shlex.quote(self.models[0])}"
        return command

    def _draw_query(self, figure: QueryFigure, diagnostic: str | None) -> DrawnFigure | None:
        sql = figure.sql if self.scope.quotes_prompts else figure.unquoted_sql or figure.sql
        try:
            sql, frame = self.query(sql)
        except PendingError as error:
            self.pending[figure.name] = error
            return None
        if frame.is_empty():
            return None
        title = figure.title
        if diagnostic:
            frame = _rows_of(diagnostic, frame)
            title = figure.title_of_one.format(_title_of(diagnostic)) or title
        chart = figure.draw(frame, self.palette, title)
        return DrawnFigure(chart, {"numbers": _narrowed_by_menus(sql, chart, figure.chosen_sql)})

    def _draw_graphs(self, figures: Sequence[GraphFigure], runner: Runner) -> dict[str, DrawnFigure]:
        """Lay out the graphs of all the figures together, since the figures share many."""
        keys = [key for key in self.keys if self.scope.quotes_prompts or key.family not in self.text_families]
        arrangements = Arrangements(self.lake, keys, self.palette)
        panels = {f: [p for p in f.panels(arrangements) if is_available(self.lake, p.graph)] for f in figures}
        graphs = [panel.graph for own in panels.values() for panel in own]
        laid_out = lay_out(self.lake, graphs, runner, store=self._stores_layouts)
        drawn = {}
        for figure, own in panels.items():
            if own:
                chart = figure.draw({panel: laid_out[panel.graph] for panel in own}, figure.title)
                queries = {m: _narrowed_by_menus(query_of_marks(m, own), chart) for m in figure.marks}
                drawn[figure.name] = DrawnFigure(chart, queries)
        return drawn


def draw_figure(lake: Lake, name: str, scope: Scope, diagnostic: str | None, runner: Runner) -> Chart:
    """Return the chart of one figure of the report, or refuse with the command that would add its data.

    Nothing is written to the lake: token graphs that have no stored layout are laid out in memory.
    """
    figures = {figure.name: figure for figure in FIGURES}
    if name not in figures:
        raise AttnlakeError(f"There is no chart {name!r}. {suggest(name, figures)}")
    with Snapshot(lake, lake.catalog(), partial=scope.is_partial, keys=scope.selection.keys) as snapshot:
        drawer = FigureDrawer(lake, scope, snapshot, stores_layouts=False)
        drawn = drawer.draw([figures[name]], runner, diagnostic)
    if name in drawer.pending:
        raise drawer.pending[name]
    if not drawn:
        command = f"{drawer.command_to_add(figures[name])} --lake {shlex.quote(lake.location)}"
        raise AttnlakeError(f"The lake has no data for the chart {name!r}. Add it with: {command}")
    return drawn[name].chart


def _narrowed_by_menus(sql: str, chart: Chart, chosen_sql: str = "") -> str:
    """Return SQL for the rows that the chart's menus choose, or `sql` itself if it has no menus.

    The page puts the menus' values in front of the result, as `with chosen as (select … as model),`.
    """
    if not (menus := chart.usermeta["menus"]):
        return sql
    chosen_sql = chosen_sql or f"from charted semi join chosen using ({', '.join(menus)})"
    return f"charted as (\n{sql}\n)\n{chosen_sql}\norder by all"


def _title_of(diagnostic: str) -> str:
    """Return the title of a diagnostic, which may be named by its column or by that title."""
    for title, column in DIAGNOSTICS.items():
        if diagnostic in (title, column):
            return title
    raise AttnlakeError(f"There is no diagnostic {diagnostic!r}. {suggest(diagnostic, DIAGNOSTICS.values())}")


def _rows_of(diagnostic: str, frame: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of one diagnostic."""
    title = _title_of(diagnostic)
    column = DIAGNOSTICS[title]
    named = pl.selectors.by_name("panel", "axis", "diagnostic", require_all=False) & pl.selectors.string()
    rows = frame.filter(pl.any_horizontal(False, named.is_in([title, column, column.upper()])))
    if rows.is_empty():
        raise AttnlakeError(f"This chart has no panel for {diagnostic}. Leave --diagnostic out.")
    return rows
