"""The command line: options, progress and printing. Each command makes one call to `attnlake.api`."""

import sys

if not __package__:  # Run as `python cli.py` from a clone: its root is the package.
    import importlib.util
    import pathlib

    _spec = importlib.util.spec_from_file_location(
        "attnlake", pathlib.Path(__file__).with_name("__init__.py")
    )
    assert _spec is not None
    sys.modules["attnlake"] = importlib.util.module_from_spec(_spec)

import errno
import io
import logging
import shlex
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack, get_args, get_origin

import click

from attnlake.ingest.edits.options import EDIT_DECLARED, EditOptions
from attnlake.ingest.options import DECLARED, DEFAULT_MODEL, Declared, ModelOptions, Options
from attnlake.reports.choices import CHART_SUFFIXES, Colouring, Sheet
from attnlake.store.definitions.variants import VARIANTS
from attnlake.store.errors import AttnlakeError, is_full_disk
from attnlake.store.wording import format_bytes

if TYPE_CHECKING:  # Each command imports the API as it runs, so that --help is quick.
    import polars as pl

    from attnlake.compute.spectral.pictures import Method

__all__ = ["main"]

_Command = Callable[..., Any]


def _options(*options: Callable[[_Command], _Command]) -> Callable[[_Command], _Command]:
    def apply(command: _Command) -> _Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def _choice(name: str, choices: Sequence[str], text: str, **settings: Any) -> Callable[[_Command], _Command]:
    return click.option(name, type=click.Choice(choices), help=text, **settings)


def _repeatable(name: str, **settings: Any) -> Callable[[_Command], _Command]:
    """None unless it is given."""
    return click.option(name, multiple=True, callback=lambda _, __, values: values or None, **settings)


def _adding_up(name: str, **settings: Any) -> Callable[[_Command], _Command]:
    """Several values count as one with commas between them."""
    return click.option(
        name, multiple=True, callback=lambda _, __, values: ",".join(values) or None, **settings
    )


def _files(name: str, **settings: Any) -> Callable[[_Command], _Command]:
    """As paths, since a list of texts would be taken for the data themselves."""
    return _repeatable(name, type=click.Path(path_type=Path, readable=False), **settings)


def _standard_input(instead: str) -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise AttnlakeError(f"Standard input is not UTF-8. Convert it, or use {instead} FILE.") from error


def _with_standard_input(typed: str | Sequence[str] | None) -> str | Sequence[str] | None:
    """In place of a prompt of `-`."""
    if not typed or "-" not in typed:
        return typed
    piped = _standard_input("--prompts")
    return [piped if text == "-" else text for text in typed]


def _flag_of(declared: Declared) -> Callable[[_Command], _Command]:
    """None unless it is given, so that a study's own value stands."""
    option, flag, text = declared.option, declared.flag, declared.option.help
    if shown := option.otherwise or option.default:
        text += f"  [default: {shown}]"
    if option.is_repeatable or option.adds_up:
        make = _adding_up if option.adds_up else _files if option.is_path else _repeatable
        return make(flag, metavar=option.metavar, help=text)
    if declared.type is bool:
        return click.option(flag, is_flag=True, default=None, help=text)
    if declared.type == bool | None:
        return click.option(f"{flag}/--no-{flag.removeprefix('--')}", default=None, help=text)
    for part in (declared.type, *get_args(declared.type)):
        if get_origin(part) is Literal:
            return _choice(flag, get_args(part), text)
    type_ = int if declared.type in (int, int | None) else str
    return click.option(flag, type=type_, metavar=option.metavar, help=text)


def _flags(options: Iterable[Declared]) -> Callable[[_Command], _Command]:
    return _options(*(_flag_of(declared) for declared in options if declared.option.has_flag))


