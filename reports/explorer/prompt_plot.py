"""The plot of the Prompts page. DuckDB counts or thins the prompts, so that a large lake draws as quickly."""

import math
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from attnlake.reports.charts.brushed import Axes, histogram, scatter
from attnlake.reports.charts.palette import Palette
from attnlake.reports.explorer.address import Address
from attnlake.reports.explorer.filters import Column, Filter, few_values
from attnlake.reports.explorer.live_lake import Moment
from attnlake.reports.explorer.page import Figure, Table, by_row
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import counted

BRUSH_SETTINGS = ("x_from", "x_to", "y_from", "y_to")

_MOST_POINTS = 3000
"""Above this many prompts, those of one colour in one cell of a grid are drawn as one point."""
_MOST_CATEGORIES = {"x": 40, "y": 40, "color": 20}
_MOST_NUMBERS_AS_CATEGORIES = 10
_BARS = 50


class _Extent(NamedTuple):
    low: float
    high: float
    distinct: int


@dataclass(frozen=True)
class PromptPlot:
    """A scatter plot of the prompts that meet a condition, or a histogram if it has no column `y`."""

    moment: Moment
    address: Address
    condition: str
    columns: dict[str, Column]
    """The columns in the roles `x`, `y` and `color`. Only `x` is always there."""

    @classmethod
    def at(cls, address: Address, moment: Moment, condition: str) -> "PromptPlot":
        def first_of(*names: str) -> str:
            return next((name for name in names if name in moment.columns), "")

        few_families = len(moment.catalog.families) <= _MOST_CATEGORIES["color"]
        names = {
            "x": address.get("x") or first_of("mean_logprob", "fiedler", "n"),
            "y": address.get("y", first_of("hfer")),
            "color": address.get("color", first_of("correct", "family" if few_families else "")),
        }
        columns = {role: Column.named(name, moment) for role, name in names.items() if name}
        return cls(moment, address, condition, columns)

    @property
    def brushed(self) -> list[Filter]:
        """The filters that the brush puts on the table. Like a bar, it leaves out its upper edge."""
        return [
            Filter(self.columns[role], test, value)
            for role, ends in self._brush.items()
            for test, value in zip(("at least", "below"), ends, strict=True)
        ]

    def figure(self) -> Figure | None:
        """Return the plot, or None if no prompt has the values to draw."""
        count = self.moment.sql(f"select count(*) from results where {self._drawn}").item()
        if not count:
            return None
        extents = {role: self._extent(role) for role in self.columns}
        numeric = {role for role, column in self.columns.items() if column.is_number}
        if "color" in numeric and extents["color"].distinct <= _MOST_NUMBERS_AS_CATEGORIES:
            numeric.remove("color")
        elif "y" not in self.columns:
            numeric.discard("color")  # Bars are stacked by category.
        for role in self.columns.keys() - numeric:
            if (distinct := extents[role].distinct) > _MOST_CATEGORIES[role]:
                raise AttnlakeError(
                    f"The column {self.columns[role].name!r} has {distinct:,} different values, and the plot "
                    f"can show {_MOST_CATEGORIES[role]}. Choose another column, or add a filter."
                )
        brush = {role: (float(low), float(high)) for role, (low, high) in self._brush.items()}
        titles = {role: column.name for role, column in self.columns.items()}
        axes = Axes(
            titles, frozenset(numeric), brush, few_values(self.moment).get(titles.get("color", ""), [])
        )
        left_out = self.moment.sql(f"select count(*) from results where {self.condition}").item() - count
        caption = f"{counted(left_out, 'prompt has', 'prompts have')} no value to draw. " if left_out else ""
        if "y" in self.columns:
            return self._scatter(axes, extents, count, caption)
        return self._histogram(axes, extents["x"], caption)

    @property
    def _brush(self) -> dict[str, tuple[str, str]]:
        ends = {role: (self.address.get(f"{role}_from"), self.address.get(f"{role}_to")) for role in "xy"}
        return {
            role: (low, high) for role, (low, high) in ends.items() if role in self.columns and low and high
        }

    @property
    def _drawn(self) -> str:
        """The condition that a prompt meets if it can be drawn."""
        on_axes = (column for role, column in self.columns.items() if role != "color" and column.is_number)
        return "\n    and ".join([self.condition, *(f"isfinite({column.sql})" for column in on_axes)])

    def _extent(self, role: str) -> _Extent:
        column = self.columns[role]
        ends = f"min({column.sql})::double, max({column.sql})::double" if column.is_number else "0, 0"
        query = f"select {ends}, count(distinct {column.sql}) from results where {self._drawn}"
        return _Extent(*self.moment.sql(query).row(0))

    def _values(self, axes: Axes) -> str:
        """Return the select list that gives each role's values."""
        return ", ".join(
            f"{column.sql if role in axes.numeric else column.as_text} as {role}"
            for role, column in self.columns.items()
        )

    def _scatter(self, axes: Axes, extents: dict[str, _Extent], count: int, caption: str) -> Figure:
        points = (
            f"select model, family, realization, n, {self._values(axes)}, left(text, 80) as text\n"
            f"from results\nwhere {self._drawn}"
        )
        query = f"{points}\norder by model, family, realization, n"
        if count > _MOST_POINTS:
            query = (
                f"with points as (\n{points}\n)\n"
                "select unnest(min(points)), count(*) as prompts\nfrom points\n"
                f"group by {_cells(axes, extents)}\norder by all"
            )
            caption += (
                f"With over {_MOST_POINTS:,} prompts, those that lie close together are drawn as one larger "
                "point, which opens the first of them. Zoom in to see each. "
            )
        rows = self.moment.sql(query)
        links = by_row(Table.of(query, rows).links)
        caption += "Click a point to open its prompt." + (
            " Drag to filter the table." if axes.brushable else ""
        )
        return Figure(scatter(rows, axes, Palette(self.moment.catalog)), query, links, caption=caption)

    def _histogram(self, axes: Axes, extent: _Extent, caption: str) -> Figure:
        x, colour = self.columns["x"], ", color" if "color" in self.columns else ""
        points = f"with points as (\nselect {self._values(axes)}\nfrom results\nwhere {self._drawn}\n)"
        base = self.address.set(page=None)
        if x.is_number:
            edges = ", ".join(f"{edge:f}" for edge in bar_edges(extent.low, extent.high, x.is_integer))
            query = (
                f"{points},\nbars as (\nselect low, lead(low) over (order by low) as high\n"
                f"from unnest([{edges}]::double[]) as edges(low)\n)\n"
                f"select low, high{colour}, count(*) as prompts\nfrom points\n"
                "asof join bars on x >= low\ngroup by all\norder by all"
            )
            rows = self.moment.sql(query)
            links = [base.set(x_from=low, x_to=high) for low, high in rows["low", "high"].rows()]
            caption += "Click a bar, or drag over several, to filter the table."
        else:
            query = (
                f"{points}\nselect x{colour}, count(*) as prompts\nfrom points\ngroup by all\norder by all"
            )
            rows = self.moment.sql(query)
            settings = [Filter(x, "is", value).setting for value in rows["x"]]
            links = [base.adding([setting], instead_of=[setting[0]]) for setting in settings]
            caption += "Click a bar to keep only its prompts."
        chart = histogram(rows, axes, Palette(self.moment.catalog))
        return Figure(chart, query, by_row(links), caption=caption)


