"""The public calls that label keys, read their vectors, and predict a label from them. They run no model."""

import dataclasses
import functools
import inspect
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import polars as pl
from pydantic import TypeAdapter, ValidationError

from attnlake.api.arguments import (
    AnyLake,
    Between,
    Format,
    OnProgress,
    Partial,
    Raw,
    ResultFiles,
    Seed,
    UnitField,
    Workers,
    public,
)
from attnlake.api.lakes import open_lake, writing
from attnlake.api.querying import narrowed
from attnlake.api.recording import recorded
from attnlake.compute.runners import local
from attnlake.ingest.files import identify
from attnlake.ingest.study.filters import Families, Lengths, Models, Names, Realizations, Where, select_keys
from attnlake.ingest.study.option import Option, flag, listed
from attnlake.ingest.study.options import Columns, TableOptions
from attnlake.ingest.study.ranges import Numbers, parse_numbers
from attnlake.ingest.study.study_file import Study
from attnlake.queries.output import refuse_inputs
from attnlake.queries.snapshot import Snapshot
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import Key
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner
from attnlake.store.wording import require_whole_characters, suggest

if TYPE_CHECKING:
    from attnlake.compute.detection.result import Detected, Detection
    from attnlake.ingest.inputs.labels import Labelled


@recorded()
@public
def label(
    lake: AnyLake,
    file: Annotated[
        Any,
        Option(
            "A file or a data frame with `family`, `realization`, perhaps `model`, and the labels.",
            has_flag=False,
        ),
    ],
    *,
    column: Annotated[
        Columns, Option("Take only these columns as labels.", otherwise="all the others", repeats="as a list")
    ] = None,
    model: Annotated[
        str | None, Option("The model whose answers the labels are of.", otherwise="the table's, or all")
    ] = None,
    replace: Annotated[bool, Option("Overwrite the values that the lake has.")] = False,
    encoding: Annotated[str | None, TableOptions.option("encoding")] = None,
    delimiter: Annotated[str | None, TableOptions.option("delimiter")] = None,
    quote: Annotated[Literal["double", "none"] | None, TableOptions.option("quote")] = None,
    decimal: Annotated[Literal[".", ","] | None, TableOptions.option("decimal")] = None,
    sheet: Annotated[str | None, TableOptions.option("sheet")] = None,
) -> "Labelled":
    """Add labels that were made elsewhere, for the view `labels` and for `by` in `compare` and `detect`."""
    from attnlake.ingest.inputs.labels import add_labels

    reading = {
        "encoding": encoding,
        "delimiter": delimiter,
        "quote": quote,
        "decimal": decimal,
        "sheet": sheet,
    }
    options = TableOptions.read({"column": column, "header": True, **reading})
    with writing(lake) as lake:
        if isinstance(file, str | Path):
            lake.add_files([identify(Path(file))])
        return add_labels(lake, file, options, model, replace)


@public
def vectors(
    lake: AnyLake,
    *,
    layer: Annotated[
        Numbers | None, Option("Only these layers. The last block's output is layer L + 1.", otherwise="all")
    ] = None,
    pool: Annotated[Names, Option("Only these of last, mean and before.", otherwise="all")] = None,
    model: Models = None,
    family: Families = None,
    realization: Realizations = None,
    lengths: Lengths = None,
) -> pl.DataFrame:
    """Return rows of the view `vectors`, with a column for each of the keys' grades, labels, tags and fields.

    Rows that the view lacks are made from the tensors. If all the vectors are of one width, the column
    `vector` is an array, so that `frame["vector"].to_numpy()` is a matrix.
    """
    from attnlake.compute.vectors import POOLS, chosen_layers, read_vectors
    from attnlake.queries.measurements import Measurements

    pools = listed(pool or POOLS)
    if unknown := [name for name in pools if name not in POOLS]:
        raise AttnlakeError(f"There is no pool {unknown[0]!r}. {suggest(str(unknown[0]), POOLS)}")
    asked, selection = (
        None if layer is None else parse_numbers(layer, "layer", least=1),
        select_keys(model, family, realization, lengths),
    )

    def read(lake: Lake) -> pl.DataFrame:
        catalog = lake.catalog()
        entries, keys = selection.entries(catalog), selection.rows(catalog).select(Key._fields)
        rows = read_vectors(lake, catalog, entries, chosen_layers(catalog, entries, asked), pools)
        if len(widths := rows["vector"].list.len().unique()) == 1:
            rows = rows.with_columns(pl.col("vector").list.to_array(widths.item()))
        with Snapshot(lake, catalog, partial=True) as current:
            labels = Measurements(current, keys).all_labels(keys, taken=rows.columns)
        return rows.join(keys.hstack(labels), on=Key._fields, how="left", maintain_order="left")

    lake = open_lake(lake)
    return lake.retry_if_changed(functools.partial(read, lake))