class _SomeOf(click.Choice[str]):
    """One choice, or several with commas between them."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        for part in value.split(","):
            super().convert(part.strip(), param, ctx)
        return str(value)


class _ByConcern(click.Command):
    """Lists its options under the concerns that declare them."""

    declared = DECLARED

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            declared = self.declared.get(parameter.name or "")
            title = declared.heading if declared else "The job"
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections.setdefault(title, []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


class _EditsByConcern(_ByConcern):
    declared = EDIT_DECLARED


class _ListingCharts(click.Command):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from attnlake.reports.figures import FIGURES

        with formatter.section("Charts"):
            formatter.write_dl([(figure.name, figure.title) for figure in FIGURES])


_LAKE = click.option(
    "--lake",
    default="lake",
    envvar="ATTNLAKE_LAKE",
    show_default=True,
    show_envvar=True,
    help="A folder, or s3://bucket/path.",
)
_SCHEDULER = click.option("--scheduler", metavar="ADDRESS", help="Run the tasks on this Dask cluster.")
_SHARD = click.option("--shard", metavar="I/K", help="Do share I (from 0) of K, as in a job array.")
_WORKERS = click.option(
    "--workers", type=int, help="Threads for the eigensolves and layouts.  [default: all cores]"
)
_FILTERS = _options(
    _repeatable("--model", help="Only these models."),
    _repeatable("--family", help="Only these families: a,b."),
)
_KEY_FILTERS = _options(
    _FILTERS,
    _adding_up("--realization", help="Only these realizations: 0,2 or 5:19."),
    _adding_up("--lengths", help="Only these n."),
)
_ONE_KEY = _options(
    click.option("--model", help="[default: the only one]"),
    click.option("--family", help="[default: the only one]"),
    click.option("--realization", default=0, show_default=True),
    click.option("--n", type=int, help="[default: the longest up to 500]"),
    click.option("--layer", type=int, help="[default: the last]"),
)
_EXTRA_TABLES = _options(
    _repeatable(
        "--graph",
        type=_SomeOf([*(variant.name for variant in VARIANTS), "all"]),
        help="Also these variants of the graph or the signal: a,b.",
    ),
    click.option("--svd", is_flag=True, help="Also the singular values of every layer's hidden states."),
    _adding_up(
        "--lookback",
        metavar="W",
        help="Also how far the W nodes after each boundary attend to those before it.",
    ),
)
_FORMAT = _choice(
    "--format",
    ["table", "markdown", "latex", "csv", "json", "parquet"],
    "[default: by the suffix of --output, or table]",
)
_RAW = click.option("--raw", is_flag=True, help="In CSV, leave text that a spreadsheet would run as it is.")
_PARTIAL = click.option(
    "--partial", is_flag=True, help="Use the rows that are there, though `compute` has more to add."
)
_INGEST = _options(
    _flags(DECLARED.values()),
    _LAKE,
    click.option("--dry-run", is_flag=True, help="Print the passes, disk and memory, and stop."),
    _SCHEDULER,
)


class _Notes(logging.Handler):
    """Each note once: the steps of a study may read the same file."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (note := record.getMessage()) not in self._said:
            self._said.add(note)
            print(note, file=sys.stderr)  # Looked up each time: a live progress bar redirects it.


