"""What a lake gives for each figure: its chart, and the commands that go with it."""

import shlex
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from attnlake.compute.layouts import Drawing, TokenGraph, is_available, lay_out
from attnlake.queries.snapshot import Snapshot
from attnlake.queries.stored import quote
from attnlake.reports import sources
from attnlake.reports.figure import Figure, Graphs, Query
from attnlake.reports.figures.paper import PANEL_ORDER
from attnlake.reports.figures.pieces import DIAGNOSTICS
from attnlake.reports.graphs import Panel
from attnlake.reports.places import Place, Places, shared_settings
from attnlake.reports.style import Chart, Palette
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
    """Tables are used though they have pending rows."""
    quotes_prompts: bool = True
    """The user's own text, and the values of its fields, may be shown."""


@dataclass(frozen=True)
class Drawn:
    chart: Chart
    queries: Mapping[str, str]
    """The SQL of each kind of mark."""
    is_dense: bool = False
    """It has so many marks that a canvas suits it better than SVG."""


class Contents:
    def __init__(self, lake: Lake, scope: Scope, snapshot: Snapshot) -> None:
        self.lake, self.scope, self._snapshot = lake, scope, snapshot
        catalog, selection = snapshot.catalog, scope.selection
        self.keys = [entry.key for entry in selection.entries(catalog)]
        self.palette = Palette.of(catalog)
        self.models = list(dict.fromkeys(key.model for key in self.keys))
        self.families = self.palette.order(key.family for key in self.keys)
        are_prompts = [catalog.families[name].kind.is_whole for name in self.families]
        self._text_families = {name for name in self.families if catalog.families[name].kind.is_text}
        self.has_text = bool(self._text_families)
        self.has_prompts, self.has_only_prompts = any(are_prompts), any(are_prompts) and all(are_prompts)
        self.waiting: dict[str, PendingError] = {}
        """The figures that were left out because rows are pending, under their names."""
        self._filters = {"model": self.models} if selection.models else {}
        self._filters |= {"family": self.families} if selection.models or selection.families else {}

    def query(self, sql: str) -> tuple[str, pl.DataFrame]:
        """The query with the report's filters, and its result in the order in which it is shown."""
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
        orders = {
            "model": self.models,
            "diagnostic": PANEL_ORDER,
            "panel": (*PANEL_ORDER, *self.models),
            "family": self.families,
        }
        ranks = [
            pl.col(column).replace_strict(
                list(order), range(len(order)), default=len(order), return_dtype=pl.Int32
            )
            for column, order in orders.items()
            if column in frame.columns and "claim" not in frame.columns and order
        ]
        rest = [column for column in ("n", "layer", "channel", "t", "k", "q") if column in frame.columns]
        if "rank" in frame.columns:  # The query has an order of its own.
            ranks.insert(1, pl.col("rank"))
        return sql, frame.sort(*ranks, *rest, maintain_order=True) if ranks else frame

    def draw(
        self, figures: Sequence[Figure], runner: Runner, diagnostic: str | None = None
    ) -> dict[str, Drawn]:
        """Those that have data, under their names. Their token graphs are laid out together."""
        hidden = set() if self.scope.quotes_prompts else self._text_families
        arrangements = Places(self.lake, [key for key in self.keys if key.family not in hidden], self.palette)
        places = {
            figure.name: [p for p in figure.content.places(arrangements) if is_available(self.lake, p.graph)]
            for figure in figures
            if isinstance(figure.content, Graphs)
        }
        if diagnostic and places:
            raise AttnlakeError("A token graph shows no diagnostic. Leave --diagnostic out.")
        drawings = lay_out(self.lake, (place.graph for each in places.values() for place in each), runner)
        drawn = {
            figure.name: self._of_query(figure, figure.content, diagnostic)
            if isinstance(figure.content, Query)
            else _of_graphs(figure.content, figure.title, places[figure.name], drawings)
            for figure in figures
        }
        return {name: each for name, each in drawn.items() if each}

    def command_to_add(self, figure: Figure) -> str:
        command = figure.content.command
        if figure.name in self.waiting:
            command = "attnlake compute"
        if self.models and "compute" not in command and "--model" not in command:
            command += f" --model {shlex.quote(self.models[0])}"
        return command

    def on_lake(self, command: str) -> str:
        """A page is for sharing, so it names the lake's folder and not the path to it."""
        folder = self.lake.storage.folder
        return f"{command} --lake {shlex.quote(folder.name if folder else self.lake.location)}"

    def _of_query(self, figure: Figure, query: Query, diagnostic: str | None) -> Drawn | None:
        try:
            sql, frame = self.query(
                query.sql if self.scope.quotes_prompts else query.unquoted_sql or query.sql
            )
        except PendingError as error:
            self.waiting[figure.name] = error
            return None
        if frame.is_empty():
            return None
        chart = query.draw(_only(diagnostic, frame) if diagnostic else frame, self.palette, figure.title)
        return Drawn(
            chart, {"The numbers": sources.as_chosen(sql, chart.usermeta["choosers"], query.last_step)}
        )


def _of_graphs(
    graphs: Graphs, title: str, places: Sequence[Place], drawings: Mapping[TokenGraph, Drawing]
) -> Drawn | None:
    if not places:
        return None
    panels = [Panel(place.title, drawings[place.graph], place.choice) for place in places]
    chart = graphs.draw(panels, title, shared_settings(place.graph for place in places))
    queries = {
        marks: sources.as_chosen(sources.of_panels(places, sql), chart.usermeta["choosers"])
        for marks, sql in graphs.sql.items()
    }
    return Drawn(chart, queries, is_dense=True)


def _only(diagnostic: str, frame: pl.DataFrame) -> pl.DataFrame:
    """The rows of one diagnostic, which may be named as a column or as a title."""
    column = DIAGNOSTICS.get(diagnostic, diagnostic)
    titles = [title for title, each in DIAGNOSTICS.items() if each == column]
    if not titles:
        raise AttnlakeError(
            f"There is no diagnostic {diagnostic!r}. {suggest(diagnostic, DIAGNOSTICS.values())}"
        )
    named = pl.selectors.by_name("panel", "axis", "diagnostic", require_all=False) & pl.selectors.string()
    rows = frame.filter(pl.any_horizontal(False, named.is_in([*titles, column, column.upper()])))
    if rows.is_empty():
        raise AttnlakeError(f"This chart has no panel for {diagnostic}. Leave --diagnostic out.")
    return rows
