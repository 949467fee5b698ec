"""What all charts share: family colours, choosers, compact data and the theme."""

import itertools
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import altair as alt
import polars as pl

from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import kinds
from attnlake.store.definitions.records import Family
from attnlake.store.errors import AttnlakeError, suggest

Chart = Any
"""Any top-level Altair chart: they share no useful base class."""

PANEL = 280

# Regular inputs darken from green to violet along viridis; chaotic ones are warm. Shapes repeat the coding.
_REGULAR = ("#8fd744", "#43bf71", "#20a386", "#25848e", "#33638d", "#433e85", "#2a0a3d")
_CHAOTIC = {"logistic-3.9": "#f0a202", "logistic-4.0": "#d55e00", "lorenz": "#b0154e"}
_OTHERS = ("#56b4e9", "#cc79a7", "#8c6d31", "#0072ff", "#8a8a8a", "#aa33cc", "#999933", "#ff8f80", "#000000")
_SHAPES = ("circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "triangle-right")


@dataclass(frozen=True)
class Palette:
    """Each family's colour and shape, in order of complexity. Adding a family changes no other's."""

    marks: dict[str, tuple[str, str]]

    @classmethod
    def of(cls, catalog: Catalog) -> "Palette":
        others = zip(itertools.cycle(_OTHERS), itertools.cycle(_SHAPES[::-1]))

        def mark(family: Family) -> tuple[str, str]:
            if family.complexity_rank is None:
                return next(others)
            for index, (name, colour) in enumerate(_CHAOTIC.items()):
                if family.name.endswith(name):
                    return colour, _SHAPES[index]
            return _REGULAR[family.complexity_rank], _SHAPES[family.complexity_rank]

        marks = {family: mark(family) for family in catalog.families.values()}
        order = sorted(marks, key=lambda f: (kinds.KINDS.index(f.kind), f.complexity_rank or 0, f.name))
        return cls({family.name: marks[family] for family in order})

    def order(self, families: Iterable[str]) -> list[str]:
        present = set(families)
        return [name for name in self.marks if name in present] + sorted(present - self.marks.keys())

    def scales(self, families: Iterable[str]) -> tuple[alt.Scale, alt.Scale]:
        """For colour, and for shape."""
        names = self.order(families)
        colours, shapes = zip(*(self.marks.get(name, ("#000000", "circle")) for name in names), strict=True)
        return alt.Scale(domain=names, range=list(colours)), alt.Scale(domain=names, range=list(shapes))


def effect_axis(field: str, **scaling: Any) -> alt.Y:
    """Effects have both signs and many sizes, so it is logarithmic on each side of a linear middle."""
    ticks = [0, *(sign * 10.0**power for power in range(-2, 3) for sign in (-1, 1))]
    scale = alt.Scale(type="symlog", constant=0.01, zero=True, nice=False, padding=8, **scaling)
    axis = alt.Axis(values=sorted(ticks), tickCount=len(ticks), format=".3~g", minExtent=32)
    return alt.Y(f"{field}:Q", title=None, scale=scale, axis=axis)


def packed(frame: pl.DataFrame, by: Sequence[str]) -> alt.InlineData:
    """One record for each group, its other columns as lists: far smaller in a page than a record a row."""
    return records(frame.group_by(by, maintain_order=True).agg(pl.all()).to_dicts())


def records(rows: list[dict[str, Any]]) -> alt.InlineData:
    """As JSON text, which Altair passes on whole; lists it would copy and validate at every step."""
    shortened = [{name: _short(value) for name, value in row.items()} for row in rows]
    return alt.InlineData(
        json.dumps(shortened, separators=(",", ":")), format=alt.JsonDataFormat(type="json")
    )


def _short(value: Any) -> Any:
    if isinstance(value, list):
        return [_short(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.5g}") if math.isfinite(value) else None
    return value


def choose(
    chart: Chart, frame: pl.DataFrame, columns: Sequence[str], title: str, left_to_chart: Sequence[str] = ()
) -> Chart:
    """Show one value of each column at a time, under a title that names them.

    Text starts at its first value and numbers at their largest. The combinations that exist go in
    `usermeta`, from which the page keeps each menu to what the ones before it allow. For some columns, the
    filtering by `pick_COLUMN` may be left to the chart.
    """
    combinations = frame.select(columns).unique(maintain_order=True) if columns else pl.DataFrame()
    starts, captions = _starts(combinations, {}), []
    for column in columns:
        numeric, start = frame[column].dtype.is_numeric(), starts[column]
        options = combinations[column].unique(maintain_order=True)
        menu = alt.binding_select(
            options=(options.sort() if numeric else options).to_list(), name=f"{column} "
        )
        chart = chart.add_params(
            alt.param(f"pick_{column}", start, bind=menu if len(options) > 1 else alt.Undefined)
        )
        if column not in left_to_chart:
            chart.transform = [{"filter": f"datum.{column} === pick_{column}"}, *_transforms(chart)]
        is_named = numeric or column in left_to_chart
        captions.append(f"'{column} ' + pick_{column}" if is_named else f"pick_{column}")
    return finish(chart, title, " + ' · ' + ".join(captions)).properties(
        usermeta={"choosers": list(columns), "combinations": [list(row) for row in combinations.rows()]}
    )


def _starts(combinations: pl.DataFrame, chosen: Mapping[str, object]) -> dict[str, Any]:
    allowed, starts = combinations, {}
    for column, value in chosen.items():
        if column not in allowed.columns:
            raise AttnlakeError(f"This chart has no chooser {column!r}. {suggest(column, allowed.columns)}")
        options = allowed[column].cast(pl.String)
        if str(value) not in options:
            raise AttnlakeError(
                f"It has no {column} {value!r}. {suggest(str(value), options.unique(maintain_order=True))}"
            )
        allowed = allowed.filter(options == str(value))
    for column in allowed.columns:
        starts[column] = allowed[column].max() if allowed[column].dtype.is_numeric() else allowed[column][0]
        allowed = allowed.filter(pl.col(column) == starts[column])
    return starts


def starting_at(chart: Chart, chosen: Mapping[str, object]) -> Chart:
    """A chart from `choose`, with some of its choosers set."""
    known = {} if chart.usermeta is alt.Undefined else chart.usermeta
    combinations = pl.DataFrame(known.get("combinations"), schema=known.get("choosers"), orient="row")
    starts = {f"pick_{column}": start for column, start in _starts(combinations, chosen).items()}
    for param in chart.params:
        if param.name in starts:
            param.value = starts[param.name]
    return chart


def _transforms(chart: Chart) -> list[Any]:
    return [] if chart.transform is alt.Undefined else list(chart.transform)


def finish(chart: Chart, title: str, choices: str = "") -> Chart:
    """`choices` is a Vega expression. Only a title can be one, so it is set small above the subtitle."""
    ink, faint = "#1f2933", "#e4e7eb"
    kicker = alt.Title(
        alt.ExprRef(choices), subtitle=title, fontSize=11, fontWeight="normal", color="#616e7c"
    )
    return chart.properties(title=kicker if choices else title).configure(
        background="white",
        font="Helvetica, Arial, sans-serif",
        view={"stroke": None},
        title={"anchor": "start", "fontSize": 14, "color": ink, "offset": 10}
        | {"subtitleFontSize": 14, "subtitleFontWeight": "bold", "subtitleColor": ink},
        axis={"gridColor": faint, "domainColor": "#9aa5b1", "tickColor": "#9aa5b1", "labelFontSize": 11}
        | {"titleFontSize": 11, "titleFontWeight": "normal", "titleColor": ink, "tickCount": 5},
        header={
            "labelFontSize": 12,
            "labelFontWeight": "bold",
            "labelColor": ink,
            "labelLimit": PANEL,
            "labelPadding": 4,
        },
        legend={"orient": "bottom", "direction": "horizontal", "columns": 5, "labelFontSize": 11}
        | {"labelLimit": 150, "symbolSize": 70, "titleFontWeight": "normal"},
    )