class _Commands(click.Group):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Click keeps only the last value of an option that is given twice, and says nothing."""
        name, command, rest = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            own = click.Context(command, ctx, name)
            _, _, given = command.make_parser(own).parse_args(list(rest))
            for option, count in Counter(given).items():
                is_switch = isinstance(option, click.Option) and option.is_flag and not option.secondary_opts
                if count > 1 and not (option.multiple or is_switch):
                    flags = " or ".join([*option.opts, *option.secondary_opts])
                    raise click.UsageError(f"{flags} is given {count} times, and takes one value.", own)
        return name, command, rest

    def main(self, *args: Any, **kwargs: Any) -> Any:
        """Everything is written in UTF-8, as query results are. A redirect on Windows would not take it."""
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        return super().main(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        log, notes = logging.getLogger("attnlake"), _Notes()
        level = log.level
        log.setLevel(logging.INFO)
        log.addHandler(notes)
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("\nInterrupted. Finished work is kept: run the same command again.", err=True)
            ctx.exit(130)
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise
            fix = (
                "Make room; finished work is kept, and the same command resumes."
                if is_full_disk(error)
                else "Check the path and its permissions."
            )
            raise click.ClickException(f"{error}. {fix}") from error
        except AttnlakeError as error:
            raise click.ClickException(str(error)) from error
        finally:
            log.removeHandler(notes)
            log.setLevel(level)


@contextmanager
def _progress() -> Iterator[Callable[[str, int, int], None]]:
    """Bars in a terminal; in a log, a line at each stage's ends and every ten seconds."""
    if not sys.stderr.isatty():
        started = printed = 0.0

        def line(stage: str, done: int, total: int) -> None:
            nonlocal started, printed
            now = time.monotonic()
            started = started if done else now
            if done not in (0, total) and now - printed < 10:
                return
            printed, text = now, f"{stage}: {done}/{total}"
            if done == total:
                text += f", took {now - started:.0f} s"
            elif done:
                text += f", {(now - started) * (total - done) / done:.0f} s left"
            click.echo(text, err=True)

        yield line
        return
    from rich import console, progress

    columns = "{task.description:9}", progress.BarColumn(), progress.MofNCompleteColumn()
    remaining = progress.TimeRemainingColumn(elapsed_when_finished=True)
    with progress.Progress(
        *columns, remaining, console=console.Console(stderr=True), speed_estimate_period=600
    ) as bars:

        def bar(stage: str, done: int, total: int) -> None:
            bars.update(bars.task_ids[-1] if done else bars.add_task(stage, total=total), completed=done)

        yield bar


def _print_frame(frame: "pl.DataFrame") -> None:
    from attnlake.queries.formats import format_table

    click.echo(format_table(frame.columns, frame.rows()))


def _refuse_parquet_on_screen(format: str | None, output: object) -> None:
    if format == "parquet" and not output and sys.stdout.isatty():
        raise click.UsageError("Parquet is not for a terminal. Add --output FILE.")


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="attnlake")
def main() -> None:
    """Run a language model once, keep its attention and hidden states, and ask anything later."""


@main.command(cls=_ByConcern)
@click.argument("study", default="quick")
@_INGEST
@_options(_EXTRA_TABLES, _WORKERS)
def run(
    study: str,
    lake: str,
    dry_run: bool,
    scheduler: str | None,
    graph: Sequence[str] | None,
    svd: bool,
    lookback: str | None,
    workers: int | None,
    **options: Unpack[Options],
) -> None:
    """Ingest, compute, edit and report a study.

    STUDY is quick (the default), paper, causal or a TOML file. The options override it.
    """
    from attnlake import api

    options["prompt"] = _with_standard_input(options["prompt"])
    with _progress() as progress:
        result = api.run(
            lake,
            study,
            graph=graph,
            svd=svd,
            lookback=lookback,
            dry_run=dry_run,
            scheduler=scheduler,
            workers=workers,
            progress=progress,
            **options,
        )
    if dry_run:
        click.echo(result.ingested)
        return
    _print_frame(result.summary.drop("n") if result.summary["n"].is_null().all() else result.summary)
    program = "attnlake" if shutil.which("attnlake") else sys.argv[0] if __package__ else "python cli.py"
    place = "" if lake == "lake" else f" --lake {shlex.quote(lake)}"
    click.echo(f"\nReport: {result.report}")
    query = "select claim, diagnostic, statistic, verdict from findings"
    if result.summary["n"].has_nulls():
        query = (
            "select family, realization, n, fiedler, hfer, logprob from diagnostics natural left join scores"
        )
    if result.intervened:
        query = (
            "from effect_summary select family, edit, layer, control, kl_mean order by kl_mean desc limit 20"
        )
    click.echo(f'Try next: {program} sql{place} "{query}"')


