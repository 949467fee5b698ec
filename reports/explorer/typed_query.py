"""The SQL page: a query that the user typed, its result as a table or a chart, and its downloads."""

import io
import re

import polars as pl

from attnlake.queries import formats, schema
from attnlake.queries.confined import Answer, Question
from attnlake.queries.reference import USER_TABLE_COMMENT
from attnlake.queries.results import with_plain_numbers
from attnlake.queries.schema import View
from attnlake.reports.charts.plot import Plot
from attnlake.reports.explorer.address import Address
from attnlake.reports.explorer.live_lake import Moment
from attnlake.reports.explorer.page import Figure, Page, Table, by_row
from attnlake.store.errors import AttnlakeError, PendingError

TABLE_ROWS, CHART_ROWS, DOWNLOAD_ROWS = 200, 10_000, 1_000_000


def page(moment: Moment, address: Address) -> Page:
    query = address.get("query") or ""
    own = [View(name, USER_TABLE_COMMENT, {}) for name in moment.user_tables]
    views = sorted([*schema.views(), *own], key=lambda view: view.name != "results")
    values: dict[str, object] = {"query": query, "views": views, "table": None}
    if not query.strip():
        return Page("SQL", values)
    x, y = address.get("x"), address.get("y")
    try:
        answer = _ask(moment, address, CHART_ROWS if x and y else TABLE_ROWS)
        values |= {
            "table": _table(query, answer, TABLE_ROWS),
            "is_cut": answer.has_more_rows or len(answer.rows) > TABLE_ROWS,
            "advice": answer.advice,
            "meanings": _meanings(query, answer.rows.column_names),
        }
        # A chart's columns may be left over from an earlier query.
        has_chart = x and y and {x, y} <= set(answer.rows.column_names)
        return Page("SQL", values, _figure(moment, address, query, answer) if has_chart else None)
    except AttnlakeError as error:
        message = str(error).replace(
            PendingError.FIX, "Run `attnlake compute`, or tick “Use the rows so far”."
        )
        return Page("SQL", values, error=message)


def download(moment: Moment, address: Address, form: str) -> bytes:
    """Return the whole result as a file. One that is too long is refused, and never cut short."""
    answer, file = _ask(moment, address, DOWNLOAD_ROWS), io.BytesIO()
    if answer.has_more_rows:
        raise AttnlakeError(
            f"The result has over {DOWNLOAD_ROWS:,} rows. Save it with `attnlake sql --output FILE`."
        )
    formats.save(answer.rows.to_reader(formats.BATCH_ROWS), file, form, raw=False)
    return file.getvalue()


def _ask(moment: Moment, address: Address, most_rows: int) -> Answer:
    return moment.typed_queries.ask(
        Question(address.get("query") or "", most_rows, bool(address.get("partial")))
    )


def _table(query: str, answer: Answer, most_rows: int) -> Table:
    try:
        columns = [column.to_pylist() for column in answer.rows.slice(0, most_rows).columns]
    except (ValueError, OverflowError) as error:  # Such as a date after the year 9999.
        raise AttnlakeError(f"A value cannot be shown: {error}. Cast its column with ::varchar.") from error
    return Table(query, answer.rows.column_names, list(zip(*columns, strict=True)))


def _meanings(query: str, columns: list[str]) -> dict[str, str]:
    """Return what the columns mean, if the query gives all the columns of one view."""
    plain = re.match(r"\s*(?:select \* )?from (\w+)\s*(?:$|where|order|limit)", query, re.IGNORECASE)
    view = next((view for view in schema.views() if plain and view.name == plain[1].lower()), None)
    return {name: view.meanings[name] for name in columns if view and name in view.meanings}


def _figure(moment: Moment, address: Address, query: str, answer: Answer) -> Figure:
    if answer.has_more_rows:
        raise AttnlakeError(f"A chart takes at most {CHART_ROWS:,} rows. Group the rows, or add a `limit`.")
    x, y, color = (address.get(role) or "" for role in ("x", "y", "color"))
    plot = Plot(
        x, y, color if color in answer.rows.column_names else None, None, None, None, None, None, None
    )
    chart = plot.draw(with_plain_numbers(pl.DataFrame(answer.rows)), moment.catalog)
    links = _table(query, answer, CHART_ROWS).links
    caption = "Click a point to open its prompt." if links else ""
    return Figure(chart, query, by_row(links), caption=caption)
