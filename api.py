"""Everything the command line does, as Python calls.

Each takes the lake first, as a `Lake`, a folder or `s3://bucket/path`. `progress` is called with a
stage's name, the steps done and the steps in all. Notes go to the logger `attnlake`.

The folders are imported inside the calls that need them, so that a query does not wait for SciPy or Altair.
"""

import functools
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Unpack

import polars as pl

from attnlake.compute.runners import WHOLE_JOB, Progress, Shard, TaskRunner, local, remote
from attnlake.ingest.edits.options import EditOptions
from attnlake.ingest.numbers import MOST_REALIZATIONS, Numbers, parse_lengths, parse_numbers, parse_widths
from attnlake.ingest.options import ModelOptions, Options, listed
from attnlake.queries import connect, formats, reference, results
from attnlake.queries import schema as views
from attnlake.queries.connection import refresh
from attnlake.queries.output import refuse_inputs
from attnlake.queries.snapshot import Snapshot
from attnlake.reports.choices import Colouring, Sheet
from attnlake.store.catalog.selection import Selection
from attnlake.store.definitions.variants import variants_named
from attnlake.store.errors import AttnlakeError, DamageError
from attnlake.store.lake import Lake, Location
from attnlake.store.runner import Runner
from attnlake.store.upkeep import compact as compacting
from attnlake.store.upkeep import merge as merging
from attnlake.store.upkeep import prune as pruning
from attnlake.store.upkeep import status as counting
from attnlake.store.upkeep import verify as verifying
from attnlake.store.upkeep.leftovers import delete_superseded, reclaim

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

    from attnlake.compute.comparison.result import Comparison
    from attnlake.compute.job import Computed
    from attnlake.compute.spectral.pictures import Method
    from attnlake.ingest.check import Checked
    from attnlake.ingest.estimate import Estimate
    from attnlake.ingest.intervention.job import Intervened
    from attnlake.ingest.study import Study
    from attnlake.reports.inspection import Inspection
    from attnlake.reports.style import Chart

__all__ = [
    "chart",
    "check",
    "compact",
    "compare",
    "compute",
    "export",
    "graph",
    "ingest",
    "inspect",
    "intervene",
    "map_layers",
    "merge",
    "plot",
    "prune",
    "report",
    "run",
    "save_chart",
    "schema",
    "snapshot",
    "sql",
    "status",
    "verify",
]

Names = str | Sequence[str] | None
File = str | os.PathLike[str]

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class Run:
    ingested: "Estimate"
    computed: "Computed"
    summary: pl.DataFrame
    """The diagnostics of each model and family at its longest n; of prompts, over all, and n is null."""
    report: str
    """Where the report is."""
    intervened: "Intervened | None" = None
    """If the study has edits."""