@main.command(cls=_ByConcern)
@click.argument("study", required=False)
@_INGEST
@_SHARD
def ingest(
    study: str | None,
    lake: str,
    dry_run: bool,
    scheduler: str | None,
    shard: str | None,
    **options: Unpack[Options],
) -> None:
    """Run the model, and store its attention and hidden states."""
    from attnlake import api

    options["prompt"] = _with_standard_input(options["prompt"])
    with _progress() as progress:
        cost = api.ingest(
            lake, study, dry_run=dry_run, scheduler=scheduler, shard=shard, progress=progress, **options
        )
    done = f"{cost.captures:,} captures and the forecasts of {cost.forecast_passes:,} prompts"
    click.echo(cost if dry_run else f"Ran {done}; {cost.new_keys:,} of {cost.keys:,} keys are new.")


@main.command(cls=_EditsByConcern)
@click.argument("study", required=False)
@_options(_flags(EDIT_DECLARED.values()), _LAKE, _SCHEDULER, _SHARD)
@click.option("--dry-run", is_flag=True, help="Print the passes, and stop.")
def intervene(
    study: str | None,
    lake: str,
    dry_run: bool,
    scheduler: str | None,
    shard: str | None,
    **options: Unpack[EditOptions],
) -> None:
    """Edit the model, and keep what that does to its predictions.

    It runs on the lake's keys, and fills the view effects. With a STUDY, it runs that study's edits.
    """
    from attnlake import api

    with _progress() as progress:
        work = api.intervene(
            lake, study, dry_run=dry_run, scheduler=scheduler, shard=shard, progress=progress, **options
        )
    click.echo(work if dry_run else f"Ran {work.passes:,} edited passes for {work.keys:,} keys.")


@main.command()
@_LAKE
@_adding_up("--lengths", help="Also these n, wherever the captures cover them.")
@_EXTRA_TABLES
@click.option("--recompute", is_flag=True, help="Replace the tables that are there.")
@click.option("--device", default="cpu", show_default=True, help="cpu, cuda or cuda:INDEX.")
@_options(_WORKERS, _SCHEDULER, _SHARD)
def compute(
    lake: str,
    lengths: str | None,
    graph: Sequence[str] | None,
    svd: bool,
    lookback: str | None,
    recompute: bool,
    device: str,
    workers: int | None,
    scheduler: str | None,
    shard: str | None,
) -> None:
    """Compute all pending tables, with no model."""
    from attnlake import api

    with _progress() as progress:
        result = api.compute(
            lake,
            lengths=lengths,
            graph=graph,
            svd=svd,
            lookback=lookback,
            recompute=recompute,
            device=device,
            workers=workers,
            scheduler=scheduler,
            shard=shard,
            progress=progress,
        )
    click.echo(result)


@main.command()
@click.argument("query", required=False)
@_LAKE
@click.option(
    "--file", type=click.Path(dir_okay=False, path_type=Path), help="Read the query from this file."
)
@_FORMAT
@click.option("--output", metavar="FILE", help="Write here, not to standard output.")
@_options(_RAW, _PARTIAL)
@click.option("--x", metavar="COLUMN", help="Chart the result, to an .html, .svg, .png or .pdf --output.")
@click.option("--y", metavar="COLUMN")
@click.option("--color", "--colour", metavar="COLUMN")
@click.option("--low", metavar="COLUMN", help="Draw a band from this column to --high.")
@click.option("--high", metavar="COLUMN")
@click.option("--error", metavar="COLUMN", help="Draw a band of --y plus and minus this column.")
@click.option("--x-title", metavar="TEXT", help="[default: the column's name]")
@click.option("--y-title", metavar="TEXT", help="[default: the column's name]")
@click.option("--title", metavar="TEXT")
def sql(
    query: str | None,
    lake: str,
    file: Path | None,
    format: str | None,
    output: str | None,
    raw: bool,
    partial: bool,
    x: str | None,
    y: str | None,
    **looks: str | None,
) -> None:
    """Run a query. With none, list the views and what their columns mean.

    A QUERY of - is read from standard input.
    """
    from attnlake import api

    if file:
        from attnlake.ingest.inputs.files import read_text

        if query:
            raise click.UsageError("Give a query or --file, not both.")
        if output and Path(output).resolve() == file.resolve():
            raise click.UsageError("--output would overwrite the query's own file. Give it another name.")
        query = read_text(file)
    elif query == "-":
        query = _standard_input("--file")
        if not query.strip():
            raise click.UsageError("Standard input held no query.")
    if query is None:
        click.echo(api.schema(lake))
    elif x or y or any(looks.values()) or Path(output or "").suffix.lower() in CHART_SUFFIXES:
        if not (x and y and output):
            raise click.UsageError("A chart needs --x, --y and --output.")
        api.save_chart(api.plot(lake, query, x=x, y=y, partial=partial, **looks), output, lake=lake)
    else:
        _refuse_parquet_on_screen(format, output)
        api.export(lake, query, output or sys.stdout.buffer, format=format, raw=raw, partial=partial)