@recorded()
@public
def detect(
    lake: AnyLake,
    by: Annotated[
        str | None,
        Option("The label to predict: correct, a label, a tag, a field or family.", metavar="LABEL"),
    ] = None,
    *,
    save: Annotated[
        str | None, Option("Keep the best readout's detector under this name.", metavar="NAME")
    ] = None,
    readout: Annotated[
        str | None, Option("Keep and chart this readout, and not the best.", metavar="NAME")
    ] = None,
    replace: Annotated[bool, Option("Overwrite a saved detector of that name.")] = False,
    use: Annotated[str | None, Option("Score the keys with this saved detector.", metavar="NAME")] = None,
    between: Between = None,
    group: UnitField = None,
    model: Models = None,
    family: Families = None,
    realization: Realizations = None,
    lengths: Lengths = None,
    where: Where = None,
    keys: Annotated[
        frozenset[Key] | None, Option("Only these keys. A study passes its own.", has_flag=False)
    ] = None,
    seed: Seed = 0,
    output: ResultFiles = (),
    format: Format = None,
    raw: Raw = False,
    partial: Partial = False,
    workers: Workers = None,
    progress: OnProgress = None,
) -> "Detection | Detected":
    """Find how well each readout predicts a label of two values, or score keys with a saved detector.

    The result has the frame `rows`, and prints as a few plain sentences. Only `save` and `use` write to the
    lake.
    """
    from attnlake.compute.comparison.question import Question
    from attnlake.compute.detection import job
    from attnlake.compute.detection.saved import Detector
    from attnlake.queries.measurements import Measurements
    from attnlake.reports.pages.outputs import Outputs

    _check_task(
        {
            "by": by,
            "save": save,
            "readout": readout,
            "replace": replace,
            "use": use,
            "between": between,
            "group": group,
        }
    )
    question = Question(by or "", listed(between or ()), (), group, (), seed, family is not None, partial)
    outputs, selection = (
        Outputs(listed(output), format, None, raw),
        dataclasses.replace(select_keys(model, family, realization, lengths), keys=keys),
    )

    def answer(lake: Lake, runner: Runner) -> "Detection | Detected":
        catalog = lake.catalog()
        refuse_inputs(catalog, *outputs.destinations)
        selected = narrowed(lake, selection, where, partial).rows(catalog)
        with Snapshot(lake, catalog, partial=True) as current:
            current.log_lead_warnings()
            tables_of = functools.partial(Measurements, current)
            if use:
                detector = Detector.read(lake, catalog, use)
                selected = detector.own_keys(selected, names_models=model is not None)
                return job.use(lake, catalog, tables_of, selected, detector, question if by else None)
            result, fitted = job.fit(lake, catalog, tables_of(selected), question, readout, save, runner)
        if fitted:
            fitted.save(lake, catalog, replace)
        return result

    lake = open_lake(lake)
    with writing(lake, progress) if save or use else nullcontext(), local(workers, progress) as runner:
        result = lake.retry_if_changed(functools.partial(answer, lake, runner))
    outputs.write(result, lake.catalog())
    return result


def check_detect_tables(study: Study) -> None:
    """Refuse a mistake in a study's `[[detect]]` tables or its `labels`, before any model runs."""
    parameters = dict(inspect.signature(detect).parameters)
    known = [name for name in parameters if name not in ("lake", "keys", "workers", "progress")]
    for path in study.label_files:
        if not path.exists():
            raise AttnlakeError(f"{study.where}the file of labels {path} does not exist. Mend `labels`.")
    for table in study.detect_tables:
        try:
            for name, value in table.items():
                if name not in known:
                    raise AttnlakeError(f"[[detect]] has no key {name!r}. {suggest(name, known)}")
                try:
                    TypeAdapter(
                        parameters[name].annotation, config={"arbitrary_types_allowed": True}
                    ).validate_python(value, strict=True)
                except ValidationError as error:
                    raise AttnlakeError(f"{name} cannot be {value!r}. {error.errors()[0]['msg']}.") from error
            _check_task(table)
        except AttnlakeError as error:
            raise AttnlakeError(f"{study.where}{error}") from error


def _check_task(given: dict[str, Any]) -> None:
    """Refuse options of `detect` that contradict each other, or that would have no effect."""
    from attnlake.compute.detection.readouts import BY_NAME

    names = {name for name, value in given.items() if value not in (None, False)}
    require_whole_characters([given.get("save"), given.get("use")], "the detector's name")
    if not (given.get("by") or given.get("use")):
        raise AttnlakeError("Say what to predict, as with --by correct, or name a saved detector with --use.")
    if given.get("save") == "":
        raise AttnlakeError("--save needs a name for the detector.")
    if "use" in names and (others := sorted(names & {"save", "readout"})):
        raise AttnlakeError(f"--use takes a detector as it was saved, so leave {flag(others[0])} out.")
    for name, needed in (("replace", "save"), ("between", "by"), ("group", "by")):
        if name in names and needed not in names:
            raise AttnlakeError(
                f"{flag(name)} has no effect without {flag(needed)}. Give it, or leave it out."
            )
    if (readout := given.get("readout")) is not None and readout not in BY_NAME:
        raise AttnlakeError(f"There is no readout {readout!r}. {suggest(readout, BY_NAME)}")
