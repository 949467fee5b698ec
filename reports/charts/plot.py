"""A chart of any query's result, for `sql --x … --y …` and `api.plot`."""

from dataclasses import astuple, dataclass

import altair as alt
import polars as pl

from attnlake.reports.charts.palette import Palette
from attnlake.reports.charts.style import INK, Chart, with_theme
from attnlake.store.catalog.state import Catalog
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import counted, require_whole_characters, suggest

_MOST_ROWS = 100_000
_ROLES = ("x", "y", "color", "low", "high", "error")


@dataclass(frozen=True)
class Plot:
    """The columns to put on the axes, in the colours and in the band, and the chart's titles."""

    x: str
    y: str
    color: str | None
    low: str | None
    high: str | None
    error: str | None
    x_title: str | None
    y_title: str | None
    title: str | None

    def __post_init__(self) -> None:
        require_whole_characters(astuple(self), "the chart's options")
        if bool(self.low) != bool(self.high) or (self.low and self.error):
            raise AttnlakeError("For a band, give both --low and --high, or else --error alone.")

    @property
    def _columns(self) -> dict[str, str]:
        return {role: getattr(self, role) for role in _ROLES if getattr(self, role)}

    def _fields(self, frame: pl.DataFrame) -> dict[str, str]:
        """Return the field of the chart's data that holds each of the frame's columns."""
        roles = {column: role for role, column in self._columns.items()}
        return {column: roles.get(column, f"other_{place}") for place, column in enumerate(frame.columns)}

    def draw(self, frame: pl.DataFrame, catalog: Catalog) -> Chart:
        """Draw the frame: points if an x has several y of one colour, else lines, or bars if x is text."""
        data = self._data(frame)
        numeric = {role: dtype.is_numeric() for role, dtype in data.schema.items() if role in _ROLES}
        kinds = {
            role: "Q" if numeric[role] and (role != "color" or data[role].n_unique() > 10) else "N"
            for role in numeric
        }
        has_one_y = data.select(role for role in ("x", "color") if role in numeric).is_unique().all()
        is_bars = has_one_y and not numeric["x"] and numeric["y"]
        x_title, y_title = self.x_title or self.x, self.y_title or self.y
        x = alt.X(f"x:{kinds['x']}", title=x_title)
        x = x.scale(zero=False) if numeric["x"] else x.sort(None).axis(labelAngle=-30)

        def y(field: str) -> alt.Y:
            channel = alt.Y(f"{field}:{kinds[field]}", title=y_title)
            return channel.scale(zero=False) if numeric["y"] and not is_bars else channel

        rows = data.with_row_index("row").to_dicts()  # The explorer finds a point's key by its row.
        base: Chart = alt.Chart(alt.InlineData(values=rows), width=560, height=320).encode(x)
        if self.color:
            is_family = self.color == "family"
            scale = Palette(catalog).scales(data["color"].drop_nulls())[0] if is_family else alt.Scale()
            colour = alt.Color(f"color:{kinds['color']}", title=self.color, scale=scale)
            base = base.encode(colour.legend(symbolOpacity=1))
            base = base.encode(xOffset="color:N") if is_bars and self.color != self.x else base
        if is_bars:
            chart = base.mark_bar()
        else:
            chart = base.mark_line(point=True) if has_one_y else base.mark_point(filled=True)
        tooltip = [
            alt.Tooltip(f"{field}:{'Q' if data[field].dtype.is_float() else 'N'}", title=name)
            for name, field in self._fields(frame).items()
        ]
        chart = chart.encode(y("y"), tooltip=tooltip)
        if "low" in data.columns:
            band = base.encode(y("low"), y2="high:Q")
            if is_bars:
                chart += band.mark_rule().encode(color=alt.value(INK))
            else:
                chart = (band.mark_area(opacity=0.2) if has_one_y else band.mark_rule()) + chart
        names = data["color"].drop_nulls().cast(pl.String) if self.color else ()
        return with_theme(chart, self.title or f"{y_title} against {x_title}", legend=names)

    def _data(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return the chart's columns, named by role: Vega-Lite misreads dots and brackets in a name."""
        for role, column in self._columns.items():
            if column not in frame.columns:
                raise AttnlakeError(f"The result has no column {column!r}. {suggest(column, frame.columns)}")
            frame = frame.with_columns(_as_numbers(frame[column]))
            is_of_band = (self.low or self.error) and role not in ("x", "color")
            if is_of_band and not frame[column].dtype.is_numeric():
                raise AttnlakeError(f"A band needs numbers, and {column!r} has none. Give another --{role}.")
        if not 0 < frame.height <= _MOST_ROWS:
            rows = counted(frame.height, "row")
            raise AttnlakeError(f"The query gave {rows}. Change it to give 1 to {_MOST_ROWS:,} for a chart.")
        columns = {field: column for column, field in self._fields(frame).items()} | self._columns
        data = pl.DataFrame({field: _finite_or_text(frame[column]) for field, column in columns.items()})
        if not self.error:
            return data
        middle = pl.col("y").cast(pl.Float64)
        return data.with_columns(low=middle - pl.col("error"), high=middle + pl.col("error"))


def _as_numbers(column: pl.Series) -> pl.Series:
    """Return a column of text, such as a tag's values, as numbers if each text is a number of its own."""
    if column.dtype != pl.String or column.str.contains(r"^[-+]?0\d").any():
        return column
    for dtype in (pl.Int32, pl.Float64):
        numbers = column.cast(dtype, strict=False)
        if numbers.is_finite().sum() == column.count() > 0 and numbers.n_unique() == column.n_unique():
            return numbers
    return column


def _finite_or_text(column: pl.Series) -> pl.Series:
    if column.dtype.is_float():
        return column.set(~column.is_finite().fill_null(True), None)
    if column.dtype.is_numeric():
        return column
    return pl.Series([None if value is None else str(value) for value in column.to_list()], dtype=pl.String)
