"""The commands, and what they print. Their flags come from the arguments of the calls in `attnlake.api`."""

import importlib.util
import sys
from pathlib import Path

if not __package__:  # Run as `python cli.py` from a clone: its root is the package.
    _spec = importlib.util.spec_from_file_location("attnlake", Path(__file__).with_name("__init__.py"))
    assert _spec is not None
    sys.modules["attnlake"] = importlib.util.module_from_spec(_spec)

import atexit
import errno
import gc
import io
import logging
import shlex
import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import click

from attnlake.store.errors import AttnlakeError, is_full_disk
from attnlake.store.wording import counted, format_bytes

if TYPE_CHECKING:  # Each command imports the API as it runs, so that `attnlake --help` is quick.
    import polars as pl

__all__ = ["main"]


class _Command(click.Command):
    """A command that has, besides its own options, a flag for each argument of some public calls."""

    def __init__(self, *args: Any, calls: Sequence[str] = (), **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._calls_to_read = list(calls or [str(self.name)])
        self._headings: dict[str | None, str] = {}

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        from attnlake import api
        from attnlake.api.flags import flags_of

        while self._calls_to_read:
            for heading, flag in flags_of(getattr(api, self._calls_to_read.pop(0))):
                if flag.name not in self._headings:
                    self._headings[flag.name] = heading
                    self.params.append(flag)
        return super().get_params(ctx)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Refuse an option of one value that is given twice. Click would silently keep the last value."""
        if not ctx.resilient_parsing:
            _, _, given = self.make_parser(ctx).parse_args(list(args))
            for option, count in Counter(given).items():
                is_switch = isinstance(option, click.Option) and option.is_flag and not option.secondary_opts
                if count > 1 and not (option.multiple or is_switch):
                    flags = " or ".join([*option.opts, *option.secondary_opts])
                    raise click.UsageError(f"{flags} is given {count} times, and takes one value.", ctx)
        rest = super().parse_args(ctx, args)
        ctx.params = {name: value for name, value in ctx.params.items() if value is not None}
        return rest

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the options under their headings. The command's own options join the last section."""
        sections: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for option in sorted(self.get_params(ctx), key=lambda option: option.name not in self._headings):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                sections[self._headings.get(option.name) or next(reversed(sections), "Options")].append(
                    record
                )
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


class _ListingCharts(_Command):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from attnlake.reports.figures.index import FIGURES

        with formatter.section("Charts"):
            formatter.write_dl([(figure.name, figure.title) for figure in FIGURES])


class _Notes(logging.Handler):
    """A handler that prints each note only once, since the steps of a study may read the same file."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (note := record.getMessage()) not in self._said:
            self._said.add(note)
            print(note, file=sys.stderr)  # Looked up each time: a live progress bar redirects it.


class _Commands(click.Group):
    """The group of all commands, which prints their notes and turns their errors into short messages."""

    command_class = _Command

    def main(self, *args: Any, **kwargs: Any) -> Any:
        """Write everything in UTF-8, since a redirected stream on Windows would refuse some characters."""
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        # A full garbage collection walks all that torch and transformers define. Python would make many
        # while it imports them and more as it exits, which takes a third of a short command's time.
        gc.set_threshold(*gc.get_threshold()[:2], 1000)
        atexit.register(gc.freeze)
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
            fix = "Check the path and its permissions."
            if is_full_disk(error):
                fix = "Finished work is kept: free some disk space, and run the same command again."
            raise click.ClickException(f"{error}. {fix}") from error
        except AttnlakeError as error:
            raise click.ClickException(str(error)) from error
        finally:
            log.removeHandler(notes)
            log.setLevel(level)


@contextmanager
def _progress() -> Iterator[Callable[[str, int, int], None]]:
    """Show progress as bars in a terminal. A log gets a line at each stage's ends, and every ten seconds."""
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


@contextmanager
def _reading(lake: str) -> Iterator[None]:
    """After a command that only reads, point the `lake.duckdb` of a moved lake at the new place."""
    from attnlake.api.lakes import refreshing

    with refreshing(lake):
        yield


def _print_frame(frame: "pl.DataFrame") -> None:
    from attnlake.queries.formats import format_table

    click.echo(format_table(frame.columns, frame.rows()))


def _refuse_parquet_on_screen(format: str | None, output: object) -> None:
    if format == "parquet" and not output and sys.stdout.isatty():
        raise click.UsageError("Parquet is not for a terminal. Add --output FILE.")


def _standard_input(instead: str) -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise AttnlakeError(f"Standard input is not UTF-8. Convert it, or use {instead} FILE.") from error


def _with_piped_prompt(given: dict[str, Any]) -> dict[str, Any]:
    """Put standard input in the place of a prompt of `-`."""
    if "-" not in given.get("prompt", ()):
        return given
    piped = _standard_input("--prompts")
    return given | {"prompt": [piped if text == "-" else text for text in given["prompt"]]}


_LAKE = click.option(
    "--lake",
    default="lake",
    envvar="ATTNLAKE_LAKE",
    show_default=True,
    show_envvar=True,
    help="A folder, or s3://bucket/path.",
)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="attnlake")
def main() -> None:
    """Run a language model once, keep its attention and hidden states, and ask anything later."""


