"""The report: what was run, the findings, and every figure for which the lake has data."""

import shlex
from collections.abc import Sequence
from typing import Any

from attnlake.queries.snapshot import Snapshot
from attnlake.reports import export
from attnlake.reports.contents import Contents, Drawn, Scope
from attnlake.reports.figure import Figure, Section
from attnlake.reports.figures import FIGURES
from attnlake.reports.figures.pieces import PROMPTS
from attnlake.reports.overview import what_was_run
from attnlake.reports.rewriting import without_paths
from attnlake.reports.style import Chart
from attnlake.store.catalog.sharing import short_names, shown_checkpoint
from attnlake.store.errors import AttnlakeError, PendingError
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner
from attnlake.store.wording import suggest

_TABLES = {
    "findings": "from findings",
    "warnings": "select model, warning from lead_warnings",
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


def render_report(lake: Lake, scope: Scope, runner: Runner) -> str:
    selection = scope.selection
    with Snapshot(lake, lake.catalog(), partial=scope.is_partial) as snapshot:
        snapshot.complete()
        contents = Contents(lake, scope, snapshot)
        drawn = contents.draw(FIGURES, runner)
        tables = {name: _rows(contents, sql) for name, sql in _TABLES.items()}
        waiting_keys = snapshot.waiting.for_any_table().height
    for row in tables["models"] or ():
        row["checkpoint"] = shown_checkpoint(row["checkpoint"])
    page = export.render(
        "report.html",
        title=f"attnlake: {', '.join(contents.models) or 'an empty lake'}",
        contents=contents,
        runs=what_was_run(contents.keys, lake.catalog(), contents.palette),
        sections=_sections(contents, drawn),
        Section=Section,
        drawn=drawn,
        waiting_keys=waiting_keys,
        figure_of={claim: figure for figure in FIGURES for claim in figure.claims},
        filters={
            "model": _flags("--model", selection.models),
            "family": _flags("--family", selection.families),
        },
        has_short_names=bool(short_names(snapshot.catalog.models)),
        **tables,
    )
    return without_paths(page, snapshot.catalog)


def _rows(contents: Contents, sql: str) -> list[dict[str, Any]] | None:
    """Return the query's rows, or None if it reads a table with pending rows."""
    try:
        return contents.query(sql)[1].to_dicts()
    except PendingError:
        return None


def _flags(flag: str, names: Sequence[str] | None) -> str:
    return "".join(f" {flag} {shlex.quote(name)}" for name in names or ())


def _sections(contents: Contents, drawn: dict[str, Drawn]) -> dict[Section, list[Figure]]:
    """Prompts open the page. If they are all that there is, it leaves out what needs other inputs."""
    order = sorted(Section, key=lambda section: section is Section.PROMPTS and not contents.has_prompts)
    sections = {section: [figure for figure in FIGURES if figure.section is section] for section in order}
    if not contents.has_only_prompts:
        return sections
    shown = {
        section: [figure for figure in figures if figure.name in drawn or section is Section.PROMPTS]
        for section, figures in sections.items()
    }
    return {section: figures for section, figures in shown.items() if figures}


def one_chart(lake: Lake, name: str, scope: Scope, diagnostic: str | None, runner: Runner) -> Chart:
    figures = {figure.name: figure for figure in FIGURES}
    if name not in figures:
        raise AttnlakeError(f"There is no chart {name!r}. {suggest(name, figures)}")
    with Snapshot(lake, lake.catalog(), partial=scope.is_partial) as snapshot:
        snapshot.complete()
        contents = Contents(lake, scope, snapshot)
        drawn = contents.draw([figures[name]], runner, diagnostic)
    if name in contents.waiting:
        raise contents.waiting[name]
    if not drawn:
        command = f"{contents.command_to_add(figures[name])} --lake {shlex.quote(lake.location)}"
        raise AttnlakeError(f"The lake has no data for the chart {name!r}. Add it with: {command}")
    return drawn[name].chart
