"""The columns that the view `results` has for a lake's own fields, tags and labels."""

from collections import Counter
from typing import NamedTuple

import duckdb

from attnlake.queries import schema
from attnlake.queries.stored import identifier, quote

VIEW = "results"
READS = ("stored.records", "stored.tags", "labels")
"""The tables and views that the columns come from."""


class _Place(NamedTuple):
    relation: str
    name: str
    """The column that holds a label's name."""
    owner: str
    number: str = "number"


_PLACES = {
    "records": _Place("stored.records", "field", "family, realization"),
    "tags": _Place("stored.tags", "tag", "model, family, realization", "try_cast(value as double)"),
    "labels": _Place("labels", "label", "model, family, realization, n"),
}
# A column is of numbers only if they lose nothing: an id's zeros or digits, or version 1.1 against 1.10.
_TYPES = """
    select {name}, case
        when bool_and(lower(value) in ('true', 'false')) then 'value::boolean'
        when bool_or(regexp_matches(value, '^\\s*[-+]?0\\d')) then 'value'
        when bool_and(coalesce(try_cast(value as bigint)::varchar = value, false)) then 'value::bigint'
        when bool_or(regexp_full_match(value, '[-+]?\\d{{16,}}')) then 'value'
        when bool_and(coalesce(isfinite({number}), false))
            and count(distinct value) = count(distinct {number}) then '{number}'
        else 'value'
    end
    from {relation} group by all order by all"""


class LabelColumn(NamedTuple):
    place: str
    label: str
    value: str
    """The SQL that gives the label's value its type."""
    name: str
    """The column's name. If another column has the label's, it starts with the place: `records.text`."""

    @property
    def meaning(self) -> str:
        return f"The {_PLACES[self.place].name} `{self.label}` of the view `{self.place}`."


def find(connection: duckdb.DuckDBPyConnection) -> list[LabelColumn]:
    """Return a column for each field, tag and label. SQL does not tell names apart by their case."""
    taken = connection.sql(f"from {VIEW}").columns
    found = [
        (place, label, value)
        for place, where in _PLACES.items()
        for label, value in connection.sql(_TYPES.format(**where._asdict())).fetchall()
    ]
    uses = Counter(name.lower() for name in (*taken, "", *(label for _, label, _ in found)))
    columns, given = [], {name.lower() for name in taken}
    for place, label, value in found:
        name = label if uses[label.lower()] == 1 else f"{place}.{label}"
        while name.lower() in given:
            name += "_"
        given.add(name.lower())
        columns.append(LabelColumn(place, label, value, name))
    return columns


def add(connection: duckdb.DuckDBPyConnection, columns: list[LabelColumn]) -> None:
    """Replace the view `results`, as its SQL file has it, by one that has the lake's labels too."""
    own = connection.sql(f"from {VIEW}").columns
    selected, after_response = [f"own.{name}" for name in own], own.index("response") + 1
    selected[after_response:after_response] = [
        f"{each.place}.column_{index} as {identifier(each.name)}" for index, each in enumerate(columns)
    ]
    joins = [_join(place, columns) for place in dict.fromkeys(each.place for each in columns)]
    body = schema.statements()[VIEW].removeprefix(f"create view {VIEW} as")
    query = f"select {', '.join(selected)} from ({body}) as own {' '.join(joins)} order by 1, 2, 3, 4"
    connection.execute(f"create or replace view {VIEW} as {query}")


def _join(place: str, columns: list[LabelColumn]) -> str:
    where = _PLACES[place]
    cells = [
        f"any_value(case when {where.name} = {quote(each.label)} then {each.value} end) as column_{index}"
        for index, each in enumerate(columns)
        if each.place == place
    ]
    rows = f"select {where.owner}, {', '.join(cells)} from {where.relation} group by {where.owner}"
    return f"left join ({rows}) as {place} using ({where.owner})"
