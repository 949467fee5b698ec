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
import logging
import shlex
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

__all__ = ["main"]

_Command = Callable[..., Any]


def _options(*options: Callable[[_Command], _Command]) -> Callable[[_Command], _Command]:
    def apply(command: _Command) -> _Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def _choice(name: str, choices: str, text: str, **settings: Any) -> Callable[[_Command], _Command]:
    return click.option(name, type=click.Choice(choices.split()), help=text, **settings)


def _flag(name: str, text: str) -> Callable[[_Command], _Command]:
    """None unless given, so that a study's own value stands."""
    return click.option(name, is_flag=True, default=None, help=text)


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
    click.option("--model", multiple=True, help="Only these models."),
    click.option("--family", multiple=True, help="Only these families: a,b."),
)
_INGEST = _options(
    _LAKE,
    click.option("--model", help="A hub name or a folder.  [default: HuggingFaceTB/SmolLM2-135M]"),
    click.option("--revision", help="A branch, tag or commit on the hub."),
    click.option("--label", help="The model's name in the lake.  [default: --model]"),
    click.option("--family", help="Families or suites (main, extra, shuffled, three-channel, none): a,b."),
    click.option("--realizations", type=int, metavar="K", help="Realizations 0 to K−1.  [default: 3]"),
    click.option("--lengths", help="Values of n: 60,140 or START:STOP:STEP.  [default: 50:400:50]"),
    click.option("--forecast", help="Values of t to extrapolate from: 20,50, a range, paper or none."),
    click.option(
        "--series", metavar="FILE", help="Your own numbers: CSV, TSV, text, xlsx, Parquet, npy or JSON."
    ),
    click.option("--column", multiple=True, help="Its columns, by name or number; each is a family."),
    _flag("--channels", "Take the columns as the channels of one family."),
    click.option("--group", metavar="COLUMN", help="The id column of a table in long format."),
    _choice("--gaps", "refuse drop interpolate", "What to do with missing values.  [default: refuse]"),
    _choice("--decimal", ". ,", "The decimal mark, where the file leaves it open."),
    click.option("--header/--no-header", default=None, help="Whether the first row holds names."),
    click.option("--skip-rows", type=int, help="Lines to pass over at the top."),
    click.option("--sheet", help="The sheet of a workbook."),
    click.option(
        "--text", metavar="PATH", help="Your own prose or code: a file, a folder, JSON Lines or Parquet."
    ),
    _choice("--clean", "auto prose code", "How to clean the text.  [default: auto]"),
    click.option("--name", help="The family's name.  [default: the file's]"),
    click.option("--window", type=int, help="States (1,000) or characters (12,000) in a realization."),
    click.option("--layers", help="Layers to capture, from 1.  [default: all]"),
    click.option("--tag", multiple=True, metavar="NAME=VALUE", help="A tag to slice by in SQL."),
    click.option("--device", help="cpu, cuda, cuda:INDEX or mps.  [default: the best there is]"),
    _choice("--dtype", "float32 float16 bfloat16", "[default: float32 on a CPU, the checkpoint's on a GPU]"),
    _choice("--bos", "auto always tokenizer none", "How to choose the lead.  [default: auto]"),
    click.option("--lead", metavar="TEXT", help="The text before the first node, special tokens included."),
    _choice("--pool", "last mean", "How a number's tokens become a node.  [default: last]"),
    _choice("--precision", "half single", "How tensors are stored.  [default: as the model ran]"),
    click.option(
        "--gini/--no-gini", default=None, help="Skip Gini for speed, or capture again what lacks it."
    ),
    _flag("--restore", "Capture pruned keys again."),
    _flag("--trust-remote-code", "Let the checkpoint run its own code."),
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
    def invoke(self, ctx: click.Context) -> Any:
        log, notes = logging.getLogger("attnlake"), _Notes()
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
            full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            fix = (
                "Make room; finished work is kept, and the same command resumes."
                if full
                else "Check the path and its permissions."
            )
            raise click.ClickException(f"{error}. {fix}") from error
        except Exception as error:
            from attnlake.store import AttnlakeError

            if isinstance(error, AttnlakeError):
                raise click.ClickException(str(error)) from error
            raise
        finally:
            log.removeHandler(notes)


@contextmanager
def _progress() -> Iterator[Callable[[str, int, int], None]]:
    """Bars in a terminal; in a log, a line at each stage's ends and every ten seconds."""
    if not sys.stderr.isatty():
        started = printed = 0.0

        def line(stage: str, done: int, total: int) -> None:
            nonlocal started, printed
            now = time.monotonic()
            started = started if done else now
            if done in (0, total) or now - printed >= 10:
                printed, left = now, (now - started) * (total - done) / max(done, 1)
                timing = (
                    f", took {now - started:.0f} s" if done == total else f", {left:.0f} s left" * bool(done)
                )
                click.echo(f"{stage}: {done}/{total}{timing}", err=True)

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


def _api() -> Any:
    """Imported late, so that --help is quick."""
    from attnlake import api

    return api


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None and value != ()}


