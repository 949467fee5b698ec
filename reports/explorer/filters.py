"""The filters of the Prompts page, as they stand in its address and as conditions on the view `results`."""

import math
import re
from dataclasses import dataclass

from attnlake.queries.stored import identifier, quote
from attnlake.reports.explorer.address import Address
from attnlake.reports.explorer.live_lake import Moment
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import suggest

NO_VALUE = "(none)"
"""What stands for a null, in a filter and on a chart."""
TESTS = ("is", "is not", "contains", "at least", "at most", "below")
_FEW = 30
_SIGNS = {"at least": ">=", "at most": "<=", "below": "<"}


@dataclass(frozen=True)
class Column:
    """A column of the view `results`."""

    name: str
    is_number: bool
    is_integer: bool

    @classmethod
    def named(cls, name: str, moment: Moment) -> "Column":
        if (kind := moment.columns.get(name)) is None:
            raise AttnlakeError(f"No prompt has a value for {name!r}. {suggest(name, moment.columns)}")
        return cls(name, kind.is_numeric(), kind.is_integer())

    @property
    def sql(self) -> str:
        return identifier(self.name)

    @property
    def as_text(self) -> str:
        return f"coalesce({self.sql}::varchar, {quote(NO_VALUE)})"


@dataclass(frozen=True)
class Filter:
    """One test of one column. In an address it is written `TEST:COLUMN=VALUE`."""

    column: Column
    test: str
    value: str

    @property
    def setting(self) -> tuple[str, str]:
        return f"{self.test}:{self.column.name}", self.value

    @property
    def sql(self) -> str:
        column = self.column
        if self.test == "contains":
            return f"contains(lower({column.sql}::varchar), lower({quote(self.value)}))"
        if self.test in _SIGNS:
            return f"{column.sql} {_SIGNS[self.test]} {self._number()}"
        if self.value == NO_VALUE or not column.is_number:
            return f"{column.as_text} {'=' if self.test == 'is' else '<>'} {quote(self.value)}"
        return f"{column.sql} {'=' if self.test == 'is' else 'is distinct from'} {self._number()}"

    def _number(self) -> str:
        if not self.column.is_number:
            raise AttnlakeError(f"The column {self.column.name!r} holds text. Test it with is or contains.")
        number = self.value.strip()
        if not (
            re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", number, re.ASCII)
            and math.isfinite(float(number))
        ):
            raise AttnlakeError(f"The column {self.column.name!r} holds numbers, and {number!r} is not one.")
        return number

    def __str__(self) -> str:
        return f"{self.column.name} {self.test} {self.value}"


def filters_in(address: Address, moment: Moment) -> list[Filter]:
    named = ((*name.partition(":"), value) for name, value in address.settings)
    return [
        Filter(Column.named(column, moment), test, value) for test, _, column, value in named if test in TESTS
    ]


def where(filters: list[Filter], search: str | None) -> str:
    """Return the condition that all the filters and the search make. Several `is` of one column are `or`."""
    groups: dict[object, list[str]] = {}
    for each in filters:
        groups.setdefault(each.column if each.test == "is" else each, []).append(each.sql)
    conditions = [tests[0] if len(tests) == 1 else f"({' or '.join(tests)})" for tests in groups.values()]
    if search:
        conditions.append(f"contains(lower(concat_ws(chr(10), text, response)), lower({quote(search)}))")
    return "\n    and ".join(conditions) or "true"


def few_values(moment: Moment) -> dict[str, list[str]]:
    """Return the values in the whole lake, in order and as text, of each column that has only a few."""
    estimates = ", ".join(f"approx_count_distinct({identifier(name)})" for name in moment.columns)
    counts = moment.sql(f"select {estimates} from results")
    few = [
        Column.named(name, moment)
        for name, count in zip(moment.columns, counts.row(0), strict=True)
        if count <= _FEW
    ]
    return {
        column.name: moment.sql(
            f"select {column.as_text} from results group by {column.sql} order by {column.sql}"
        )
        .to_series()
        .to_list()
        for column in few
    }
