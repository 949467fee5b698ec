"""Charts of token graphs. Each panel is one record, whose lists are its nodes and edges."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

import altair as alt
import polars as pl

from attnlake.compute.layouts import Drawing
from attnlake.reports.choices import Colouring
from attnlake.reports.style import PANEL, Chart, choose, records

COLOURINGS = get_args(Colouring)

_NODE = ["node", "x", "y", "text", "kind", "state", "cluster", "rgb", "share"]
_VIRIDIS = (
    "#440154 #481f70 #443983 #3b528b #31688e #287c8e #21918c #20a486 #35b779 #5ec962 #90d743 #c8e020".split()
)
_CLUSTERS = "#0072b2 #e69f00 #009e73 #cc79a7 #56b4e9 #d55e00 #332288 #999933 #882255 #777777".split()
_CLUSTER_COLOUR = f"{_CLUSTERS}[(datum.cluster - 1) % {len(_CLUSTERS)}]"
_COLOUR = (
    f"pick_color === 'state' ? datum.rgb : pick_color === 'cluster' ? {_CLUSTER_COLOUR} : "
    f"{_VIRIDIS}[round({len(_VIRIDIS) - 1} * (pick_color === 'position' ? datum.node / datum.n : "
    "sqrt(datum.share / datum.top)))]"
)
_TOOLTIP = [
    "text:N",
    "node:Q",
    "cluster:N",
    alt.Tooltip("share:Q", title="high-frequency share", format=".2~e"),
]
_SHAPE = alt.Shape(
    "kind:N",
    legend=None,
    scale=alt.Scale(domain=["number", "token", "separator"], range=["circle", "circle", "triangle-up"]),
)


@dataclass(frozen=True)
class Panel:
    title: str
    drawing: Drawing
    choice: Mapping[str, str | int] = field(default_factory=dict)
    """The chooser values under which it shows."""


def gallery(
    panels: Sequence[Panel], title: str, color: str = "state", side: int = 190, columns: int = 5
) -> Chart:
    chart = _faceted(_graph(panels, side, _COLOUR), panels, [_record(panel) for panel in panels], columns)
    menu = alt.binding_select(options=list(COLOURINGS), name="colour by ")
    return _choose(chart.add_params(alt.param("pick_color", color, bind=menu)), panels, title)


def projections(panels: Sequence[Panel], title: str) -> Chart:
    """Nodes at their first two SVD coordinates, in the colours that they have in the graphs."""
    rows = [
        _record(panel, edges=False)
        | {
            "x": panel.drawing.nodes["red"].round(3).to_list(),
            "y": panel.drawing.nodes["green"].round(3).to_list(),
        }
        for panel in panels
    ]
    scale = alt.Scale(domain=[-0.05, 1.05], nice=False)
    axis = alt.Axis(labels=False, ticks=False, grid=False)
    points = _nodes("datum.rgb", size=16).encode(
        x=alt.X("x:Q", title="first coordinate", scale=scale, axis=axis),
        y=alt.Y("y:Q", title="second", scale=scale, axis=axis),
    )
    chart = _faceted(alt.layer(points).properties(width=170, height=170), panels, rows, columns=5)
    return _choose(chart.resolve_axis(x="independent", y="independent"), panels, title)


def linked(panels: Sequence[Panel], title: str) -> Chart:
    """A graph coloured by cluster beside its trajectory. Picking a cluster in either lights it in both."""
    picked = alt.selection_point("cluster", fields=["cluster"])
    opacity = alt.when(picked).then(alt.value(1)).otherwise(alt.value(0.08))
    graph = alt.layer(
        _edges(), _placed(_nodes(_CLUSTER_COLOUR, size=34)).encode(opacity=opacity).add_params(picked)
    )
    steps = (
        _nodes(_CLUSTER_COLOUR, size=34)
        .transform_filter("datum.kind !== 'separator'")
        .transform_calculate(level="datum.kind === 'token' ? datum.cluster : datum.state")
        .encode(
            x=alt.X("node:Q", scale=alt.Scale(nice=False, padding=6)),
            y=alt.Y(
                "level:Q", title="state (for text, the cluster)", axis=alt.Axis(format="d", tickMinStep=1)
            ),
        )
    )
    path = steps.mark_line(strokeWidth=0.4, color="#9aa5b1")
    path.encoding = alt.FacetedEncoding(x=steps.encoding.x, y=steps.encoding.y)
    trajectory = alt.layer(path, steps.encode(opacity=opacity).add_params(picked))
    chart = alt.concat(
        graph.properties(width=320, height=320),
        trajectory.properties(width=2 * PANEL, height=290),
        data=records([_record(panel) for panel in panels]),
        columns=2,
    )
    return _choose(chart, panels, title)


def heat_map(panels: Sequence[Panel], title: str) -> Chart:
    rows = [
        {
            **panel.choice,
            "n": panel.drawing.nodes.height,
            "span": (table := panel.drawing.attention)["span"][0],
        }
        | table.select("query", "key", pl.col("weight").round_sig_figs(2)).to_dict(as_series=False)
        for panel in panels
    ]
    scale = alt.Scale(type="log", scheme="viridis")
    chart = (
        alt.Chart(records(rows), width=360, height=360)
        .transform_flatten(["query", "key", "weight"])
        .transform_calculate(
            right="min(datum.key + datum.span, datum.n + 1)",
            bottom="min(datum.query + datum.span, datum.n + 1)",
            shown="max(datum.weight, 1e-4)",
        )
        .mark_rect(x2Offset=0.6, y2Offset=0.6)  # Overlapping, or the seams between cells would show.
        .encode(
            x=alt.X(
                "key:Q", title="node attended to", scale=alt.Scale(nice=False), axis=alt.Axis(grid=False)
            ),
            y=alt.Y(
                "query:Q",
                title="attending node",
                scale=alt.Scale(nice=False, reverse=True),
                axis=alt.Axis(grid=False),
            ),
            x2="right:Q",
            y2="bottom:Q",
            color=alt.Color("shown:Q", title="attention", scale=scale).legend(format="~g", tickCount=3),
            tooltip=["query:Q", "key:Q", "weight:Q"],
        )
    )
    return _choose(chart, panels, title)


def _record(panel: Panel, edges: bool = True) -> dict[str, Any]:
    nodes = panel.drawing.nodes.with_columns(
        pl.col("x", "y").round(3), share=pl.col("high_frequency_share").round_sig_figs(3)
    )
    levels = nodes.select((pl.col("red", "green", "blue") * 255).round().cast(pl.Int32)).rows()
    nodes = nodes.with_columns(rgb=pl.Series([f"#{r:02x}{g:02x}{b:02x}" for r, g, b in levels]))
    record = {**panel.choice, "panel": panel.title, "n": nodes.height, "top": nodes["share"].max() or 1}
    record |= nodes.select(_NODE).to_dict(as_series=False)
    if edges:
        # As multiples of 1/n, which keeps the thickness of an edge comparable across lengths.
        strength = (pl.col("weight") * nodes.height).round(1)
        record |= panel.drawing.edges.select("source", "target", strength=strength).to_dict(as_series=False)
    return record


def _nodes(colour: str, size: float) -> Chart:
    return (
        alt.Chart()
        .transform_flatten([*_NODE])
        .transform_calculate(colour=colour)
        .mark_point(filled=True, size=size, opacity=1, stroke="#1f2933", strokeWidth=0.25)
        .encode(color=alt.Color("colour:N", scale=None), shape=_SHAPE, tooltip=_TOOLTIP)
    )


def _placed(chart: Chart, x: str = "x", y: str = "y") -> Chart:
    scale = alt.Scale(domain=[-1.05, 1.05], nice=False)
    return chart.encode(x=alt.X(f"{x}:Q", scale=scale, axis=None), y=alt.Y(f"{y}:Q", scale=scale, axis=None))


def _edges() -> Chart:
    ends = {
        f"{axis}_{end}": f"datum.{axis}[datum.{end} - 1]" for axis in "xy" for end in ("source", "target")
    }
    rules = (
        alt.Chart()
        .transform_flatten(["source", "target", "strength"])
        .transform_calculate(**ends, thickness="min(0.12 * sqrt(datum.strength), 1.6)")
        .mark_rule(color="#52606d", opacity=0.3, aria=False)
    )
    return _placed(rules, "x_source", "y_source").encode(
        x2="x_target:Q", y2="y_target:Q", strokeWidth=alt.StrokeWidth("thickness:Q", scale=None)
    )


def _graph(panels: Sequence[Panel], side: int, colour: str) -> Chart:
    n = max(panel.drawing.nodes.height for panel in panels)
    size = min(120, max(8, side**2 / n / 6))
    return alt.layer(_edges(), _placed(_nodes(colour, size))).properties(width=side, height=side)


def _faceted(chart: Chart, panels: Sequence[Panel], rows: list[dict[str, Any]], columns: int) -> Chart:
    rows = [row | {"place": place} for place, row in enumerate(rows)]
    facet = alt.Facet("panel:N", title=None, sort=alt.EncodingSortField("place", "min")).header(
        labelLimit=chart.width
    )
    return chart.facet(
        facet, data=records(rows), columns=min(columns, len({p.title for p in panels})), spacing=10
    )


def _choose(chart: Chart, panels: Sequence[Panel], title: str) -> Chart:
    return choose(
        chart, pl.DataFrame([dict(panel.choice) for panel in panels]), list(panels[0].choice), title
    )
