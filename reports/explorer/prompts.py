"""The Prompts page: the view `results`, with a search, filters, sorting and a plot."""

import math

from attnlake.queries.stored import identifier
from attnlake.reports.explorer.address import Address
from attnlake.reports.explorer.filters import TESTS, Column, few_values, filters_in, where
from attnlake.reports.explorer.live_lake import Moment
from attnlake.reports.explorer.page import Page, Table
from attnlake.reports.explorer.prompt_plot import BRUSH_SETTINGS, PromptPlot
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import Key

_ROWS = 50


def page(moment: Moment, address: Address) -> Page:
    if not moment.columns:
        raise AttnlakeError("The lake has no prompts yet. `attnlake run` or `attnlake ingest` adds some.")
    filters, search = filters_in(address, moment), address.get("search")
    plot = PromptPlot.at(address, moment, where(filters, search))
    brushed = plot.brushed
    condition = where([*filters, *brushed], search)
    count = moment.sql(f"select count(*) from results where {condition}").item()
    pages = max(1, math.ceil(count / _ROWS))
    number = min(address.whole_number("page") or 1, pages)
    # The prompt and the plotted columns come first, where they are seen without scrolling.
    leading = ["text", "response", *(column.name for column in plot.columns.values()), *Key._fields]
    names = dict.fromkeys(name for name in (*leading, *moment.columns) if name in moment.columns)
    columns = ", ".join(identifier(name) for name in names if name != "history_id")
    query = f"select {columns}\nfrom results\nwhere {condition}\norder by {_order(address, moment)}"
    rows = moment.sql(f"{query} limit {_ROWS} offset {(number - 1) * _ROWS}")
    figure, error = None, None
    try:
        figure = plot.figure()
    except AttnlakeError as refusal:
        error = str(refusal)
    first_page = address.set(page=None)
    values = {
        "table": Table.of(query, rows),
        "count": count,
        "number": number,
        "pages": pages,
        "plot": plot,
        "filters": filters,
        "brushed": brushed,
        "tests": TESTS,
        "suggestions": few_values(moment),
        "first_page": first_page,
        "unbrushed": first_page.adding([], instead_of=BRUSH_SETTINGS),
    }
    return Page("Prompts", values, figure, error)


def _order(address: Address, moment: Moment) -> str:
    """Return the order of the rows. Ties go by the key, so that no row is on two pages."""
    by_key = ", ".join(Key._fields)
    if not (name := address.get("sort")):
        return by_key
    direction = " desc" if address.get("descending") else ""
    return f"{Column.named(name, moment).sql}{direction} nulls last, {by_key}"
