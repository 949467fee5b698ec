"""A chart's menus, and the picking of a curve or cluster. The page's scripts find both in `usermeta`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import altair as alt
import polars as pl

from attnlake.reports.charts.style import Chart, with_theme, with_usermeta, with_variables
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import suggest


def with_menus(
    chart: Chart,
    frame: pl.DataFrame,
    columns: Sequence[str],
    title: str,
    *,
    unfiltered: Sequence[str] = (),
    remarks: Sequence[str] = (),
    legend: Iterable[str] = (),
) -> Chart:
    """Give a chart its theme and a menu for each column, so that it shows one value of each at a time.

    A menu sets the parameter `pick_COLUMN`, and filters the rows unless its column is in `unfiltered`. The
    heading names the choices. `remarks` are Vega expressions for further lines of the heading.
    """
    combinations = frame.select(columns).unique(maintain_order=True) if columns else pl.DataFrame()
    starts, captions = _starting_values(combinations, {}), []
    for column in columns:
        numeric, start = frame[column].dtype.is_numeric(), starts[column]
        options = combinations[column].unique(maintain_order=True)
        menu = alt.binding_select(options=list(options.sort() if numeric else options), name=f"{column} ")
        variable = alt.param(f"pick_{column}", start, bind=menu if len(options) > 1 else alt.Undefined)
        chart = with_variables(chart, variable)
        if column not in unfiltered:
            later = [] if chart.transform is alt.Undefined else chart.transform
            chart.transform = [{"filter": f"datum.{column} === pick_{column}"}, *later]
        is_named = numeric or column in unfiltered
        captions.append(f"'{column} ' + pick_{column}" if is_named else f"pick_{column}")
    lines = [" + ' · ' + ".join(captions), *remarks] if columns else remarks
    chart = with_theme(chart, title, lines, legend)
    return with_usermeta(chart, menus=list(columns), combinations=[list(row) for row in combinations.rows()])


def menu_variable(
    name: str, columns: Sequence[str], values: Mapping[tuple[Any, ...], Any], otherwise: Any
) -> alt.Parameter:
    """Return a parameter whose value is `values[choice]`, for the present choice in the columns' menus."""
    listed = {"\n".join(map(str, choice)): value for choice, value in values.items() if value != otherwise}
    choice = "join([" + ", ".join(f"pick_{column}" for column in columns) + r"], '\n')"
    place = f"indexof({json.dumps(list(listed))}, {choice})"
    return alt.param(name, expr=f"{json.dumps([otherwise, *listed.values()])}[1 + {place}]")


def pick_selection(field: str, by_legend: bool = False) -> alt.Parameter:
    """Return a selection of one value of the field. Pass the chart that has it through `with_picking`."""
    return alt.selection_point("picked", fields=[field], bind="legend" if by_legend else alt.Undefined)


def with_picking(chart: Chart, field: str, by_legend: bool = False) -> Chart:
    """Let the page set the chart's `pick_selection` from a tap or the keyboard, as well as from a click."""
    return with_usermeta(chart, picks={"field": field, "byLegend": by_legend})


def set_menus(chart: Chart, chosen: Mapping[str, object]) -> Chart:
    """Set some menus of a chart from `with_menus`, and move the others to values that go with them."""
    known = chart.usermeta
    menus = {p.name.removeprefix("pick_"): p for p in chart.params if p.name.startswith("pick_")}
    if unknown := [name for name in chosen if name not in menus]:
        others = f"Its menus are: {', '.join(menus)}." if menus else "It has no menus."
        raise AttnlakeError(f"This chart has no menu {unknown[0]!r}. {others}")
    combinations = pl.DataFrame(known["combinations"], schema=known["menus"], orient="row")
    for name in chosen.keys() - known["menus"]:  # A menu that filters nothing goes with any choice.
        options = pl.DataFrame({name: menus[name].bind.options})
        combinations = combinations.join(options, how="cross", maintain_order="left")
    for name, start in _starting_values(combinations, chosen).items():
        menus[name].value = start
    return chart


def _starting_values(combinations: pl.DataFrame, chosen: Mapping[str, object]) -> dict[str, Any]:
    """Return each menu's value: as chosen, or else the first text or realization, or the largest number."""
    allowed, starts = combinations, {}
    for column, value in chosen.items():
        options = allowed[column].cast(pl.String)
        if str(value) not in options:
            advice = suggest(str(value), options.unique(maintain_order=True))
            raise AttnlakeError(f"This chart has no {column} {value!r}. {advice}")
        allowed = allowed.filter(options == str(value))
    for column in allowed.columns:
        values = allowed[column]
        if column == "realization":
            starts[column] = values.min()
        else:
            starts[column] = values.max() if values.dtype.is_numeric() else values[0]
        allowed = allowed.filter(pl.col(column) == starts[column])
    return starts
