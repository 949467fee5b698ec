"""How all charts look: family colours and the theme."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import altair as alt

from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import kinds
from attnlake.store.definitions.records import Family

Chart = Any
"""Any top-level Altair chart: they share no useful base class."""

PANEL = 280
WHOLE: dict[str, Any] = {"format": "d", "tickMinStep": 1, "labelExpr": "datum.value % 1 ? '' : datum.label"}
"""For an axis or legend of whole numbers. On a short one Vega still puts ticks between them."""

# Regular inputs darken from green to violet along viridis; chaotic ones are warm. Shapes repeat the coding.
_REGULAR = ("#8fd744", "#43bf71", "#20a386", "#25848e", "#33638d", "#433e85", "#2a0a3d")
INK = "#1f2933"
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


def shortened(most: int) -> str:
    """A header's label, cut in its middle: long names tend to differ at their ends."""
    return f"truncate(datum.label, {most}, 'center')"


def with_variables(chart: Chart, *variables: alt.Parameter) -> Chart:
    """`add_params` for those that are no selections, without its many deep copies of the chart."""
    copy = chart.copy(deep=False)
    copy.params = [*([] if chart.params is alt.Undefined else chart.params), *(v.param for v in variables)]
    return copy


def noting(chart: Chart, **notes: object) -> Chart:
    """With more `usermeta`, which the page reads."""
    return chart.properties(usermeta=({} if chart.usermeta is alt.Undefined else chart.usermeta) | notes)


def finish(chart: Chart, title: str, lines: Sequence[str] = (), legend: Iterable[str] = ()) -> Chart:
    """`lines` are Vega expressions. Only a title can be one, so they are set small above the subtitle.

    The legend's names are never cut, so longer ones get fewer columns. The page may take more away.
    """
    faint = "#e4e7eb"
    kicker = alt.Title(
        alt.ExprRef(f"[{', '.join(lines)}]"),
        subtitle=title,
        subtitlePadding=6,
        fontSize=11,
        fontWeight="normal",
        color="#616e7c",
    )
    entry_width = 30 + 6 * max(map(len, legend), default=0)
    columns = alt.param("legend_columns", min(5, max(1, 2 * PANEL // entry_width)))
    return noting(
        with_variables(chart, columns).properties(title=kicker if lines else title), attnlake=True
    ).configure(
        background="white",
        font="Helvetica, Arial, sans-serif",
        view={"stroke": None},
        title={"anchor": "start", "fontSize": 14, "color": INK, "offset": 10}
        | {"subtitleFontSize": 14, "subtitleFontWeight": "bold", "subtitleColor": INK},
        axis={"gridColor": faint, "domainColor": "#9aa5b1", "tickColor": "#9aa5b1", "labelFontSize": 11}
        | {"titleFontSize": 11, "titleFontWeight": "normal", "titleColor": INK, "tickCount": 5},
        # A label that stood out above its panel would push that one's title up.
        axisYQuantitative={"labelFlush": 8},
        header={"labelFontSize": 12, "labelFontWeight": "bold", "labelColor": INK, "labelPadding": 4}
        | {"labelExpr": shortened(44)},
        legend={"orient": "bottom", "direction": "horizontal", "columns": {"expr": columns.name}}
        | {"labelFontSize": 11, "labelLimit": 0, "symbolSize": 70, "symbolLimit": 0}
        | {"titleFontWeight": "normal"},
    )


def reference_rule(level: float) -> Chart:
    """A dashed line, drawn once however many rows there are. Encode its field `level` on an axis."""
    once = alt.Chart().transform_aggregate(rows="count()").transform_calculate(level=str(level))
    return once.mark_rule(strokeDash=[4, 3], color="#616e7c")