def _cells(axes: Axes, extents: dict[str, _Extent]) -> str:
    """Return what to group by so that about `_MOST_POINTS` points at most are left. Lone points stay."""
    categories = [role for role in extents if role not in axes.numeric]
    room = _MOST_POINTS / math.prod(extents[role].distinct or 1 for role in categories)
    steps = max(10, round(room ** (1 / max(1, len(axes.brushable)))))
    sizes = {role: (extents[role].high - extents[role].low) / steps or 1 for role in axes.brushable}
    return ", ".join([*categories, *(f"floor({role} / {size:.3g})" for role, size in sizes.items())])


def bar_edges(low: float, high: float, is_integer: bool) -> list[Decimal]:
    """Return round edges for about `_BARS` bars at most. A bar holds its left edge, and not its right.

    >>> [str(edge) for edge in bar_edges(3, 5, True)], str(bar_edges(0.013, 0.9, False)[1])
    (['3', '4', '5', '6'], '0.02')
    """
    # Values that differ only by rounding get one bar, and not edges that a float cannot tell apart.
    least = max((high - low) / _BARS, abs(high) * 1e-9, 1 if is_integer else 0) or 1
    power = Decimal(10) ** math.floor(math.log10(least))
    width = next(step * power for step in (1, 2, 5, 10) if step * power >= least)
    first, last = (math.floor(Decimal(repr(end)) / width) for end in (low, high))
    return [step * width for step in range(first, last + 2)]
