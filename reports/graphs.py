"""Charts of token graphs. Each panel is one record, whose lists are its nodes and edges."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import altair as alt
import polars as pl

from attnlake.compute.layouts import Drawing
from attnlake.reports import colourings
from attnlake.reports.choices import Colouring
from attnlake.reports.data import records
from attnlake.reports.menus import by_choice, choose, picking, picks
from attnlake.reports.style import INK, PANEL, WHOLE, Chart, noting, shortened, with_variables
from attnlake.reports.tokens import visible

COLOURINGS = get_args(Colouring)
SHORT = 40
"""Few edges pass κ/n in a graph of up to this many nodes, and none at n = 5. So it gets more, dashed."""

_NODE = ["node", "x", "y", "text", "kind", "state", "cluster", "rgb", "share"]
_STATE, _CLUSTER, _CHOSEN = "'state'", "'cluster'", "pick_color"
_TOOLTIP = [
    "text:N",
    "node:Q",
    "cluster:N",
    alt.Tooltip("share:Q", title="high-frequency share", format=".2~e"),
]


@dataclass(frozen=True)
class Panel:
    title: str
    drawing: Drawing
    choice: Mapping[str, str | int]
    """The chooser values under which it shows."""


def gallery(
    panels: Sequence[Panel],
    title: str,
    settings: str,
    color: str = "state",
    side: int | None = None,
    columns: int = 5,
) -> Chart:
    """`settings` says how the graphs were laid out."""
    is_few = max(Counter(tuple(panel.choice.values()) for panel in panels).values()) <= 3
    side = side or (300 if is_few else 190)
    rows = [_record(panel, side) for panel in panels]
    size = min(120, max(8, side**2 / max(row["n"] for row in rows) / 6))
    graph = _graph(panels, _placed(_nodes(panels, _CHOSEN, size)), _CHOSEN, side)
    menu = alt.binding_select(options=list(COLOURINGS), name="colour by ")
    chart = with_variables(_faceted(graph, panels, rows, columns), alt.param(_CHOSEN, color, bind=menu))
    return noting(_coloured(chart, panels, title, _CHOSEN, settings), bare=True)


def projections(panels: Sequence[Panel], title: str, _: str) -> Chart:
    """Nodes at their first two SVD coordinates, in the colours that they have in the graphs."""
    rows = [
        _node_lists(panel)
        | {
            "x": panel.drawing.nodes["red"].round(3).to_list(),
            "y": panel.drawing.nodes["green"].round(3).to_list(),
        }
        for panel in panels
    ]
    scale = alt.Scale(domain=[-0.05, 1.05], nice=False)
    axis = alt.Axis(labels=False, ticks=False, grid=False)
    points = _nodes(panels, _STATE, size=16).encode(
        x=alt.X("x:Q", title="first coordinate", scale=scale, axis=axis),
        y=alt.Y("y:Q", title="second", scale=scale, axis=axis),
    )
    plane = alt.layer(points, colourings.key(_STATE, _all_nodes(panels))).properties(width=170, height=170)
    chart = _faceted(plane, panels, rows, columns=5).resolve_axis(x="independent", y="independent")
    return _coloured(chart, panels, title, _STATE)


def linked(panels: Sequence[Panel], title: str, settings: str) -> Chart:
    """A graph coloured by cluster beside its trajectory. Picking a cluster in either lights it in both."""
    picked, side = picking("cluster"), 320
    opacity = alt.when(picked).then(alt.value(1)).otherwise(alt.value(0.08))
    nodes = _placed(_nodes(panels, _CLUSTER, size=34)).encode(opacity=opacity).add_params(picked)
    steps = (
        _nodes(panels, _CLUSTER, size=34)
        .transform_filter("datum.kind !== 'separator'")
        .transform_calculate(level="datum.kind === 'token' ? datum.cluster : datum.state")
        .encode(
            x=alt.X("node:Q", scale=alt.Scale(nice=False, padding=6), axis=alt.Axis(**WHOLE)),
            y=alt.Y("level:Q", title="state (for text, the cluster)", axis=alt.Axis(**WHOLE)),
        )
    )
    path = steps.mark_line(strokeWidth=0.4, color="#9aa5b1")
    path.encoding = alt.FacetedEncoding(x=steps.encoding.x, y=steps.encoding.y)
    trajectory = alt.layer(path, steps.encode(opacity=opacity).add_params(picked))
    chart = alt.concat(
        _graph(panels, nodes, _CLUSTER, side),
        trajectory.properties(width=2 * PANEL, height=290),
        data=records([_record(panel, side) for panel in panels]),
        columns=2,
    ).resolve_scale(fill="shared", shape="shared")
    return picks(_coloured(chart, panels, title, _CLUSTER, settings), "cluster")


def heat_map(panels: Sequence[Panel], title: str, _: str) -> Chart:
    rounded = pl.col("weight").round_sig_figs(2)
    rows = [
        {
            **panel.choice,
            "n": panel.drawing.nodes.height,
            "span": panel.drawing.attention["span"][0],
            **panel.drawing.attention.select("query", "key", rounded).to_dict(as_series=False),
        }
        for panel in panels
    ]
    scale, axis = alt.Scale(type="log", scheme="viridis"), alt.Axis(grid=False, **WHOLE)
    chart = (
        alt.Chart(records(rows), width=360, height=360)
        .transform_flatten(["query", "key", "weight"])
        .transform_calculate(
            left="datum.key - 0.5",
            top="datum.query - 0.5",
            right="min(datum.key + datum.span, datum.n + 1) - 0.5",
            bottom="min(datum.query + datum.span, datum.n + 1) - 0.5",
            shown="max(datum.weight, 1e-4)",
        )
        .mark_rect(x2Offset=0.6, y2Offset=0.6)  # Overlapping, or the seams between cells would show.
        .encode(
            x=alt.X("left:Q", title="node attended to", axis=axis).scale(nice=False, zero=False),
            y=alt.Y("top:Q", title="attending node", axis=axis).scale(nice=False, zero=False, reverse=True),
            x2="right:Q",
            y2="bottom:Q",
            color=alt.Color("shown:Q", title="attention", scale=scale).legend(format="~g", tickCount=3),
            tooltip=["query:Q", "key:Q", "weight:Q"],
        )
    )
    return _choose(chart, panels, title)


def _node_lists(panel: Panel) -> dict[str, Any]:
    nodes = panel.drawing.nodes
    nodes = nodes.with_columns(
        pl.col("x", "y").round(3),
        share=pl.col("high_frequency_share").round_sig_figs(3),
        rgb=pl.Series(map(colourings.as_hex, nodes.select("red", "green", "blue").rows())),
    )
    lists = nodes.select(_NODE).to_dict(as_series=False)
    return {**panel.choice, "panel": panel.title, "n": nodes.height, **lists}


def _record(panel: Panel, side: int) -> dict[str, Any]:
    """Its first `strong` edges are those above κ/n. The nodes have labels if there is room."""
    nodes, strong, attention = panel.drawing
    edges = strong.select("source", "target", "weight")
    if nodes.height <= SHORT:
        every = attention.select(source="key", target="query", weight=pl.col("weight") / 2)
        back = every.filter(pl.col("source") < pl.col("target"))
        strongest = back.filter(pl.col("weight") == pl.col("weight").max().over("target"))
        edges = pl.concat([edges, strongest.join(edges, ["source", "target"], "anti")])
    # As multiples of 1/n, which take few digits at any length.
    strength = (pl.col("weight") * nodes.height).round(1)
    labels = [visible(text) for text in nodes["text"]] if nodes.height <= side / 14 else []
    return (
        _node_lists(panel)
        | edges.select("source", "target", strength=strength).to_dict(as_series=False)
        | {"strong": strong.height, "label": labels}
    )


def _all_nodes(panels: Sequence[Panel]) -> pl.DataFrame:
    return pl.concat(panel.drawing.nodes for panel in panels)


def _nodes(panels: Sequence[Panel], colouring: str, size: float) -> Chart:
    kinds = _all_nodes(panels)["kind"].unique().sort().to_list()
    shapes = alt.Scale(domain=kinds, range=["triangle-up" if k == "separator" else "circle" for k in kinds])
    legend = alt.Legend(title=None, orient="top", offset=4, symbolFillColor="#9aa5b1")
    return (
        alt.Chart()
        .transform_flatten([*_NODE])
        .transform_calculate(colour=colourings.colour(colouring))
        .mark_point(filled=True, size=size, opacity=1, stroke=INK, strokeWidth=0.25)
        .encode(
            color=alt.Color("colour:N", scale=None),
            shape=alt.Shape("kind:N", scale=shapes, legend=legend if len(kinds) > 1 else None),
            tooltip=_TOOLTIP,
        )
    )


def _placed(chart: Chart, x: str = "x", y: str = "y") -> Chart:
    scale = alt.Scale(domain=[-1, 1], nice=False, padding=8)
    return chart.encode(x=alt.X(f"{x}:Q", scale=scale, axis=None), y=alt.Y(f"{y}:Q", scale=scale, axis=None))


def _edges(side: int) -> Chart:
    """Heavier ones are thicker, and all are darker in a smaller graph."""
    ends = {
        f"{axis}_{end}": f"datum.{axis}[datum.{end} - 1]" for axis in "xy" for end in ("source", "target")
    }
    thickness = f"clamp({0.2 * side**0.5:.2f} * sqrt(datum.strength / datum.n), 0.2, 3)"
    rules = (
        alt.Chart()
        .transform_calculate(edge="sequence(length(datum.source))")
        .transform_flatten(["edge", "source", "target", "strength"])
        .transform_calculate(**ends, thickness=thickness)
        .mark_rule(
            color="#52606d",
            # With `opacity`, a PDF would have an object for each edge.
            strokeOpacity=alt.ExprRef("clamp(7 / sqrt(datum.n), 0.25, 0.7)"),
            strokeDash=alt.ExprRef("datum.edge < datum.strong ? null : [3, 3]"),
            aria=False,
        )
    )
    return _placed(rules, "x_source", "y_source").encode(
        x2="x_target:Q", y2="y_target:Q", strokeWidth=alt.StrokeWidth("thickness:Q", scale=None)
    )


def _labels() -> Chart:
    """Towards the middle, so that none leaves its panel."""
    labels = alt.Chart().transform_filter("length(datum.label)").transform_flatten(["label", "x", "y"])
    inwards: dict[str, Any] = {
        "align": alt.ExprRef("datum.x > 0 ? 'right' : 'left'"),
        "dx": alt.ExprRef("datum.x > 0 ? -8 : 8"),
        "dy": alt.ExprRef("datum.y > 0 ? 4 : -4"),
    }
    return _placed(labels.mark_text(fontSize=11, limit=90, **inwards).encode(text="label:N"))


def _graph(panels: Sequence[Panel], nodes: Chart, colouring: str, side: int) -> Chart:
    layers = _edges(side), nodes, _labels(), colourings.key(colouring, _all_nodes(panels))
    return alt.layer(*layers).properties(width=side, height=side)


def _faceted(chart: Chart, panels: Sequence[Panel], rows: list[dict[str, Any]], columns: int) -> Chart:
    rows = [row | {"place": place} for place, row in enumerate(rows)]
    facet = alt.Facet("panel:N", title=None, sort=alt.EncodingSortField("place", "min")).header(
        labelExpr=shortened(chart.width // 6)
    )
    return chart.facet(
        facet, data=records(rows), columns=min(columns, len({p.title for p in panels})), spacing=10
    )


def _coloured(chart: Chart, panels: Sequence[Panel], title: str, colouring: str, settings: str = "") -> Chart:
    remarks = [json.dumps(settings)] if settings else []
    if settings and min(panel.drawing.nodes.height for panel in panels) <= SHORT:
        remarks.append(
            f"'Dashed, up to n = {SHORT}: the earlier node attended most, if its edge is under κ/n'"
        )
    clusters: Counter[tuple[str | int, ...]] = Counter()
    for panel in panels:
        choice = tuple(panel.choice.values())
        clusters[choice] = max(clusters[choice], panel.drawing.nodes["cluster"].n_unique())
    chart = with_variables(
        chart,
        colourings.colourings(_all_nodes(panels)),
        by_choice("clusters", list(panels[0].choice), clusters, 1),
    )
    return _choose(chart, panels, title, [*remarks, colourings.meaning(colouring)])


def _choose(chart: Chart, panels: Sequence[Panel], title: str, remarks: Sequence[str] = ()) -> Chart:
    choices = pl.DataFrame([dict(panel.choice) for panel in panels])
    return choose(chart, choices, list(panels[0].choice), title, remarks=remarks)
