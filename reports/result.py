"""A chart of any query's result."""

from typing import Any

import altair as alt
import polars as pl

from attnlake.reports.style import Chart, Palette, finish
from attnlake.store.catalog.state import Catalog
from attnlake.store.errors import AttnlakeError, suggest

_MOST_ROWS = 100_000


def plot_result(frame: pl.DataFrame, x: str, y: str, color: str | None, catalog: Catalog) -> Chart:
    """Lines where each x has one y for each colour, bars if x is then a category, and otherwise points."""
    fields = {role: column for role, column in (("x", x), ("y", y), ("color", color)) if column}
    for column in fields.values():
        if column not in frame.columns:
            raise AttnlakeError(f"The result has no column {column!r}. {suggest(column, frame.columns)}")
    if not 0 < frame.height <= _MOST_ROWS:
        raise AttnlakeError(
            f"The result has {frame.height:,} rows, and a chart takes 1 to {_MOST_ROWS:,}. Change the query."
        )
    # Renamed, since Vega-Lite gives dots and brackets in a name a meaning.
    numeric = {role: frame[column].dtype.is_numeric() for role, column in fields.items()}
    data = pl.DataFrame({role: _plain(frame[column]) for role, column in fields.items()})
    kinds = {
        role: "Q" if numeric[role] and (role != "color" or data[role].n_unique() > 10) else "N"
        for role in fields
    }
    single = data.drop("y").is_unique().all()
    bars = single and not numeric["x"] and numeric["y"]
    chart: Chart = alt.Chart(alt.InlineData(values=data.to_dicts()), width=560, height=320)
    chart = (
        chart.mark_bar() if bars else chart.mark_line(point=True) if single else chart.mark_point(filled=True)
    )
    free: dict[str, Any] = {"scale": alt.Scale(zero=False)}
    chart = chart.encode(
        x=alt.X(f"x:{kinds['x']}", title=x, **(free if numeric["x"] else {"sort": None})),
        y=alt.Y(f"y:{kinds['y']}", title=y, **(free if numeric["y"] and not bars else {})),
        tooltip=[alt.Tooltip(f"{role}:{kinds[role]}", title=column) for role, column in fields.items()],
    )
    if color:
        scale = (
            Palette.of(catalog).scales(data["color"].drop_nulls())[0] if color == "family" else alt.Scale()
        )
        chart = chart.encode(color=alt.Color(f"color:{kinds['color']}", title=color, scale=scale))
        chart = chart.encode(xOffset="color:N") if bars and color != x else chart
    return finish(chart, f"{y} against {x}")


def _plain(column: pl.Series) -> pl.Series:
    """Finite numbers, or text."""
    if column.dtype.is_float():
        return column.set(~column.is_finite().fill_null(True), None)
    if column.dtype.is_numeric():
        return column
    return pl.Series([None if value is None else str(value) for value in column.to_list()], dtype=pl.String)