def run(
    lake: Lake | Location,
    study: str | Path = "quick",
    *,
    graph: Names = None,
    svd: bool = False,
    lookback: Numbers | None = None,
    scheduler: str | Executor | None = None,
    workers: int | None = None,
    dry_run: bool = False,
    shard: str | None = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Run:
    """Ingest, compute, edit and report a study: `quick`, `paper`, `causal` or a TOML file.

    Ingest's options override it, and `graph`, `svd` and `lookback` add to it.
    With `dry_run` nothing is written, and of the result only `ingested` says anything.
    """
    from attnlake.compute import meanwhile
    from attnlake.compute.job import Computed
    from attnlake.compute.methods import methods
    from attnlake.ingest.study import read_study

    lake, read = _open(lake, must_exist=False), read_study(study, options)
    graphs = [variant.name for variant in variants_named([*read.graphs, *listed(graph or ())])]
    widths = sorted({*read.widths, *parse_widths(lookback)})
    if dry_run:
        ingested = _ingest(lake, read, dry_run, scheduler, shard, progress)
        if read.edits:
            log.info(
                "The edits are not counted. Once it is ingested, `intervene --dry-run` on the study does."
            )
        return Run(ingested, Computed(captures=0, graphs=0), summary=pl.DataFrame(), report="")
    # A cluster's workers are busy with the ingest, and other shards are still capturing.
    chosen = [] if scheduler or shard else methods(lake.catalog(), graphs, "cpu", svd or read.svd, [])
    with _refreshing(lake), meanwhile.computing(lake, chosen, workers) as early:
        ingested = _ingest(lake, read, dry_run, scheduler, shard, progress)
    computed = early.result() + compute(
        lake,
        graph=graphs,
        svd=svd or read.svd,
        lookback=widths or None,
        scheduler=scheduler,
        workers=workers,
        progress=progress,
    )
    intervened = _intervene(lake, read, False, scheduler, shard, progress) if read.edits else None
    summary = sql(lake, "from internal.run_summary", partial=True)  # Other jobs may be writing.
    return Run(ingested, computed, summary, report(lake, workers=workers, progress=progress), intervened)


def ingest(
    lake: Lake | Location,
    study: str | Path | None = None,
    *,
    dry_run: bool = False,
    scheduler: str | Executor | None = None,
    shard: str | None = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> "Estimate":
    """Run the model on whatever the lake lacks, and return what that took or, with `dry_run`, would take.

    The options are the flags of `attnlake ingest`, with underscores. `series` may also be an array or a
    data frame, `prompts` a list or a data frame, and `model` a loaded model, given with `tokenizer` and
    `label`. `scheduler` is a Dask address or any executor.
    """
    from attnlake.ingest.study import read_study

    read = read_study(study, options)
    return _ingest(_open(lake, must_exist=False), read, dry_run, scheduler, shard, progress)


def intervene(
    lake: Lake | Location,
    study: str | Path | None = None,
    *,
    dry_run: bool = False,
    scheduler: str | Executor | None = None,
    shard: str | None = None,
    progress: Progress | None = None,
    **options: Unpack[EditOptions],
) -> "Intervened":
    """Run the model again on keys of the lake, with an edit, and keep the rows that `effects` lacks.

    The options are the flags of `attnlake intervene`, with underscores. `model` may also be a loaded model,
    given with `tokenizer` and its `label`. With a study, it runs that study's `[[intervene]]` tables.
    """
    from attnlake.ingest.edits.request import read_request
    from attnlake.ingest.intervention import job
    from attnlake.ingest.study import read_edits

    if study is not None:
        return _intervene(_open(lake), read_edits(study, options), dry_run, scheduler, shard, progress)
    request, lake = read_request(options), _open(lake)
    with _running_a_model(lake, dry_run, scheduler, shard, progress) as runner:
        return lake.retry_if_changed(functools.partial(job.intervene, lake, request, runner, dry_run))


def check(**options: Unpack[ModelOptions]) -> "Checked":
    """Whether a model gives right numbers on this machine. It takes ingest's model options, and no lake."""
    from attnlake.ingest.check import check
    from attnlake.ingest.step import read_step

    return check(read_step(options), TaskRunner())


def compute(
    lake: Lake | Location,
    *,
    lengths: Numbers | None = None,
    graph: Names = None,
    svd: bool = False,
    lookback: Numbers | None = None,
    recompute: bool = False,
    device: str = "cpu",
    workers: int | None = None,
    scheduler: str | Executor | None = None,
    shard: str | None = None,
    progress: Progress | None = None,
) -> "Computed":
    """Compute every pending table from the stored tensors. `lengths` first adds keys at other n.

    `graph` names variants of the graph to compute too, and `svd` adds every layer's singular values.
    `lookback` adds, for each width, how far the nodes after each boundary attend to those before it.
    Once a lake has any of these three, later keys get them too.
    """
    from attnlake.compute import job
    from attnlake.compute.lengths import add_lengths
    from attnlake.compute.methods import check_widths, methods

    widths = parse_widths(lookback)
    lake, share = _open(lake), Shard.parse(shard)
    chosen = methods(lake.catalog(), listed(graph or ()), device, svd, widths)
    with _writing(lake, progress), _runner(scheduler, workers, progress, share) as runner:
        if lengths is not None:
            lake.retry_if_changed(functools.partial(add_lengths, lake, parse_lengths(lengths)))
        check_widths(lake.catalog(), widths)
        computed = job.compute(lake, chosen, runner, Selection(), recompute=recompute)
        with _prepared(lake, "lead_warnings", partial=True) as current:
            current.warn_of_leads()
        return computed


def map_layers(
    lake: Lake | Location,
    name: str,
    function: Callable[[Any, Any], Any],
    *,
    model: Names = None,
    family: Names = None,
    realization: Numbers | None = None,
    lengths: Numbers | None = None,
    layers: Numbers | None = None,
    heads: bool = False,
    replace: bool = False,
    version: str | None = None,
    workers: int | None = None,
    scheduler: str | Executor | None = None,
    progress: Progress | None = None,
) -> "Computed":
    """Apply `function(attention, hidden)` to each key and layer, into a view called `name`.

    It returns a number, which becomes the column `value`, or a dict of numbers. It is called from several
    threads unless `workers` is 1. Calling again does only what is missing; `replace` starts recompute,
    and leaves the old table unless it succeeds.
    With `heads` it is called for each head, with that head's attention, and the view has a column `head`.
    The name is bound to the function's code and settings, or else to the `version` that you give it.
    """
    from attnlake.compute import user

    if any(name == view.name for view in views.views()):
        raise AttnlakeError(f"{name!r} is a built-in view. Choose another name.")
    table, selection = user.table_called(name), _selection(model, family, realization, lengths)
    chosen = () if layers is None else parse_numbers(layers, "layers", least=1)
    with _writing(_open(lake), progress) as lake, _runner(scheduler, workers, progress) as runner:
        return user.map_layers(lake, table, function, selection, chosen, heads, version, replace, runner)


def snapshot(lake: Lake | Location, *, partial: bool = False) -> Snapshot:
    """The lake as it is now, kept open: its `sql(query)` checks each table's files only once."""
    lake = _open(lake)
    return Snapshot(lake, lake.catalog(), partial=partial)


def sql(lake: Lake | Location, query: str, *, partial: bool = False) -> pl.DataFrame:
    """Return a query's result. It is refused if it reads a table with pending rows, unless `partial`."""
    with _querying(lake, query, partial) as result:
        return results.to_frame(result)


def export(
    lake: Lake | Location,
    query: str,
    output: File | IO[bytes],
    *,
    format: str | None = None,
    raw: bool = False,
    partial: bool = False,
) -> None:
    """Write a query's result in one of `sql`'s formats; by default as the file's suffix says.

    They are `table`, `markdown`, `latex`, `csv`, `json` and `parquet`. In CSV, text that a spreadsheet would
    run gets a leading apostrophe, unless `raw`.
    """
    lake, form = _open(lake), formats.format_of(output, format)
    refuse_inputs(lake.catalog(), output)
    with _querying(lake, query, partial) as result:
        formats.save(result.to_arrow_reader(formats.BATCH_ROWS), output, form, raw)


def compare(
    lake: Lake | Location,
    by: str,
    *,
    between: Sequence[object] | str | None = None,
    control: Names = None,
    group: str | None = None,
    feature: Names = None,
    model: Names = None,
    family: Names = None,
    realization: Numbers | None = None,
    lengths: Numbers | None = None,
    seed: int = 0,
    output: File | IO[bytes] | Sequence[File] = (),
    format: str | None = None,
    top: int | None = None,
    raw: bool = False,
    partial: bool = False,
    workers: int | None = None,
    progress: Progress | None = None,
) -> "Comparison":
    """Which measurements tell keys apart `by` a label, and which still do after the controls.

    The options are the flags of `attnlake compare`. The result has the frame `rows`, and prints as a few
    plain sentences. Each `output` is a table, a page or a figure, as its suffix says.
    """
    from attnlake.compute.comparison import job
    from attnlake.compute.comparison.question import Question
    from attnlake.queries.measurements import Measurements
    from attnlake.reports.comparison import Outputs

    question = Question(
        by=by,
        between=listed(between or ()),
        controls=listed(control or ()),
        group=group,
        features=listed(feature or ()),
        seed=seed,
        names_families=family is not None,
        is_partial=partial,
    )
    outputs = Outputs(listed(output), format, top, raw)
    selection = _selection(model, family, realization, lengths)

    def answer(lake: Lake, runner: Runner) -> "Comparison":
        catalog = lake.catalog()
        refuse_inputs(catalog, *outputs.destinations)
        with Snapshot(lake, catalog, partial=True) as current:
            current.warn_of_leads()
            return job.compare(Measurements(current, selection.rows(catalog)), question, runner)

    with _refreshing(_open(lake)) as lake, local(workers, progress) as runner:
        result = lake.retry_if_changed(functools.partial(answer, lake, runner))
    outputs.write(result, lake.catalog())
    return result


def schema(lake: Lake | Location) -> str:
    """Every view and column with its meaning, in Markdown."""
    with _refreshing(_open(lake)) as lake, connect(lake) as connection:
        return reference.markdown(connection)


def report(
    lake: Lake | Location,
    output: File | None = None,
    *,
    model: Names = None,
    family: Names = None,
    partial: bool = False,
    prompts: bool = True,
    workers: int | None = None,
    progress: Progress | None = None,
) -> str:
    """Write the report as one HTML file, and return where it is.

    A chart of a table with pending rows is left out, unless `partial`. Without `prompts`, the page quotes
    none of your text.
    """
    from attnlake.reports.contents import Scope
    from attnlake.reports.export import check_page_name, write_report
    from attnlake.reports.page import render_report

    check_page_name(output, "A browser prints it as a PDF, and --chart NAME saves one chart as a picture.")
    with _writing(_open(lake), progress) as lake, local(workers, progress) as runner:
        refuse_inputs(lake.catalog(), output)
        page = lake.retry_if_changed(
            functools.partial(render_report, lake, Scope(_selection(model, family), partial, prompts), runner)
        )
        return write_report(lake, page, output)


def chart(
    lake: Lake | Location,
    name: str,
    *,
    model: Names = None,
    family: Names = None,
    layer: int | None = None,
    n: int | None = None,
    diagnostic: str | None = None,
    choose: Mapping[str, object] | None = None,
    partial: bool = False,
) -> "Chart":
    """One chart of the report, by its name, as an Altair object.

    `layer`, `n` and `choose` set its menus. `diagnostic` keeps the panels of that one alone.
    """
    from attnlake.reports.contents import Scope
    from attnlake.reports.menus import starting_at
    from attnlake.reports.page import one_chart

    scope = Scope(_selection(model, family), partial)
    with _writing(_open(lake)) as lake, local(None, None) as runner:
        drawn = lake.retry_if_changed(functools.partial(one_chart, lake, name, scope, diagnostic, runner))
    chosen = {menu: value for menu, value in (("layer", layer), ("n", n)) if value is not None}
    return _for_notebooks(starting_at(drawn, {**(choose or {}), **chosen}), lake)


def graph(
    lake: Lake | Location,
    output: File | None = None,
    *,
    model: str | None = None,
    family: str | None = None,
    realization: int = 0,
    n: int | None = None,
    layer: int | None = None,
    kappa: float = 2.5,
    iterations: int = 100,
    jitter: float = 0.0,
    method: "Method" = "energy",
    color: Colouring = "state",
    sheet: Sheet | None = None,
) -> "Chart":
    """One token graph, or a `sheet` of it as one setting varies; saved to `output` if that is given.

    The model and family may be left out if there is only one. n defaults to the longest up to 500, and
    the layer to the last.
    """
    from attnlake.compute.layouts import TokenGraph
    from attnlake.compute.spectral.pictures import Layout
    from attnlake.reports import single

    with _writing(_open(lake)) as lake, local(None, None) as runner:
        refuse_inputs(lake.catalog(), output)
        key = single.choose_key(lake, model, family, realization, n)
        layer = lake.capture(key).layers[-1] if layer is None else layer
        wanted = TokenGraph(key, layer, Layout(method, iterations, jitter), kappa)
        drawn = lake.retry_if_changed(
            functools.partial(single.draw, lake, wanted, color, sheet, output, runner)
        )
    return _for_notebooks(drawn, lake)


def inspect(
    lake: Lake | Location,
    output: File | None = None,
    *,
    model: str | None = None,
    family: str | None = None,
    realization: int = 0,
    n: int | None = None,
    layer: int | None = None,
    layers: Numbers | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> "Inspection":
    """A page for looking inside one key, chosen as for `graph`; saved to `output` if that is given.

    The result shows itself in a notebook. The page opens at `layer`, by default the last. A long prompt is
    shown in finer detail if `layers` names only a few.
    """
    from attnlake.reports import export, inspection, single

    export.check_page_name(output, "`attnlake graph` saves pictures.")
    lake, held = _open(lake), () if layers is None else parse_numbers(layers, "--layers", least=1)
    refuse_inputs(lake.catalog(), output)
    key = single.choose_key(lake, model, family, realization, n)
    with _refreshing(lake), local(workers, progress) as runner:
        page = lake.retry_if_changed(functools.partial(inspection.inspect, lake, key, held, layer, runner))
    if output is not None:
        export.write_page(page.html, output)
    return page


def plot(
    lake: Lake | Location,
    query: str,
    *,
    x: str,
    y: str,
    color: str | None = None,
    low: str | None = None,
    high: str | None = None,
    error: str | None = None,
    x_title: str | None = None,
    y_title: str | None = None,
    title: str | None = None,
    partial: bool = False,
) -> "Chart":
    """A chart of a query's result, with a band from the column `low` to `high`, or of `y` ± `error`."""
    from attnlake.reports.result import Plot

    lake, wanted = _open(lake), Plot(x, y, color, low, high, error, x_title, y_title, title)
    return _for_notebooks(wanted.draw(sql(lake, query, partial=partial), lake.catalog()), lake)


def save_chart(chart: "Chart", output: File, *, lake: Lake | Location | None = None) -> None:
    """Save a chart as .html, .svg, .png or .pdf. None of them needs a browser or a network.

    With a `lake`, it refuses to overwrite a file which that lake has ingested.
    """
    from attnlake.reports.export import save

    if lake is not None:
        refuse_inputs(_open(lake).catalog(), output)
    save(chart, output)


def status(lake: Lake | Location) -> counting.Status:
    """What is ingested, computed and pending, with sizes."""
    with _refreshing(_open(lake)) as lake:
        catalog = lake.catalog()
        return counting.status(lake, catalog)


def verify(
    lake: Lake | Location, *, repair: bool = False, progress: Progress | None = None
) -> verifying.Verification:
    """Check every byte. `repair` sets what is damaged aside, for the next ingest or compute to make again."""
    with _refreshing(_open(lake)) as lake, local(None, progress) as runner:
        return verifying.verify(lake, repair, runner)


def prune(
    lake: Lake | Location,
    *,
    model: Names = None,
    family: Names = None,
    realization: Numbers | None = None,
    lengths: Numbers | None = None,
    remove: bool = False,
    confirm: Callable[[pruning.Pruning], bool] | None = None,
) -> pruning.Pruning | None:
    """Free the tensors of the keys that match, by default all; with `remove`, delete the keys and their rows.

    `confirm` is shown what would go, and nothing does unless it returns true. Returns what went, or None.
    """
    with _writing(_open(lake)) as lake:
        lake.prepare_to_write()
        catalog = lake.log.read_whole()
        keys = [entry.key for entry in _selection(model, family, realization, lengths).entries(catalog)]
        plan = pruning.plan_prune(catalog, keys, remove)
        if keys and confirm and not confirm(plan):
            return None
        done = pruning.prune(lake, plan, TaskRunner())
        reclaim(lake)
        return done


def merge(
    lake: Lake | Location,
    other: Lake | Location,
    *,
    model: Names = None,
    family: Names = None,
    realization: Numbers | None = None,
    lengths: Numbers | None = None,
    tensors: bool = True,
    inputs_only: bool = False,
    progress: Progress | None = None,
) -> merging.Merged:
    """Copy into the lake those of `other`'s keys that match, by default all, as far as it lacks them.

    Without `tensors` only their tables are copied, and with `inputs_only` just the states and texts.
    """
    other = _open(other)
    piece = merging.Piece(_selection(model, family, realization, lengths), inputs_only, tensors)
    with _writing(_open(lake, must_exist=False), progress) as lake:
        reclaim(lake)
        return other.retry_if_changed(
            functools.partial(merging.merge, lake, other, piece, TaskRunner(progress))
        )


def compact(
    lake: Lake | Location, *, now: bool = False, progress: Progress | None = None
) -> compacting.Compacted:
    """Rewrite small files into larger ones. The old ones stay a day, for open readers, unless `now`."""
    with _refreshing(_open(lake)) as lake:
        lake.prepare_to_write()
        reclaim(lake)
        compacted = compacting.compact(lake, compacting.thoroughly, TaskRunner(progress), delete=now)
        if now:
            delete_superseded(lake)
        lake.upgrade()
        lake.log.checkpoint()
        return compacted


def _for_notebooks(chart: "Chart", lake: Lake) -> "Chart":
    from attnlake.reports.notebook import show_charts_offline
    from attnlake.reports.rewriting import chart_without_paths

    show_charts_offline()
    return chart_without_paths(chart, lake.catalog())


def _ingest(
    lake: Lake,
    study: "Study",
    dry_run: bool,
    scheduler: str | Executor | None,
    shard: str | None,
    progress: Progress | None,
) -> "Estimate":
    from attnlake.ingest import job

    with _running_a_model(lake, dry_run, scheduler, shard, progress) as runner:
        return lake.retry_if_changed(functools.partial(job.ingest, lake, study.steps, runner, dry_run))


def _intervene(
    lake: Lake,
    study: "Study",
    dry_run: bool,
    scheduler: str | Executor | None,
    shard: str | None,
    progress: Progress | None,
) -> "Intervened":
    from attnlake.ingest.intervention import job

    with _running_a_model(lake, dry_run, scheduler, shard, progress) as runner:
        return lake.retry_if_changed(functools.partial(job.intervene_on_study, lake, study, runner, dry_run))


@contextmanager
def _running_a_model(
    lake: Lake, dry_run: bool, scheduler: str | Executor | None, shard: str | None, progress: Progress | None
) -> Iterator[Runner]:
    share = Shard.parse(shard)
    runners = remote(scheduler, progress, share) if scheduler else nullcontext(TaskRunner(progress, share))
    with nullcontext() if dry_run else _writing(lake, progress), runners as runner:
        yield runner


def _open(lake: Lake | Location, must_exist: bool = True) -> Lake:
    return lake if isinstance(lake, Lake) else Lake(lake, must_exist=must_exist)


@contextmanager
def _refreshing(lake: Lake) -> Iterator[Lake]:
    """Whatever a call commits, even one that then fails, reaches `lake.duckdb`."""
    try:
        yield lake
    finally:
        with suppress(DamageError):  # The call itself has reported it.
            refresh(lake)


@contextmanager
def _writing(lake: Lake, progress: Progress | None = None) -> Iterator[Lake]:
    """After a call that has committed, the lake is left quick to open."""
    with _refreshing(lake):
        before = lake.catalog().position
        yield lake
        if lake.storage.writable and lake.catalog().position != before:
            compacting.tidy(lake, TaskRunner(progress))


def _prepared(lake: Lake, query: str, partial: bool) -> Snapshot:
    def prepare() -> Snapshot:
        current = snapshot(lake, partial=partial)
        current.prepare(query)
        return current

    return lake.retry_if_changed(prepare)


@contextmanager
def _querying(lake: Lake | Location, query: str, partial: bool) -> Iterator["DuckDBPyRelation"]:
    with (
        _refreshing(_open(lake)) as lake,
        _prepared(lake, query, partial) as current,
        current.querying(query) as result,
    ):
        if results.changes_only_temporary_database(current.connection, query):
            log.warning(
                "Nothing was kept: each query has a database of its own, which ends with it. Save a result "
                "with --output, or put the statements and the `select` that uses them in one query."
            )
        yield result


def _runner(
    scheduler: str | Executor | None, workers: int | None, progress: Progress | None, shard: Shard = WHOLE_JOB
) -> AbstractContextManager[Runner]:
    return remote(scheduler, progress, shard) if scheduler else local(workers, progress, shard)


def _selection(
    model: Names, family: Names, realization: Numbers | None = None, lengths: Numbers | None = None
) -> Selection:
    return Selection(
        [model] if isinstance(model, str) else model,
        [family] if isinstance(family, str) else family,
        None
        if realization is None
        else parse_numbers(realization, "--realization", least=0, most=MOST_REALIZATIONS),
        None if lengths is None else parse_lengths(lengths),
    )
