"""The public calls that compute tables and statistics from what a lake holds. They run no model."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from attnlake.api.arguments import (
    AnyLake,
    Between,
    Format,
    OneShard,
    OnProgress,
    Partial,
    Raw,
    ResultFiles,
    Scheduler,
    Seed,
    UnitField,
    Workers,
    public,
)
from attnlake.api.lakes import cluster_or_cores, open_lake, writing
from attnlake.api.querying import narrowed, prepared_snapshot
from attnlake.api.recording import recorded
from attnlake.compute.runners import local
from attnlake.ingest.study.filters import Families, Lengths, Models, Names, Realizations, Where, select_keys
from attnlake.ingest.study.option import Option, listed
from attnlake.ingest.study.options import Graphs, Lookback, Svd, Vectors
from attnlake.ingest.study.ranges import Numbers, parse_lengths, parse_numbers, parse_widths
from attnlake.queries import schema as views
from attnlake.queries.output import refuse_inputs
from attnlake.queries.snapshot import Snapshot
from attnlake.store.catalog.selection import Selection
from attnlake.store.errors import AttnlakeError
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner

if TYPE_CHECKING:
    from attnlake.compute.comparison.result import Comparison
    from attnlake.compute.job import Computed


@recorded()
@public
def compute(
    lake: AnyLake,
    *,
    lengths: Annotated[
        Numbers | None,
        Option("First add keys at these n, wherever the captures cover them.", repeats="with commas"),
    ] = None,
    graph: Graphs = None,
    svd: Svd = False,
    lookback: Lookback = None,
    vectors: Vectors = False,
    recompute: Annotated[bool, Option("Compute the existing rows again, and replace them.")] = False,
    device: Annotated[str, Option("Where the eigensolves run: cpu, cuda or cuda:INDEX.")] = "cpu",
    workers: Workers = None,
    scheduler: Scheduler = None,
    shard: OneShard = None,
    progress: OnProgress = None,
) -> "Computed":
    """Compute every pending table from the stored tensors.

    Once a lake has the tables of `graph`, `svd`, `lookback` or `vectors`, later keys get them too.
    """
    from attnlake.compute import job
    from attnlake.compute.lengths import add_lengths
    from attnlake.compute.methods import FurtherTables, check_lookback_widths, methods

    widths = parse_widths(lookback)
    lake = open_lake(lake)
    chosen = methods(lake.catalog(), FurtherTables(tuple(listed(graph or ())), svd, widths, vectors), device)
    with writing(lake, progress), cluster_or_cores(scheduler, workers, progress, shard) as runner:
        if lengths is not None:
            lake.retry_if_changed(functools.partial(add_lengths, lake, parse_lengths(lengths)))
        check_lookback_widths(lake.catalog(), widths)
        computed = job.compute(lake, chosen, runner, Selection(), recompute=recompute)
        with prepared_snapshot(lake, "lead_warnings", partial=True) as current:
            current.log_lead_warnings()
        return computed


@recorded()
@public
def map_layers(
    lake: AnyLake,
    name: Annotated[str, Option("The name of the new view.")],
    function: Annotated[
        Callable[..., Any],
        Option(
            "A function of (attention, hidden), and of `nodes` and `fields` if it names them. It returns a "
            "number, a text or a list, which is `value`; a dict of those; or a list of dicts, each a row."
        ),
    ],
    *,
    model: Models = None,
    family: Families = None,
    realization: Realizations = None,
    lengths: Lengths = None,
    layers: Annotated[Numbers | None, Option("Only these layers, from 1.")] = None,
    heads: Annotated[
        bool, Option("Call the function for each head's attention, and add a column `head`.")
    ] = False,
    replace: Annotated[bool, Option("Start again. The old table stays unless the call succeeds.")] = False,
    version: Annotated[str | None, Option("Identify the function by this text, and not by its code.")] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    progress: OnProgress = None,
) -> "Computed":
    """Apply your own function to each key and layer, and keep its results as a view.

    The function runs on several threads unless `workers` is 1. A second call does only what is missing.
    """
    from attnlake.compute import user

    if any(name == view.name for view in views.views()):
        raise AttnlakeError(f"{name!r} is a built-in view. Choose another name.")
    table, selection = user.checked_user_table(name), select_keys(model, family, realization, lengths)
    chosen = () if layers is None else parse_numbers(layers, "layers", least=1)
    with writing(lake, progress) as lake, cluster_or_cores(scheduler, workers, progress) as runner:
        return user.map_layers(lake, table, function, selection, chosen, heads, version, replace, runner)


@public
def compare(
    lake: AnyLake,
    by: Annotated[
        str,
        Option(
            "model, family, chaotic, complexity_rank, correct, f1, a label, a tag or a field.",
            metavar="LABEL",
        ),
    ],
    *,
    between: Between = None,
    control: Annotated[
        Names,
        Option(
            "Regress out these features, tags or fields, or none.",
            otherwise="the lengths, and mean_logprob for prompts or distinct_states for numbers",
            metavar="A,B",
            repeats="as a list",
        ),
    ] = None,
    group: UnitField = None,
    feature: Annotated[
        Names,
        Option(
            "Search only these, such as fiedler,hfer.", otherwise="all", metavar="A,B", repeats="as a list"
        ),
    ] = None,
    model: Models = None,
    family: Families = None,
    realization: Realizations = None,
    lengths: Lengths = None,
    where: Where = None,
    seed: Seed = 0,
    output: ResultFiles = (),
    format: Format = None,
    top: Annotated[
        int | None,
        Option("Only this many of the strongest rows.", otherwise="15 on screen or a page, else all"),
    ] = None,
    raw: Raw = False,
    partial: Partial = False,
    workers: Workers = None,
    progress: OnProgress = None,
) -> "Comparison":
    """Find the measurements that tell keys apart by a label, and those that still do after the controls.

    The result has the frame `rows`, and prints as a few plain sentences.
    """
    from attnlake.compute.comparison import job
    from attnlake.compute.comparison.question import Question
    from attnlake.queries.measurements import Measurements
    from attnlake.reports.pages.outputs import Outputs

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
    selection = select_keys(model, family, realization, lengths)

    def answer(lake: Lake, runner: Runner) -> "Comparison":
        catalog = lake.catalog()
        refuse_inputs(catalog, *outputs.destinations)
        with Snapshot(lake, catalog, partial=True) as current:
            current.log_lead_warnings()
            selected = narrowed(lake, selection, where, partial).rows(catalog)
            return job.compare(Measurements(current, selected), question, runner)

    lake = open_lake(lake)
    with local(workers, progress) as runner:
        result = lake.retry_if_changed(functools.partial(answer, lake, runner))
    outputs.write(result, lake.catalog())
    return result