def _print_frame(frame: Any) -> None:
    from attnlake.queries.results import format_table

    click.echo(format_table(frame.columns, frame.rows()))


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="attnlake")
def main() -> None:
    """Run a language model once, keep its attention and hidden states, and ask anything later."""


@main.command()
@click.argument("study", default="quick")
@_INGEST
@_WORKERS
def run(study: str, lake: str, dry_run: bool, workers: int | None, **options: Any) -> None:
    """Ingest, compute and report a study.

    STUDY is quick (the default), paper or a TOML file. The options override it.
    """
    if dry_run:
        click.echo(_api().ingest(lake, study, dry_run=True, **_given(options)))
        return
    with _progress() as progress:
        result = _api().run(lake, study, workers=workers, progress=progress, **_given(options))
    _print_frame(result.summary)
    program = "attnlake" if shutil.which("attnlake") else sys.argv[0] if __package__ else "python cli.py"
    place = "" if lake == "lake" else f" --lake {shlex.quote(lake)}"
    click.echo(f"\nReport: {result.report}")
    click.echo(f'Try next: {program} sql{place} "select claim, diagnostic, statistic, verdict from findings"')


@main.command()
@click.argument("study", required=False)
@_INGEST
@_SHARD
def ingest(study: str | None, lake: str, dry_run: bool, **options: Any) -> None:
    """Run the model, and store its attention and hidden states."""
    with _progress() as progress:
        cost = _api().ingest(lake, study, dry_run=dry_run, progress=progress, **_given(options))
    done = f"{cost.captures:,} captures and {cost.forecast_passes:,} forecast passes"
    click.echo(cost if dry_run else f"Ran {done}; {cost.new_keys:,} of {cost.keys:,} keys are new.")


@main.command()
@_LAKE
@click.option("--lengths", help="Also these n, wherever the captures cover them.")
@_choice("--graph", "numeric", "Also this variant of the graph.")
@click.option("--recompute", is_flag=True, help="Replace the tables that are there.")
@click.option("--device", default="cpu", show_default=True, help="cpu, cuda or cuda:INDEX.")
@_options(_WORKERS, _SCHEDULER, _SHARD)
def compute(lake: str, **options: Any) -> None:
    """Compute all pending tables, with no model."""
    with _progress() as progress:
        result = _api().compute(lake, progress=progress, **options)
    click.echo(result)


@main.command()
@click.argument("query", required=False)
@_LAKE
@click.option(
    "--file", type=click.Path(dir_okay=False, path_type=Path), help="Read the query from this file."
)
@_choice("--format", "table csv json parquet", "[default: by the suffix of --output, or table]")
@click.option("--output", metavar="FILE", help="Write here, not to standard output.")
@click.option("--raw", is_flag=True, help="In CSV, leave text that a spreadsheet would run as it is.")
@click.option("--x", metavar="COLUMN", help="Chart the result, to an .html, .svg, .png or .pdf --output.")
@click.option("--y", metavar="COLUMN")
@click.option("--color", "--colour", metavar="COLUMN")
def sql(
    query: str | None,
    lake: str,
    file: Path | None,
    format: str | None,
    output: str | None,
    raw: bool,
    **axes: str | None,
) -> None:
    """Run a query. With none, list the views and what their columns mean."""
    if file:
        from attnlake.ingest.inputs.files import read_text

        if query:
            raise click.UsageError("Give a query or --file, not both.")
        query = read_text(file)
    if query is None:
        click.echo(_api().schema(lake))
    elif any(axes.values()) or Path(output or "").suffix.lower() in (".html", ".svg", ".png", ".pdf"):
        if not (axes["x"] and axes["y"] and output):
            raise click.UsageError("A chart needs --x, --y and --output.")
        _api().save_chart(_api().plot(lake, query, **axes), output)
    elif format == "parquet" and not output and sys.stdout.isatty():
        raise click.UsageError("Parquet is not for a terminal. Add --output FILE.")
    else:
        _api().export(lake, query, output or sys.stdout.buffer, format=format, raw=raw)


