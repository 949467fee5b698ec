"""The views in `views/*.sql`, and what their headers say of them.

A view opens with its question and its row. Below those, a line `--   column: meaning` explains a column that
the view makes itself. Every other column means what it does in the first table or view that has it, of those
that the view reads.

A line `-- # Topic: command` gives the views after it their topic, and the command that would fill them.
"""

import functools
import re
from dataclasses import dataclass
from importlib import resources
from string import Template

from attnlake.queries.catalog_tables import CATALOG_TABLES
from attnlake.queries.stored import SO_FAR, identifier
from attnlake.store.definitions import tables
from attnlake.store.definitions.columns import FIELDS_HASH, GRAPH, RUN, Columns
from attnlake.store.definitions.variants import WITH_OWN_VIEWS

CREATE_SCHEMAS = "create schema stored; create schema internal; create schema user_tables"

_DEFINITION = re.compile(
    r"(?P<header>(?:^--.*\n)+)create (?:view|macro) (?P<name>\w+)(?:\((?P<parameters>.*?)\))? as"
    r"(?P<body>[\s\S]*?);$",
    re.MULTILINE,
)
_STATEMENT = re.compile(r"^(create (?:view|macro) ([\w.]+)[\s\S]*?);$", re.MULTILINE)
_TOPIC = re.compile(r"^-- # ([^:\n]+)(?:: (.*))?$", re.MULTILINE)
_MEANING = re.compile(r"--   (\w+): (.*)")
RELATION = re.compile(r"\b(?:from|join)\s+([\w.]+)")
_SUMMARIES = {
    "mean": "The mean of `{}` over realizations.",
    "std": "The sample standard deviation of `{}` over realizations; null for one.",
}


@dataclass(frozen=True)
class View:
    name: str
    comment: str
    meanings: dict[str, str]
    parameters: str | None = None
    """The parameters of a table macro, or None for a plain view."""
    topic: str = "Your own"
    command: str | None = None
    """The command that would fill the view, unless it is good for the view to be empty."""

    @property
    def question(self) -> str:
        """The first sentence of the comment."""
        return re.split(r"(?<=[?.]) ", self.comment)[0]

    @property
    def signature(self) -> str:
        return f"{self.name}({self.parameters})" if self.parameters else self.name

    def meaning(self, column: str) -> str:
        stem, _, summary = column.rpartition("_")
        if column not in self.meanings and summary in _SUMMARIES:
            return _SUMMARIES[summary].format(stem)
        return self.meanings[column]


@functools.cache
def script() -> str:
    """Return the SQL of all view files in order. A file with `$prefix` is repeated for variants' views."""
    pieces = []
    for file in sorted((resources.files(__package__) / "views").iterdir(), key=lambda file: file.name):
        template = Template(file.read_text("utf-8"))
        pieces.append(template.substitute(prefix="", graph="", option=""))
        if "prefix" in template.get_identifiers():
            pieces += [
                template.substitute(
                    prefix=each.prefix, graph=f" For {each.meaning}.", option=f" --graph {each.name}"
                )
                for each in WITH_OWN_VIEWS
            ]
    return "\n".join(pieces)


@functools.cache
def views() -> tuple[View, ...]:
    """Return the public views and table macros. The others are in the schema `internal`."""
    known = {f"stored.{name}": meanings_of(table.columns) for name, table in CATALOG_TABLES.items()}
    known |= {f"stored.{name}": meanings_of(table.all_columns) for name, table in tables.BUILT_IN.items()}
    known |= {f"{name}{SO_FAR}": meanings for name, meanings in known.items()}
    found = []
    for definition in _DEFINITION.finditer(script()):
        meanings = meanings_of({**RUN, **GRAPH}) | {"realizations": "How many realizations count."}
        for relation in reversed(RELATION.findall(definition["body"])):
            meanings |= known.get(relation, {})
        lines = definition["header"].splitlines()
        meanings |= _MEANING.findall(definition["header"])
        comment = " ".join(line.removeprefix("--").strip() for line in lines if not _MEANING.match(line))
        known[definition["name"]] = meanings
        topic, command = _TOPIC.findall(script(), 0, definition.start())[-1]
        found.append(
            View(definition["name"], comment, meanings, definition["parameters"], topic, command or None)
        )
    return tuple(found)


def meanings_of(columns: Columns) -> dict[str, str]:
    return {name: column.meaning for name, column in columns.items() if column.meaning}


@functools.cache
def statements() -> dict[str, str]:
    """Return the statement that creates each view and macro, internal ones too, under its name."""
    without_comments = re.sub(r"^ *--.*\n", "", script(), flags=re.MULTILINE)
    return {name: statement for statement, name in _STATEMENT.findall(without_comments)}


def user_view_statements(user_tables: list[str]) -> dict[str, str]:
    found = {}
    for name in user_tables:
        # The join is on the capture and n, and on the fields' hash if the rows were made from fields.
        rows = f"stored.keys_with_fields natural join stored.{tables.user_table(name).name}"
        body = f"select * exclude (capture_id, {FIELDS_HASH}) from {rows}"
        # Always under `user_tables` too, in case a later release takes the name for a view of its own.
        found[f"user_tables.{name}"] = f"create view user_tables.{identifier(name)} as {body}"
        if name not in statements():
            found[name] = f"create view {identifier(name)} as {body}"
    return found