@main.command()
@click.argument("study", default="quick")
@_LAKE
def run(lake: str, **given: Any) -> None:
    """Ingest, compute, edit and report a study.

    STUDY is quick (the default), paper, causal or a TOML file. The options override it.
    """
    from attnlake import api

    with _progress() as progress:
        result = api.run(lake, progress=progress, **_with_piped_prompt(given))
    if given.get("dry_run"):
        click.echo(result.ingested)
        if result.intervened:
            click.echo(f"Edits: {result.intervened}")
        return
    _print_frame(result.summary.drop("n") if result.summary["n"].is_null().all() else result.summary)
    if result.accuracy.height:
        click.echo()
        _print_frame(result.accuracy)
    for detected in result.detected:
        click.echo(f"\n{detected.title}\n{detected}")
    program = "attnlake" if shutil.which("attnlake") else sys.argv[0] if __package__ else "python cli.py"
    place = "" if lake == "lake" else f" --lake {shlex.quote(lake)}"
    click.echo(f"\nReport: {result.report}")
    query = "select claim, diagnostic, statistic, verdict from findings"
    if result.summary["n"].has_nulls():
        query = (
            "select family, realization, n, fiedler, hfer, logprob from diagnostics natural left join scores"
        )
    if result.accuracy.height:
        query = "select realization, text, right_answer, correct, ended from answers order by all limit 20"
    if result.intervened:
        query = (
            "from effect_summary select family, edit, layer, control, kl_mean order by kl_mean desc limit 20"
        )
    click.echo(f'Try next: {program} sql{place} "{query}"')


@main.command()
@click.argument("study", required=False)
@_LAKE
def ingest(**given: Any) -> None:
    """Run the model, and store its attention and hidden states."""
    from attnlake import api

    with _progress() as progress:
        cost = api.ingest(progress=progress, **_with_piped_prompt(given))
    done = f"Made {counted(cost.captures, 'capture')}"
    if cost.answers:
        done = f"Wrote {counted(cost.answers, 'answer')}, and made {counted(cost.captures, 'capture')}"
    if cost.forecast_passes:
        done += f", and the forecasts of {counted(cost.forecast_passes, 'prompt')}"
    click.echo(cost if given.get("dry_run") else f"{done}. New keys: {cost.new_keys:,} of {cost.keys:,}.")


@main.command()
@click.argument("study", required=False)
@_LAKE
def intervene(**given: Any) -> None:
    """Edit the model, and keep what that does to its predictions.

    It runs on the lake's keys, and fills the view effects. With a STUDY, it runs that study's edits.
    """
    from attnlake import api

    with _progress() as progress:
        work = api.intervene(progress=progress, **given)
    done = f"Ran {counted(work.passes, 'edited pass', 'edited passes')} for {counted(work.keys, 'key')}."
    click.echo(work if given.get("dry_run") else done)


@main.command()
@_LAKE
def compute(**given: Any) -> None:
    """Compute all pending tables, with no model."""
    from attnlake import api

    with _progress() as progress:
        result = api.compute(progress=progress, **given)
    click.echo(result)


