"""The public calls that run a model."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

import polars as pl

from attnlake.api.analysis import compute
from attnlake.api.arguments import (
    AnyLake,
    AnyStudy,
    OneShard,
    OnProgress,
    Scheduler,
    Workers,
    taking,
    taking_study_and,
)
from attnlake.api.detection import check_detect_tables, detect, label
from attnlake.api.drawing import report
from attnlake.api.lakes import cluster_or_cores, open_lake, writing
from attnlake.api.querying import narrowed, sql
from attnlake.api.recording import record_study, recorded
from attnlake.compute.runners import Shard, TaskRunner, remote
from attnlake.ingest.edits.options import EditOptions, edits_of_study, read_edit_options, read_study_to_edit
from attnlake.ingest.study.option import Option, Options, listed
from attnlake.ingest.study.options import ExtraTables, IngestOptions, LoadingOptions, ModelOptions, Vectors
from attnlake.ingest.study.ranges import parse_widths
from attnlake.ingest.study.study_file import Study, read_study
from attnlake.store.catalog.selection import Selection
from attnlake.store.definitions.analyses import VECTORS
from attnlake.store.errors import AttnlakeError
from attnlake.store.lake import Lake
from attnlake.store.runner import Result, Runner

if TYPE_CHECKING:
    from attnlake.compute.detection.result import Detected, Detection
    from attnlake.compute.in_pass import TablesInPass
    from attnlake.compute.job import Computed
    from attnlake.ingest.checks.report import Checked
    from attnlake.ingest.edits.run import Intervened
    from attnlake.ingest.job.estimate import Estimate

log = logging.getLogger("attnlake")


class JobOptions(Options):
    heading = "The job"

    dry_run: Annotated[bool, Option("Estimate the job's cost, and write nothing.")] = False
    scheduler: Scheduler = None
    shard: OneShard = None
    progress: OnProgress = None


class _TablesOfIngest(Options):
    heading = ExtraTables.heading

    graph: Annotated[
        Literal["value"] | None, Option("Also keep the value graph, which only a pass can give.")
    ] = None
    vectors: Vectors = False


class IngestJob(JobOptions, _TablesOfIngest, IngestOptions):
    """The keywords of `ingest`."""


class EditJob(JobOptions, EditOptions):
    """The keywords of `intervene`."""


class RunJob(JobOptions, ExtraTables, IngestOptions):
    """The keywords of `run`."""

    workers: Workers = None


@dataclass(frozen=True)
class Run:
    """What each stage of `run` did."""

    ingested: "Estimate"
    computed: "Computed"
    summary: pl.DataFrame
    """The diagnostics of each model and family at its longest n. Prompts are averaged, and have a null n."""
    report: str
    """The place of the report."""
    intervened: "Intervened | None" = None
    """The work of the study's edits, or None if it has none."""
    accuracy: pl.DataFrame = field(default_factory=pl.DataFrame)
    """The rows of the view `accuracy`."""
    detected: "tuple[Detection | Detected, ...]" = ()
    """The result of each of the study's `[[detect]]` tables."""


@recorded(creates_lake=True)
@taking_study_and(RunJob)
def run(lake: AnyLake, study: AnyStudy = "quick", *, options: RunJob) -> Run:
    """Ingest, compute, edit and report a study.

    The options of `ingest` override the study, and `graph`, `svd`, `lookback` and `vectors` add to it. After
    a dry run, only the result's `ingested` and `intervened` say anything.
    """
    from attnlake.compute.job import Computed
    from attnlake.ingest.edits.run import intervene_on_study
    from attnlake.ingest.job.run import ingest

    lake, read = open_lake(lake, must_exist=False), read_study(study, options.given(IngestOptions), options)
    edits, tables = edits_of_study(read, {}), read.extra_tables
    check_detect_tables(read)
    record_study(lake, study, read, edits, options)
    edit = partial(intervene_on_study, lake, read.steps, edits, partial(narrowed, lake))
    ingested = _run_job(lake, options, partial(ingest, lake, read.steps, _measurer(tables, options.workers)))
    if options.dry_run:
        work = _run_job(lake, options, edit) if edits else None
        return Run(ingested, Computed(captures=0, graphs=0), pl.DataFrame(), report="", intervened=work)
    workers, progress = options.workers, options.progress
    computed = compute(lake, **dict(tables), scheduler=options.scheduler, workers=workers, progress=progress)
    for path in read.label_files:
        label(lake, path)
    intervened = _run_job(lake, options, edit) if edits else None
    detected = _detect_on_study(lake, read, options) if read.detect_tables else ()
    summary = sql(lake, "from internal.run_summary", partial=True)  # Other jobs may be writing.
    accuracy = sql(lake, "from accuracy order by model, family")
    place = report(lake, workers=workers, progress=progress)
    return Run(ingested, computed, summary, place, intervened, accuracy, detected)