@main.command()
@click.option(
    "--by",
    required=True,
    metavar="LABEL",
    help="model, family, chaotic, complexity_rank, a tag, or a field of the records.",
)
@_repeatable("--between", metavar="A,B", help="Only these values of the label.")
@_repeatable(
    "--control",
    metavar="A,B",
    help="Regress out these features, tags or fields, or none.  [default: the lengths, and mean_logprob for "
    "prompts or distinct_states for numbers]",
)
@click.option(
    "--group",
    metavar="FIELD",
    help="Keys that share this are one unit; none joins no series or near duplicates.",
)
@_repeatable("--feature", metavar="A,B", help="Search only these, such as fiedler,hfer.  [default: all]")
@_options(_LAKE, _KEY_FILTERS, _FORMAT)
@_repeatable(
    "--output",
    metavar="FILE",
    help="A table, an .html page, or an .svg, .png or .pdf figure. May be repeated.",
)
@click.option(
    "--top", type=int, help="Only this many of the strongest rows.  [default: 15 on screen, else all]"
)
@click.option("--seed", default=0, show_default=True, help="Of the resamples, permutations and folds.")
@_options(_RAW, _PARTIAL, _WORKERS)
def compare(
    by: str,
    between: Sequence[str] | None,
    control: Sequence[str] | None,
    group: str | None,
    feature: Sequence[str] | None,
    lake: str,
    model: Sequence[str] | None,
    family: Sequence[str] | None,
    realization: str | None,
    lengths: str | None,
    format: str | None,
    output: Sequence[str] | None,
    top: int | None,
    seed: int,
    raw: bool,
    partial: bool,
    workers: int | None,
) -> None:
    """Find the measurements that tell groups of keys apart, and what survives the controls."""
    from attnlake import api

    _refuse_parquet_on_screen(format, output)
    table, is_on_screen = io.BytesIO(), not output and format in (None, "table")
    with _progress() as progress:
        result = api.compare(
            lake,
            by,
            between=between,
            control=control,
            group=group,
            feature=feature,
            model=model,
            family=family,
            realization=realization,
            lengths=lengths,
            seed=seed,
            output=output or table,
            format=format,
            top=top,
            raw=raw,
            partial=partial,
            workers=workers,
            progress=progress,
        )
    click.echo(table.getvalue(), nl=False)  # Only now that the progress bars are done.
    click.echo(f"\n{result}" if is_on_screen else result, err=not (is_on_screen or output))


