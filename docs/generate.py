"""Writing the reference pages from the code. Run this file after changing a command or a view."""

import inspect
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

import click

from attnlake import api
from attnlake.cli import main
from attnlake.store import Lake

COMMANDS_OPENING = """\
# Command reference

This page lists every command and option. `docs/generate.py` makes it from the code, and
`attnlake COMMAND --help` prints the same. To learn a job, start from [a guide](../README.md#the-manual).

- The command is `attnlake` once it is installed. In a clone, `python cli.py` works too.
- Results go to standard output, and progress and notes go to standard error. A mistake exits with a code
  other than 0, and names its cause and its fix.
- If you repeat a command, it does only what is still missing.
- An option that is marked with … may be given several times, and its values add up. Any other option is an
  error the second time.
- No `--output` overwrites a file that was ingested, or one of a lake's own files.
"""
SCHEMA_OPENING = """\
# View reference

This page lists every SQL view and column. `docs/generate.py` makes it from the code, and `attnlake sql --all`
prints the same. A *key* is one prompt under one model, written (model, family, realization, n). Only these
views are public, and the schemas `stored` and `internal` are not.
"""


class MarkdownHelp(click.HelpFormatter):
    """A formatter that writes a command's help as Markdown, and refers back to tables that it has written."""

    def __init__(self, context: click.Context, written: dict[str, str]) -> None:
        super().__init__()
        self._command, self._written, self._heading = str(context.command.name), written, ""
        self._repeated = {option.opts[0] for option in context.command.get_params(context) if option.multiple}

    def write_usage(self, prog: str, args: str = "", prefix: str | None = None) -> None:
        self.write(f"\n## {self._command}\n\n`{prog} {args}`\n")

    def write_text(self, text: str) -> None:
        self.write(f"{inspect.cleandoc(text)}\n")

    def write_heading(self, heading: str) -> None:
        self._heading = heading

    def write_dl(self, rows: Iterable[tuple[str, str]], col_max: int = 0, col_spacing: int = 0) -> None:
        lines = [
            f"| `{cell(term)}`{' …' if term.split()[0] in self._repeated else ''} | {cell(meaning)} |\n"
            for term, meaning in rows
            if "--help" not in term
        ]
        table = f"| {self._heading} | |\n|---|---|\n{''.join(lines)}"
        first = self._written.setdefault(table, self._command) if len(lines) > 1 else self._command
        self.write(table if first == self._command else f"{self._heading}: as for [`{first}`](#{first}).\n")


def cell(text: str) -> str:
    return re.sub(r"\s+", " ", text).replace("|", r"\|")


def commands_page() -> str:
    written: dict[str, str] = {}
    parts = [COMMANDS_OPENING, "\n", " · ".join(f"[{name}](#{name})" for name in sorted(main.commands)), "\n"]
    for name, command in sorted(main.commands.items()):
        context = click.Context(command, info_name=f"attnlake {name}")
        formatter = MarkdownHelp(context, written)
        command.format_help(context, formatter)
        parts.append(formatter.getvalue())
    return "".join(parts)


def schema_page() -> str:
    with tempfile.TemporaryDirectory() as folder:
        return f"{SCHEMA_OPENING}\n{api.schema(Lake.create(folder))}"


PAGES = {"commands.md": commands_page, "schema.md": schema_page}

if __name__ == "__main__":
    for name, make in PAGES.items():
        Path(__file__).with_name(name).write_text(make(), "utf-8")