@recorded(creates_lake=True)
@taking_study_and(IngestJob)
def ingest(lake: AnyLake, study: AnyStudy = None, *, options: IngestJob) -> "Estimate":
    """Run the model on whatever the lake lacks, and return what that took or, in a dry run, would take.

    From Python, `series` may also be an array or a data frame, `prompts` a list or a data frame, and `model`
    a loaded model, given with `tokenizer` and `label`.
    """
    from attnlake.compute import job
    from attnlake.compute.methods import methods_of
    from attnlake.ingest.job.run import ingest

    more_tables = ExtraTables.read({"graph": options.graph, "vectors": options.vectors})
    read = read_study(study, options.given(IngestOptions), more_tables)
    edits_of_study(read, {})  # A mistake in the edits is refused now, and not after a long ingest.
    lake = open_lake(lake, must_exist=False)
    record_study(lake, study, read, [], options)
    ingested = _run_job(lake, options, partial(ingest, lake, read.steps, _measurer(read.extra_tables, None)))
    if read.extra_tables.vectors and not options.dry_run and lake.id is not None:
        with (
            writing(lake, options.progress),
            cluster_or_cores(options.scheduler, None, options.progress) as runner,
        ):
            job.compute(lake, methods_of([VECTORS]), runner, Selection())
    return ingested


@recorded()
@taking_study_and(EditJob)
def intervene(lake: AnyLake, study: AnyStudy = None, *, options: EditJob) -> "Intervened":
    """Run the model again on keys of the lake, with an edit, and keep the rows that the view `effects` lacks.

    Given a study, it runs that study's `[[intervene]]` tables. From Python, `model` may also be a loaded
    model, given with `tokenizer` and its `label`.
    """
    from attnlake.ingest.edits.run import intervene, intervene_on_study

    lake = open_lake(lake)
    narrow = partial(narrowed, lake)
    if study is None:
        edit = read_edit_options(options.given(EditOptions))
        return _run_job(lake, options, partial(intervene, lake, edit, narrow))
    read, edits = read_study_to_edit(study, options)
    record_study(lake, study, read, edits, options)
    return _run_job(lake, options, partial(intervene_on_study, lake, read.steps, edits, narrow))


@taking(LoadingOptions)
def check(options: LoadingOptions) -> "Checked":
    """Find out whether a model gives right numbers on this machine. It needs no lake."""
    from attnlake.ingest.checks.report import check

    return check(ModelOptions.read(options.given(LoadingOptions)), TaskRunner())


def _detect_on_study(lake: Lake, study: Study, options: RunJob) -> "tuple[Detection | Detected, ...]":
    """Run the study's `[[detect]]` tables on its own keys, whatever else the lake holds."""
    from attnlake.ingest.job.run import keys_of_study

    if options.shard:
        log.warning(
            "Left out the [[detect]] tables, which need the whole study. When every shard has finished, run "
            "the study once more without --shard."
        )
        return ()
    keys = keys_of_study(lake, study.steps, TaskRunner())
    results = []
    for place, table in enumerate(study.detect_tables, 1):
        try:
            results.append(
                detect(lake, **table, keys=keys, workers=options.workers, progress=options.progress)
            )
        except AttnlakeError as error:
            raise type(error)(f"[[detect]] table {place} failed on the study's own keys. {error}") from error
    return tuple(results)


def _measurer(tables: ExtraTables, workers: int | None) -> "TablesInPass":
    """Return what computes the tables of the captures that keep no tensors."""
    from attnlake.compute.in_pass import TablesInPass
    from attnlake.compute.methods import FurtherTables

    graphs, widths = tuple(listed(tables.graph or ())), parse_widths(tables.lookback)
    return TablesInPass(FurtherTables(graphs, tables.svd, widths, tables.vectors), workers)


def _run_job(lake: Lake, options: JobOptions, job: Callable[[Runner, bool], Result]) -> Result:
    """Call `job(runner, dry_run)`, with a runner that runs the model on the cluster or in this thread."""
    progress, share = options.progress, Shard.parse(options.shard)
    here = nullcontext(TaskRunner(progress, share))
    with (
        nullcontext() if options.dry_run else writing(lake, progress),
        remote(options.scheduler, progress, share) if options.scheduler else here as runner,
    ):
        return lake.retry_if_changed(partial(job, runner, options.dry_run))