@main.command(cls=_ListingCharts)
@_options(_LAKE, _FILTERS, _PARTIAL, _WORKERS)
@click.option("--output", metavar="FILE", help="[default: report.html in the lake]")
@click.option(
    "--chart", metavar="NAME", help="Save this chart alone, to an .html, .svg, .png or .pdf --output."
)
@click.option("--layer", type=int, help="Show that chart at this layer.")
@click.option("--n", type=int, help="Show that chart at this length.")
@click.option(
    "--diagnostic", metavar="NAME", help="Keep only fiedler, hfer or effective_support in that chart."
)
@click.option("--choose", multiple=True, metavar="MENU=VALUE", help="Set any of that chart's menus.")
@click.option(
    "--no-prompts", is_flag=True, help="Quote none of your prompts or text, nor their fields' values."
)
def report(
    lake: str,
    output: str | None,
    chart: str | None,
    layer: int | None,
    n: int | None,
    diagnostic: str | None,
    choose: Sequence[str],
    no_prompts: bool,
    partial: bool,
    workers: int | None,
    model: Sequence[str] | None,
    family: Sequence[str] | None,
) -> None:
    """Write the report: one HTML file that works offline."""
    from attnlake import api

    if not chart and (choose or (layer, n, diagnostic) != (None, None, None)):
        raise click.UsageError("--layer, --n, --diagnostic and --choose go with --chart.")
    if chart and no_prompts:
        raise click.UsageError("--no-prompts is for the whole report, so it does not go with --chart.")
    if not all("=" in each for each in choose):
        raise click.UsageError("--choose is written MENU=VALUE.")
    if len({each.partition("=")[0] for each in choose}) < len(choose):
        raise click.UsageError("--choose sets one menu twice. A chart shows one value of each.")
    if chart:
        output, chosen = output or f"{chart}.png", dict(each.split("=", 1) for each in choose)
        drawn = api.chart(
            lake,
            chart,
            model=model,
            family=family,
            layer=layer,
            n=n,
            diagnostic=diagnostic,
            choose=chosen,
            partial=partial,
        )
        api.save_chart(drawn, output, lake=lake)
    else:
        with _progress() as progress:
            output = api.report(
                lake,
                output,
                workers=workers,
                progress=progress,
                model=model,
                family=family,
                partial=partial,
                prompts=not no_prompts,
            )
    click.echo(output)


@main.command()
@_options(_LAKE, _ONE_KEY)
@_adding_up("--layers", help="Hold only these, in finer detail: 12 or 1:30:5.  [default: all]")
@click.option("--output", default="inspect.html", show_default=True, metavar="FILE")
@_WORKERS
def inspect(
    lake: str,
    output: str,
    model: str | None,
    family: str | None,
    realization: int,
    n: int | None,
    layer: int | None,
    layers: str | None,
    workers: int | None,
) -> None:
    """Write a page that shows which tokens of one prompt attend to which."""
    from attnlake import api

    with _progress() as progress:
        api.inspect(
            lake,
            output,
            model=model,
            family=family,
            realization=realization,
            n=n,
            layer=layer,
            layers=layers,
            workers=workers,
            progress=progress,
        )
    click.echo(output)


@main.command()
@_options(_LAKE, _ONE_KEY)
@click.option(
    "--output", default="graph.html", show_default=True, help="An .html, .png, .svg, .pdf or .graphml file."
)
@click.option("--kappa", default=2.5, show_default=True, help="Draw the edges above κ/n.")
@click.option("--iterations", default=100, show_default=True)
@click.option("--jitter", default=0.0, show_default=True, help="Noise added to the starting spiral.")
@_choice("--method", ["energy", "force"], "The layout.", default="energy", show_default=True)
@click.option(
    "--color",
    "--colour",
    type=click.Choice(get_args(Colouring)),
    default="state",
    show_default=True,
)
@_choice("--sheet", get_args(Sheet), "Draw the graph several times as this setting varies.")
def graph(
    lake: str,
    output: str,
    model: str | None,
    family: str | None,
    realization: int,
    n: int | None,
    layer: int | None,
    kappa: float,
    iterations: int,
    jitter: float,
    method: "Method",
    color: Colouring,
    sheet: Sheet | None,
) -> None:
    """Draw one token graph."""
    from attnlake import api

    api.graph(
        lake,
        output,
        model=model,
        family=family,
        realization=realization,
        n=n,
        layer=layer,
        kappa=kappa,
        iterations=iterations,
        jitter=jitter,
        method=method,
        color=color,
        sheet=sheet,
    )
    click.echo(output)


@main.command()
@click.option("--model", help=f"A hub name or a folder.  [default: {DEFAULT_MODEL}]")
@_flags(DECLARED[name] for name in ModelOptions.__annotations__ if name not in ("model", "label"))
def check(**options: Unpack[ModelOptions]) -> None:
    """Say whether a model gives right numbers on this machine. Exits with 1 if not."""
    from attnlake import api

    result = api.check(**options)
    click.echo(result)
    sys.exit(0 if result.passed else 1)