@main.command()
@_options(_LAKE, _FILTERS, _WORKERS)
@click.option("--output", metavar="FILE", help="[default: report.html in the lake]")
@click.option(
    "--chart", metavar="NAME", help="Save this chart alone, to an .html, .svg, .png or .pdf --output."
)
def report(lake: str, output: str | None, chart: str | None, workers: int | None, **filters: Any) -> None:
    """Write the report: one HTML file that works offline."""
    if chart:
        output = output or f"{chart}.png"
        _api().save_chart(_api().chart(lake, chart, **_given(filters)), output)
    else:
        with _progress() as progress:
            output = _api().report(lake, output, workers=workers, progress=progress, **_given(filters))
    click.echo(output)


@main.command()
@_LAKE
@click.option("--model", help="[default: the only one]")
@click.option("--family", help="[default: the only one]")
@click.option("--realization", default=0, show_default=True)
@click.option("--n", type=int, help="[default: the longest up to 500]")
@click.option("--layer", type=int, help="[default: the last]")
@click.option(
    "--output", default="graph.html", show_default=True, help="An .html, .png, .svg, .pdf or .graphml file."
)
@click.option("--kappa", default=2.5, show_default=True, help="Draw the edges above κ/n.")
@click.option("--iterations", default=100, show_default=True)
@click.option("--jitter", default=0.0, show_default=True, help="Noise added to the starting spiral.")
@_choice("--method", "energy force", "The layout.", default="energy", show_default=True)
@click.option(
    "--color",
    "--colour",
    type=click.Choice(["state", "position", "cluster", "energy"]),
    default="state",
    show_default=True,
)
@_choice("--sheet", "iterations jitter kappa", "Draw the graph several times as this setting varies.")
def graph(lake: str, output: str, **options: Any) -> None:
    """Draw one token graph."""
    _api().graph(lake, output, **options)
    click.echo(output)


@main.command()
@click.option("--model", help="A hub name or a folder.  [default: HuggingFaceTB/SmolLM2-135M]")
@click.option("--revision", help="A branch, tag or commit on the hub.")
@click.option("--device", help="cpu, cuda, cuda:INDEX or mps.  [default: the best there is]")
@_choice("--dtype", "float32 float16 bfloat16", "[default: float32 on a CPU, the checkpoint's on a GPU]")
@_choice("--bos", "auto always tokenizer none", "How to choose the lead.  [default: auto]")
@click.option("--lead", metavar="TEXT", help="The text before the first node, special tokens included.")
@_flag("--trust-remote-code", "Let the checkpoint run its own code.")
def check(**options: Any) -> None:
    """Say whether a model gives right numbers on this machine. Exits with 1 if not."""
    result = _api().check(**_given(options))
    click.echo(result)
    sys.exit(0 if result.passed else 1)


@main.command()
@_LAKE
def status(lake: str) -> None:
    """Show what is ingested, computed and pending, with sizes."""
    from attnlake.store.errors import format_bytes

    found = _api().status(lake)
    if found.keys:
        sizes = found.families["bytes"].map_elements(format_bytes).alias("size")
        _print_frame(found.families.drop("bytes").with_columns(sizes))
    click.echo(
        f"\n{found.location}: {found.keys:,} keys ({found.pending_keys:,} pending) in {found.captures:,} "
        f"captures; tensors {format_bytes(found.tensor_bytes)}, tables {format_bytes(found.table_bytes)}."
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
    with _progress() as progress:
        result = _api().verify(lake, repair=repair, progress=progress)
    click.echo(result)
    sys.exit(1 if result.problems and not repair else 0)


@main.command()
@_options(_LAKE, _FILTERS)
@click.option("--realization", help="Only these realizations: 0,2 or 5:19.")
@click.option("--lengths", help="Only these n.")
@click.option("--remove", is_flag=True, help="Delete the keys and their table rows too.")
@click.option("--yes", is_flag=True, help="Do not ask.")
def prune(lake: str, yes: bool, **options: Any) -> None:
    """Free the tensors of some keys, or all. Their tables stay queryable."""

    def confirm(plan: object) -> bool:
        click.echo(plan, err=True)
        return yes or click.confirm("Go on?", abort=True, err=True)

    done = _api().prune(lake, confirm=confirm, **_given(options))
    click.echo(
        f"{'Removed' if done.remove else 'Pruned'} {len(done.keys):,} keys."
        if done.keys
        else "No key matches."
    )


@main.command()
@click.argument("other")
@_LAKE
@click.option(
    "--inputs-only", is_flag=True, help="Take only the states and texts, to start a lake on the same inputs."
)
def merge(other: str, lake: str, inputs_only: bool) -> None:
    """Take in what the lake OTHER has and this one lacks."""
    with _progress() as progress:
        result = _api().merge(lake, other, inputs_only=inputs_only, progress=progress)
    click.echo(result)


if __name__ == "__main__":
    main()