@main.command(calls=["export", "plot"])
@click.argument("query", required=False)
@click.option(
    "--file", type=click.Path(dir_okay=False, path_type=Path), help="Read the query from this file."
)
@click.option("--output", metavar="FILE", help="Write here. A chart needs an .html, .svg, .png or .pdf file.")
@click.option("--all", "in_full", is_flag=True, help="With no query, give every view and all its columns.")
@click.option("--describe", metavar="VIEW", help="Give this view's columns, and how to fill it.")
@_LAKE
def sql(
    lake: str,
    query: str | None = None,
    file: Path | None = None,
    output: str | None = None,
    format: str | None = None,
    raw: bool = False,
    partial: bool = False,
    where: str | None = None,
    in_full: bool = False,
    describe: str | None = None,
    **chart: Any,
) -> None:
    """Run a query. With none, list the views that have rows.

    A QUERY of - is read from standard input.
    """
    from attnlake import api
    from attnlake.ingest.files import read_text
    from attnlake.reports.charts.suffixes import CHART_SUFFIXES

    if file:
        if query:
            raise click.UsageError("Give a query or --file, not both.")
        if output and Path(output).resolve() == file.resolve():
            raise click.UsageError("--output would overwrite the query's own file. Give it another name.")
        query = read_text(file)
    elif query == "-":
        query = _standard_input("--file")
        if not query.strip():
            raise click.UsageError("Standard input held no query. Pipe one in, or give it as an argument.")
    if sum(map(bool, (query, in_full, describe))) > 1 or (where and query is None):
        raise click.UsageError("Give only one of a query, --all and --describe. --where goes with a query.")
    is_chart = query is not None and (chart or Path(output or "").suffix.lower() in CHART_SUFFIXES)
    if is_chart and not (output and chart.keys() >= {"x", "y"}):
        raise click.UsageError("A chart needs --x, --y and --output.")
    _refuse_parquet_on_screen(format, output)
    with _reading(lake):
        if query is None:
            click.echo(api.schema(lake, describe) if in_full or describe else api.views(lake))
        elif is_chart and output:
            api.save_chart(api.plot(lake, query, where=where, partial=partial, **chart), output, lake=lake)
        else:
            destination = output or sys.stdout.buffer
            api.export(lake, query, destination, format=format, raw=raw, where=where, partial=partial)


@main.command()
@_LAKE
def compare(lake: str, output: Sequence[str] = (), **given: Any) -> None:
    """Find the measurements that tell groups of keys apart, and what survives the controls."""
    from attnlake import api

    if "by" not in given:
        raise click.UsageError("Missing option '--by'.")
    _refuse_parquet_on_screen(given.get("format"), output)
    table, is_on_screen = io.BytesIO(), not output and given.get("format", "table") == "table"
    with _reading(lake), _progress() as progress:
        result = api.compare(lake, output=output or table, progress=progress, **given)
    click.echo(table.getvalue(), nl=False)  # Only now that the progress bars are done.
    click.echo(f"\n{result}" if is_on_screen else result, err=not (is_on_screen or output))


@main.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@_LAKE
def label(**given: Any) -> None:
    """Add labels that were made elsewhere.

    FILE is a table with family, realization, perhaps model, and a column for each label.
    """
    from attnlake import api

    click.echo(api.label(**given))


@main.command()
@_LAKE
def detect(lake: str, output: Sequence[str] = (), **given: Any) -> None:
    """Find how well a label, such as correct, can be predicted; or use a saved detector."""
    from attnlake import api

    _refuse_parquet_on_screen(given.get("format"), output)
    table, is_on_screen = io.BytesIO(), not output and given.get("format", "table") == "table"
    with _reading(lake), _progress() as progress:
        result = api.detect(lake, output=output or table, progress=progress, **given)
    click.echo(f"{result}\n" if is_on_screen else result, err=not (is_on_screen or output))
    click.echo(table.getvalue(), nl=False)


@main.command(cls=_ListingCharts, calls=["report", "chart"])
@click.option(
    "--chart", metavar="NAME", help="Save this chart alone, to an .html, .svg, .png or .pdf --output."
)
@_LAKE
def report(lake: str, chart: str | None = None, output: str | None = None, **given: Any) -> None:
    """Write the report: one HTML file that works offline."""
    from attnlake import api

    if chart is None:
        if given.keys() & {"layer", "n", "diagnostic", "choose"}:
            raise click.UsageError("--layer, --n, --diagnostic and --choose go with --chart.")
        with _progress() as progress:
            output = api.report(lake, output, progress=progress, **given)
    else:
        if not given.pop("prompts", True):
            raise click.UsageError("--no-prompts is for the whole report, so it does not go with --chart.")
        given.pop("workers", None)
        output, given["choose"] = output or f"{chart}.png", _menu_values(given.get("choose", ()))
        with _reading(lake):
            api.save_chart(api.chart(lake, chart, **given), output, lake=lake)
    click.echo(output)


