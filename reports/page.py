"""The report: prompts, findings, then every figure for which the lake has data."""

import shlex
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import duckdb
import polars as pl

from attnlake.compute.layouts import is_available, lay_out
from attnlake.queries import connect
from attnlake.queries.results import to_frame
from attnlake.queries.stored import quote
from attnlake.reports import export
from attnlake.reports.figure import RUN_A_STUDY, Figure, Graphs, Query, Section
from attnlake.reports.figures import FIGURES
from attnlake.reports.figures.paper import PANEL_ORDER
from attnlake.reports.figures.pieces import PROMPTS
from attnlake.reports.graphs import Panel
from attnlake.reports.places import Place, Places
from attnlake.reports.style import Chart, Palette
from attnlake.store.catalog.selection import Selection
from attnlake.store.errors import AttnlakeError, suggest
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner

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
    "prompts": f"""
        with fields as (
            select family, string_agg(distinct field, ', ' order by field) as fields
            from records group by family
        )
        select
            model, family, count(*) as prompts, min(n) as shortest, median(n) as median, max(n) as longest,
            avg(mean_logprob) as mean_logprob, any_value(fields) as fields,
            arg_min(origin, realization) as origin, arg_min(text, realization) as first
        from keys
        join families using (family)
        join sources using (family, realization)
        left join texts using (family, realization)
        left join scores using (model, family, realization, n)
        left join fields using (family)
        where {PROMPTS}
        group by model, family""",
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
class _Drawn:
    """What a lake gives for a figure."""

    chart: Chart | None
    sql: str
    command: str
    """What would add its data, if there is no chart."""
    is_dense: bool = False
    """It has so many marks that a canvas suits it better than SVG."""


class _Contents:
    def __init__(self, lake: Lake, selection: Selection, connection: duckdb.DuckDBPyConnection) -> None:
        self._lake, self._connection, catalog = lake, connection, lake.catalog()
        self.keys = [entry.key for entry in selection.entries(catalog)]
        self.palette = Palette.of(catalog)
        self.models = list(dict.fromkeys(key.model for key in self.keys))
        self.families = self.palette.order(key.family for key in self.keys)
        are_prompts = [catalog.families[name].kind.is_whole for name in self.families]
        self.has_prompts, self.has_only_prompts = any(are_prompts), any(are_prompts) and all(are_prompts)
        self._uncomputed = bool(connection.sql(_TABLES["uncomputed"] + " limit 1").fetchall())
        self._filters = {"model": self.models} if selection.models else {}
        self._filters |= {"family": self.families} if selection.models or selection.families else {}

    def query(self, sql: str) -> tuple[str, pl.DataFrame]:
        """The query with the report's filters, and its result in the order in which it is shown."""
        columns = self._connection.sql(sql).columns if self._filters else []
        tests = [
            # A null family is the mean over all of them.
            f"({c} in ({', '.join(map(quote, names)) or 'null'}) or {c} is null)"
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
        if "rank" in frame.columns:  # The query has an order of its own.
            ranks.insert(1, pl.col("rank"))
        return sql, frame.sort(*ranks, *rest, maintain_order=True) if ranks else frame

    def draw(self, figures: Sequence[Figure], runner: Runner) -> dict[str, _Drawn]:
        """Under their names. Their token graphs are laid out together."""
        arrangements = Places(self._lake, self.keys, self.palette)
        places = {
            figure.name: [p for p in figure.content.places(arrangements) if is_available(self._lake, p.graph)]
            for figure in figures
            if isinstance(figure.content, Graphs)
        }
        drawings = lay_out(self._lake, (place.graph for each in places.values() for place in each), runner)
        drawn = {}
        for figure in figures:
            content, command = figure.content, self._command(figure.content.command)
            if isinstance(content, Query):
                sql, frame = self.query(content.sql)
                chart = content.draw(frame, self.palette, figure.title) if frame.height else None
            else:
                panels = [Panel(p.title, drawings[p.graph], p.choice) for p in places[figure.name]]
                sql = _graphs_query(content.view, places[figure.name])
                chart = content.draw(panels, figure.title) if panels else None
            drawn[figure.name] = _Drawn(chart, sql, command, is_dense=isinstance(content, Graphs))
        return drawn

    def _command(self, command: str) -> str:
        if self._uncomputed and (command == RUN_A_STUDY or (self.has_prompts and "--prompts" in command)):
            return "attnlake compute"
        needs_model = self.models and "compute" not in command and "--model" not in command
        return f"{command} --model {shlex.quote(self.models[0])}" if needs_model else command


def _graphs_query(view: str, places: list[Place]) -> str:
    graphs = dict.fromkeys((place.graph.key, place.graph.layer) for place in places)
    rows = ",\n".join(
        f"    ({quote(key.model)}, {quote(key.family)}, {key.realization}, {key.n}, {layer})"
        for key, layer in graphs
    )
    return f"from {view}\nwhere (model, family, realization, n, layer) in (\n{rows}\n)"


def render_report(lake: Lake, selection: Selection, runner: Runner) -> str:
    with connect(lake) as connection:
        contents = _Contents(lake, selection, connection)
        drawn = contents.draw(FIGURES, runner)
        tables = {name: contents.query(sql)[1].to_dicts() for name, sql in _TABLES.items()}
    return export.render(
        "report.html",
        title=f"attnlake: {', '.join(contents.models) or 'an empty lake'}",
        contents=contents,
        sections=_sections(contents, drawn),
        Section=Section,
        drawn=drawn,
        **tables,
    )


def _sections(contents: _Contents, drawn: dict[str, _Drawn]) -> dict[Section, list[Figure]]:
    """Prompts open the page. If they are all that there is, it leaves out what needs other inputs."""
    order = sorted(Section, key=lambda section: section is Section.PROMPTS and not contents.has_prompts)
    sections = {section: [figure for figure in FIGURES if figure.section is section] for section in order}
    if not contents.has_only_prompts:
        return sections
    shown = {
        section: [figure for figure in figures if drawn[figure.name].chart or section is Section.PROMPTS]
        for section, figures in sections.items()
    }
    return {section: figures for section, figures in shown.items() if figures}


def one_chart(lake: Lake, name: str, selection: Selection, runner: Runner) -> Chart:
    figures = {figure.name: figure for figure in FIGURES}
    if name not in figures:
        raise AttnlakeError(f"There is no chart {name!r}. {suggest(name, figures)}")
    with connect(lake) as connection:
        drawn = _Contents(lake, selection, connection).draw([figures[name]], runner)[name]
    if drawn.chart is None:
        raise AttnlakeError(f"The lake has no data for the chart {name!r}. Add it with: {drawn.command}")
    return drawn.chart
