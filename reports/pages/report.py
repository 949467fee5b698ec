"""The report's page: the findings, what was run, and every figure for which the lake has data."""

import os
import shlex
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from attnlake.queries.snapshot import Snapshot
from attnlake.reports.charts.local_paths import without_paths
from attnlake.reports.charts.saving import save_page
from attnlake.reports.charts.templates import render
from attnlake.reports.figures.drawing import FigureDrawer, Scope
from attnlake.reports.figures.figure import Figure, QueryFigure, Section
from attnlake.reports.figures.index import FIGURES
from attnlake.reports.figures.sql import PROMPTS
from attnlake.reports.pages.glossary import explain_edits
from attnlake.reports.pages.overview import OUTCOMES, claims_in_order, what_was_run
from attnlake.store.catalog.sharing import short_names, shown_checkpoint
from attnlake.store.errors import PendingError
from attnlake.store.files import paths
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner

_ANSWERS_SHOWN = 100
_WHAT_WAS_RUN = "What was run"
_TABLES = {
    "findings": """
        select *,
            case when verdict <> 'not enough data' then verdict when statistic is null then 'not run'
                when low is null then 'too few realizations' else 'inconclusive' end as outcome
        from findings""",
    "edits": "select distinct edit, control, model, family from effects order by length(edit), edit",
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
    "accuracy": "from accuracy",
    "answers": f"""
        select model, family, realization, texts.text as prompt, answers.text, right_answer, correct, ended
        from answers
        left join texts using (family, realization)
        qualify row_number() over (partition by model, family order by realization) <= {_ANSWERS_SHOWN}""",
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
    """Return the report's HTML. Token graphs that have to be laid out are stored in a writable lake."""
    catalog = lake.catalog()
    with Snapshot(lake, catalog, partial=scope.is_partial, keys=scope.selection.keys) as snapshot:
        snapshot.complete()
        drawer = FigureDrawer(lake, scope, snapshot, stores_layouts=True)
        drawn = drawer.draw(FIGURES, runner)
        tables = {name: _rows(drawer, sql) for name, sql in _TABLES.items()}
        waiting_keys = snapshot.waiting.for_any_table().height
    for row in tables["models"] or ():
        row["checkpoint"] = shown_checkpoint(row["checkpoint"])
    are_prompts = [catalog.families[name].kind.is_whole for name in drawer.families]
    only_prompts = any(are_prompts) and all(are_prompts)
    # A page is for sharing, so its commands name the lake's folder and not the path to it.
    lake_name = lake.storage.folder.name if lake.storage.folder else lake.location
    edits = tables.pop("edits") or []
    page = render(
        "pages/assets/report.html",
        title=f"attnlake: {', '.join(drawer.models) or 'an empty lake'}",
        drawer=drawer,
        runs=what_was_run(drawer.keys, catalog, drawer.palette),
        only_prompts=only_prompts,
        sections=_sections(drawn, tables, bool(drawer.keys), only_prompts),
        missing=_missing(drawn, only_prompts),
        claims=claims_in_order(tables["findings"] or []),
        outcomes=OUTCOMES,
        edit_meanings=explain_edits([row["edit"] for row in edits], [row["control"] for row in edits]),
        Section=Section,
        WHAT_WAS_RUN=_WHAT_WAS_RUN,
        drawn=drawn,
        waiting_keys=waiting_keys,
        figure_of={claim: f for f in FIGURES if isinstance(f, QueryFigure) for claim in f.claims},
        on_lake=lambda command: f"{command} --lake {shlex.quote(lake_name)}",
        flags=lambda flag, names: "".join(f" {flag} {shlex.quote(name)}" for name in names or ()),
        has_short_names=bool(short_names(catalog.models)),
        **tables,
    )
    return without_paths(page, catalog)


def save_report(lake: Lake, page: str, output: str | os.PathLike[str] | None) -> str:
    """Save the report and return its place: by default the lake if writable, or else the current folder."""
    if output is None and lake.storage.filesystem:
        with suppress(PermissionError):  # A bucket says that it is read-only only when written to.
            lake.storage.write(paths.REPORT, page.encode())
            return lake.storage.url(paths.REPORT)
        output = paths.REPORT
    if output is None:
        output = lake.storage.url(paths.REPORT) if lake.storage.writable else paths.REPORT
    save_page(page, output)
    return str(Path(output).expanduser().resolve())


def _rows(drawer: FigureDrawer, sql: str) -> list[dict[str, Any]] | None:
    """Return the query's rows, or None if it reads a table with pending rows."""
    try:
        return drawer.query(sql)[1].to_dicts()
    except PendingError:
        return None


def _missing(drawn: Collection[str], only_prompts: bool) -> dict[Section, list[Figure]]:
    """Return the figures that have no data, by section. A report of prompts alone asks for no other input."""
    wanted = [Section.PROMPTS] if only_prompts else list(Section)
    missing = {name: [f for f in FIGURES if f.section is name and f.name not in drawn] for name in wanted}
    return {name: figures for name, figures in missing.items() if figures}


def _sections(
    drawn: Collection[str],
    tables: Mapping[str, list[dict[str, Any]] | None],
    has_keys: bool,
    only_prompts: bool,
) -> dict[str, list[Figure]]:
    """Return the sections that have something to show, each with its figures.

    The findings come first if any claim was judged. A report of prompts alone leaves them out.
    """
    has_text = {
        _WHAT_WAS_RUN: has_keys,
        Section.PROMPTS: tables["prompts"] or tables["accuracy"],
        Section.FINDINGS: has_keys and not only_prompts,
        Section.INPUTS: tables["families"] and not only_prompts,
    }
    order: list[str] = [_WHAT_WAS_RUN, *Section]
    if any(row["outcome"] != "not run" for row in tables["findings"] or ()):
        order.sort(key=lambda section: section != Section.FINDINGS)
    sections = {name: [f for f in FIGURES if f.section == name and f.name in drawn] for name in order}
    return {name: figures for name, figures in sections.items() if figures or has_text.get(name)}
