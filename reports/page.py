"""The report: findings, then every figure for which the lake has data."""

import shlex
import textwrap
from dataclasses import dataclass

import duckdb
import polars as pl

from attnlake.queries import connect
from attnlake.queries.results import to_frame
from attnlake.queries.stored import quote
from attnlake.reports import export
from attnlake.reports.drawings import draw_all
from attnlake.reports.exhibits import Exhibit, exhibits
from attnlake.reports.figures import FIGURES, PANEL_ORDER, Figure
from attnlake.reports.style import Chart, Palette
from attnlake.store.errors import AttnlakeError, suggest
from attnlake.store.lake import Lake
from attnlake.store.selection import Selection
from attnlake.store.tasks import Runner

_GRAPHS = "Token graphs"
_SECTIONS = (
    *("Diagnostics", "Depth", "Robustness", "Baselines", "Extrapolation", "Inputs"),
    *(_GRAPHS, "Model comparison", "Text against numbers"),
)
_TABLES = {
    "findings": "from findings",
    "warnings": "select model, warning from lead_warnings",
    "uncomputed": "select model, family from keys natural anti join diagnostics",
    "models": """
        select
            model, checkpoint, revision, dtype, bos, to_json(lead)::varchar as lead,
            lead_tokens as "lead tokens", pool, precision, count(*) as captures,
            string_agg(distinct device, ', ') as devices,
            string_agg(distinct attention_path, ', ') as "attention path",
            min(captured_at)::varchar as "first capture (UTC)",
            max(captured_at)::varchar as "last capture (UTC)",
            sum(underflowed_rows) as "underflowed rows", string_agg(distinct versions, '; ') as libraries
        from captures
        join (select model, lead, lead_tokens from models) using (model)
        group by all""",
    "families": """
        select
            family, kind, entropy_bits_mean, entropy_bits_std,
            count(*) as realizations, arg_min(origin, realization) as origin
        from sources
        join families using (family)
        left join table_1 using (family)
        group by all""",
}


@dataclass(frozen=True)
class Item:
    """A figure as the page shows it: a chart, or the command that would add it."""

    name: str
    section: str
    title: str
    caption: str
    sql: str
    chart: Chart | None
    command: str
    dense: bool = False
    """It has so many marks that a canvas suits it better than SVG."""


class _Contents:
    def __init__(self, lake: Lake, selection: Selection, connection: duckdb.DuckDBPyConnection) -> None:
        self._lake, self._connection, catalog = lake, connection, lake.catalog()
        self.keys = [entry.key for entry in selection.entries(catalog)]
        self.palette = Palette.of(catalog)
        self.models = list(dict.fromkeys(key.model for key in self.keys))
        self.families = self.palette.order(key.family for key in self.keys)
        self._uncomputed = bool(connection.sql(_TABLES["uncomputed"] + " limit 1").fetchall())
        self._filters = {"model": self.models} if selection.models else {}
        self._filters |= {"family": self.families} if selection.models or selection.families else {}

    def query(self, sql: str) -> tuple[str, pl.DataFrame]:
        """The query with the report's filters, and its result in the order in which it is shown."""
        columns = self._connection.sql(sql).columns if self._filters else []
        tests = [
            f"{c} in ({', '.join(map(quote, names)) or 'null'})"
            for c, names in self._filters.items()
            if c in columns
        ]
        if tests:
            sql = f"from (\n{textwrap.indent(sql, '    ')}\n)\nwhere {' and '.join(tests)}"
        frame = to_frame(self._connection.sql(sql))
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
        return sql, frame.sort(*ranks, *rest, maintain_order=True) if ranks else frame

    def figure(self, figure: Figure) -> Item:
        sql, frame = self.query(figure.sql)
        chart = figure.draw(frame, self.palette, figure.title) if frame.height else None
        return Item(
            figure.name,
            figure.section,
            figure.title,
            figure.caption,
            sql,
            chart,
            self._command(figure.command),
        )

    def _command(self, command: str) -> str:
        if command == "attnlake run" and self._uncomputed:
            return "attnlake compute"
        needs_model = self.models and "compute" not in command and "--model" not in command
        return f"{command} --model {shlex.quote(self.models[0])}" if needs_model else command

    def exhibits(self) -> list[Exhibit]:
        return exhibits(self._lake, self.keys, self.palette)

    def pictures(self, chosen: list[Exhibit], runner: Runner) -> list[Item]:
        drawings = draw_all(self._lake, (request for each in chosen for _, request, _ in each.places), runner)
        command = self._command("attnlake ingest --restore --lengths 100:400:100")
        return [
            Item(
                e.name,
                _GRAPHS,
                e.title,
                e.caption,
                e.sql,
                e.chart(drawings) if e.places else None,
                command,
                dense=True,
            )
            for e in chosen
        ]


def render_report(lake: Lake, selection: Selection, runner: Runner) -> str:
    with connect(lake) as connection:
        contents = _Contents(lake, selection, connection)
        items = [*map(contents.figure, FIGURES), *contents.pictures(contents.exhibits(), runner)]
        tables = {name: contents.query(sql)[1].to_dicts() for name, sql in _TABLES.items()}
    return export.render(
        "report.html",
        title=f"attnlake: {', '.join(contents.models) or 'an empty lake'}",
        contents=contents,
        sections={section: [item for item in items if item.section == section] for section in _SECTIONS},
        **tables,
    )


def one_chart(lake: Lake, name: str, selection: Selection, runner: Runner) -> Chart:
    with connect(lake) as connection:
        contents = _Contents(lake, selection, connection)
        items = [contents.figure(figure) for figure in FIGURES if figure.name == name]
        pictures = [] if items else contents.exhibits()
        items += contents.pictures([each for each in pictures if each.name == name], runner)
    if not items:
        names = [*(figure.name for figure in FIGURES), *(each.name for each in pictures)]
        raise AttnlakeError(f"There is no chart {name!r}. {suggest(name, names)}")
    if items[0].chart is None:
        raise AttnlakeError(f"The lake has no data for the chart {name!r}. Add it with: {items[0].command}")
    return items[0].chart