@main.command()
@_LAKE
def status(lake: str) -> None:
    """Show what is ingested, computed and pending, with sizes."""
    from attnlake import api

    found = api.status(lake)
    if found.keys:
        sizes = found.families["bytes"].map_elements(format_bytes).alias("size")
        _print_frame(found.families.drop("bytes").with_columns(sizes))
    click.echo(
        f"\n{found.location}: {found.keys:,} keys ({found.pending_keys:,} pending) in {found.captures:,} "
        f"captures; tensors {format_bytes(found.tensor_bytes)}, tables {format_bytes(found.table_bytes)}, "
        f"catalog {format_bytes(found.catalog_bytes)}."
    )
    if found.leftover_bytes:
        click.echo(f"{format_bytes(found.leftover_bytes)} is in flight, or left over and reclaimed in time.")
    if found.damaged_bytes:
        click.echo(f"{format_bytes(found.damaged_bytes)} was set aside in damaged/, which you may delete.")


@main.command()
@_LAKE
@click.option("--repair", is_flag=True, help="Set damaged entries aside, to be made again.")
def verify(lake: str, repair: bool) -> None:
    """Check every byte. Exits with 1 if damage remains."""
    from attnlake import api

    with _progress() as progress:
        result = api.verify(lake, repair=repair, progress=progress)
    click.echo(result)
    sys.exit(1 if result.problems and not repair else 0)


@main.command()
@_options(_LAKE, _KEY_FILTERS)
@click.option("--remove", is_flag=True, help="Delete the keys and their table rows too.")
@click.option("--yes", is_flag=True, help="Do not ask.")
def prune(
    lake: str,
    model: Sequence[str] | None,
    family: Sequence[str] | None,
    realization: str | None,
    lengths: str | None,
    remove: bool,
    yes: bool,
) -> None:
    """Free the tensors of some keys, or all. Their tables stay queryable."""
    from attnlake import api

    def confirm(plan: object) -> bool:
        click.echo(plan, err=True)
        return yes or click.confirm("Go on?", abort=True, err=True)

    done = api.prune(
        lake,
        model=model,
        family=family,
        realization=realization,
        lengths=lengths,
        remove=remove,
        confirm=confirm,
    )
    if done and done.keys:
        click.echo(f"{'Removed' if remove else 'Pruned'} {len(done.keys):,} keys.")
    else:
        click.echo("No key matches.")


@main.command()
@click.argument("other")
@_options(_LAKE, _KEY_FILTERS)
@click.option("--no-tensors", is_flag=True, help="Take only the tables, which are small.")
@click.option(
    "--inputs-only", is_flag=True, help="Take only the states and texts, to start a lake on the same inputs."
)
def merge(
    other: str,
    lake: str,
    model: Sequence[str] | None,
    family: Sequence[str] | None,
    realization: str | None,
    lengths: str | None,
    no_tensors: bool,
    inputs_only: bool,
) -> None:
    """Take in what the lake OTHER has and this one lacks, or a piece of that."""
    from attnlake import api

    with _progress() as progress:
        result = api.merge(
            lake,
            other,
            model=model,
            family=family,
            realization=realization,
            lengths=lengths,
            tensors=not no_tensors,
            inputs_only=inputs_only,
            progress=progress,
        )
    click.echo(result)


@main.command()
@_LAKE
@click.option(
    "--now", is_flag=True, help="Delete replaced files at once, not in a day. Open readers will fail."
)
def compact(lake: str, now: bool) -> None:
    """Rewrite small files into larger ones."""
    from attnlake import api

    with _progress() as progress:
        result = api.compact(lake, now=now, progress=progress)
    click.echo(result)
    if result.replaced and not now:
        click.echo(
            "The old files stay for a day, for readers that have them open. --now deletes them.", err=True
        )


if __name__ == "__main__":
    main()
