"""A chart's menus, and what a reader can pick in it. The page finds both in the chart's `usermeta`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import altair as alt
import polars as pl

from attnlake.reports.style import Chart, finish, noting, with_variables
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import suggest


def choose(
    chart: Chart,
    frame: pl.DataFrame,
    columns: Sequence[str],
    title: str,
    *,
    left_to_chart: Sequence[str] = (),
    remarks: Sequence[str] = (),
    legend: Iterable[str] = (),
) -> Chart:
    """Show one value of each column at a time, under a title that names them.

    Text and realizations start at the first, other numbers at the largest. The page keeps each menu to what
    the ones before it allow. For some columns, the filtering by `pick_COLUMN` may be left to the chart.
    `remarks` are Vega expressions, for lines under the choices.
    """
    combinations = frame.select(columns).unique(maintain_order=True) if columns else pl.DataFrame()
    starts, captions = _starts(combinations, {}), []
    for column in columns:
        numeric, start = frame[column].dtype.is_numeric(), starts[column]
        options = combinations[column].unique(maintain_order=True)
        menu = alt.binding_select(
            options=(options.sort() if numeric else options).to_list(), name=f"{column} "
        )
        chart = with_variables(
            chart, alt.param(f"pick_{column}", start, bind=menu if len(options) > 1 else alt.Undefined)
        )
        if column not in left_to_chart:
            chart.transform = [{"filter": f"datum.{column} === pick_{column}"}, *_transforms(chart)]
        is_named = numeric or column in left_to_chart
        captions.append(f"'{column} ' + pick_{column}" if is_named else f"pick_{column}")
    lines = [" + ' · ' + ".join(captions), *remarks] if columns else remarks
    return noting(
        finish(chart, title, lines, legend),
        choosers=list(columns),
        combinations=[list(row) for row in combinations.rows()],
    )


def by_choice(
    name: str, columns: Sequence[str], values: Mapping[tuple[Any, ...], Any], otherwise: Any
) -> alt.Parameter:
    """A parameter that follows the menus of those columns. `values` are under the choices that they suit."""
    listed = {"\n".join(map(str, choice)): value for choice, value in values.items() if value != otherwise}
    choice = "join([" + ", ".join(f"pick_{column}" for column in columns) + r"], '\n')"
    place = f"indexof({json.dumps(list(listed))}, {choice})"
    return alt.param(name, expr=f"{json.dumps([otherwise, *listed.values()])}[1 + {place}]")


def picking(field: str, by_legend: bool = False) -> alt.Parameter:
    """A selection of one value of the field. The chart that has it must be passed through `picks`."""
    return alt.selection_point("picked", fields=[field], bind="legend" if by_legend else alt.Undefined)


def picks(chart: Chart, field: str, by_legend: bool = False) -> Chart:
    """Let the page make the selection from a tap or the keyboard too."""
    return noting(chart, picks={"field": field, "byLegend": by_legend})


def starting_at(chart: Chart, chosen: Mapping[str, object]) -> Chart:
    """A chart from `choose`, with some of its menus set."""
    known = chart.usermeta
    menus = {p.name.removeprefix("pick_"): p for p in chart.params if p.name.startswith("pick_")}
    if unknown := [name for name in chosen if name not in menus]:
        others = f"It has: {', '.join(menus)}." if menus else "It has none."
        raise AttnlakeError(f"This chart has no chooser {unknown[0]!r}. {others}")
    combinations = pl.DataFrame(known["combinations"], schema=known["choosers"], orient="row")
    for name in chosen.keys() - known["choosers"]:  # A menu that filters nothing goes with any choice.
        options = pl.DataFrame({name: menus[name].bind.options})
        combinations = combinations.join(options, how="cross", maintain_order="left")
    for name, start in _starts(combinations, chosen).items():
        menus[name].value = start
    return chart


def _starts(combinations: pl.DataFrame, chosen: Mapping[str, object]) -> dict[str, Any]:
    allowed, starts = combinations, {}
    for column, value in chosen.items():
        options = allowed[column].cast(pl.String)
        if str(value) not in options:
            raise AttnlakeError(
                f"It has no {column} {value!r}. {suggest(str(value), options.unique(maintain_order=True))}"
            )
        allowed = allowed.filter(options == str(value))
    for column in allowed.columns:
        values = allowed[column]
        if column == "realization":
            starts[column] = values.min()
        else:
            starts[column] = values.max() if values.dtype.is_numeric() else values[0]
        allowed = allowed.filter(pl.col(column) == starts[column])
    return starts


def _transforms(chart: Chart) -> list[Any]:
    return [] if chart.transform is alt.Undefined else list(chart.transform)