def _menu_values(typed: Sequence[str]) -> dict[str, str]:
    if not all("=" in each for each in typed):
        raise click.UsageError("A --choose lacks its `=`. Write --choose MENU=VALUE.")
    values = dict(each.split("=", 1) for each in typed)
    if len(values) < len(typed):
        raise click.UsageError("--choose sets one menu twice. A chart shows one value of each.")
    return values


@main.command()
@click.option(
    "--output", default="inspect.html", show_default=True, metavar="FILE", help="The page to write."
)
@_LAKE
def inspect(lake: str, output: str, **given: Any) -> None:
    """Write a page that shows which tokens of one prompt attend to which."""
    from attnlake import api

    with _reading(lake), _progress() as progress:
        api.inspect(lake, output, progress=progress, **given)
    click.echo(output)


@main.command()
@_LAKE
def explore(**given: Any) -> None:
    """Browse the lake: its prompts, its heads and any query. Ctrl-C ends it."""
    from attnlake import api

    with api.explore(**given) as explorer, suppress(KeyboardInterrupt):
        click.echo(explorer.url)
        explorer.wait()


@main.command()
@click.option(
    "--output", default="graph.html", show_default=True, help="An .html, .png, .svg, .pdf or .graphml file."
)
@_LAKE
def graph(lake: str, output: str, **given: Any) -> None:
    """Draw one token graph."""
    from attnlake import api

    api.graph(lake, output, **given)
    click.echo(output)


@main.command()
def check(**given: Any) -> None:
    """Say whether a model gives right numbers on this machine. Exits with 1 if not."""
    from attnlake import api

    result = api.check(**given)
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
    click.echo(f"\n{found}")


@main.command()
@_LAKE
def history(lake: str) -> None:
    """List the commands that have changed the lake, oldest first.

    The view history also has all their options, their files' hashes and the versions.
    """
    from attnlake import api

    with _reading(lake):
        rows = api.history(lake)
    _print_frame(
        rows.select(
            "history_id",
            rows["time"].dt.truncate("1s").alias("time (UTC)"),
            "finished",
            rows["seconds"].round(1),
            "device",
            "command_line",
        )
    )


@main.command()
@click.option("--output", metavar="FILE", help="Write the study here.")
@_LAKE
def recipe(lake: str, output: str | None = None, **given: Any) -> None:
    """Print a study file that makes the chosen keys, by default all, again in an empty lake."""
    from attnlake import api

    with _reading(lake):
        study = api.recipe(lake, output, **given)
    click.echo(output or study.rstrip("\n"))


@main.command()
@click.argument("name")
@_LAKE
def rename(**given: Any) -> None:
    """Give a --model or a --family the new NAME. No model is run."""
    from attnlake import api

    with _progress() as progress:
        keys = api.rename(progress=progress, **given)
    click.echo(f"Renamed {counted(keys, 'key')}.")


@main.command()
@click.argument("tags", nargs=-1)
@_LAKE
def tag(**given: Any) -> None:
    """Add TAGS, each as NAME=VALUE, to the chosen keys, by default all; or --remove some."""
    from attnlake import api

    click.echo(api.tag(**given))


@main.command()
@_LAKE
def verify(lake: str, repair: bool = False) -> None:
    """Check every byte of the lake. Exits with 1 if damage remains."""
    from attnlake import api

    with _progress() as progress:
        result = api.verify(lake, repair=repair, progress=progress)
    click.echo(result)
    sys.exit(1 if result.problems and not repair else 0)


@main.command()
@click.option("--yes", is_flag=True, help="Do not ask.")
@_LAKE
def prune(yes: bool, **given: Any) -> None:
    """Delete the tensors of the chosen keys, by default all. Their tables stay queryable."""
    from attnlake import api

    def confirm(plan: object) -> bool:
        click.echo(plan, err=True)
        return yes or click.confirm("Go on?", abort=True, err=True)

    if done := api.prune(confirm=confirm, **given):
        click.echo(done.outcome)


@main.command()
@click.argument("other")
@_LAKE
def merge(**given: Any) -> None:
    """Copy the keys that the lake OTHER has and this lake lacks."""
    from attnlake import api

    with _progress() as progress:
        result = api.merge(progress=progress, **given)
    click.echo(result)


@main.command()
@_LAKE
def compact(lake: str, now: bool = False) -> None:
    """Rewrite small files into larger ones."""
    from attnlake import api

    with _progress() as progress:
        result = api.compact(lake, now=now, progress=progress)
    click.echo(result)


if __name__ == "__main__":
    main()
