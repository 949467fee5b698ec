"""The charts of token graphs. In a chart's data each panel is one record, with lists of nodes and edges."""

import json
from collections import Counter
from typing import Any, get_args

import altair as alt
import polars as pl

from attnlake.compute.layouts import Drawing
from attnlake.reports.charts import style
from attnlake.reports.charts.characters import visible
from attnlake.reports.charts.data import inline_data
from attnlake.reports.charts.menus import menu_variable, pick_selection, with_menus, with_picking
from attnlake.reports.charts.style import INK, INTEGERS, PANEL_WIDTH, Chart
from attnlake.reports.token_graphs import colourings
from attnlake.reports.token_graphs.choices import Colouring
from attnlake.reports.token_graphs.panels import Drawings, Panel, shared_settings

SHORT_N = 40
"""A graph of up to this many nodes gets extra, dashed edges, since few of its edges pass κ/n."""

_NODE = ["node", "x", "y", "text", "kind", "state", "cluster", "rgb", "share"]
_STATE, _CLUSTER, _CHOSEN = "'state'", "'cluster'", "pick_color"
_TOOLTIP = [
    "text:N",
    "node:Q",
    "cluster:N",
    alt.Tooltip("share:Q", title="high-frequency share", format=".2~e"),
]


def gallery(
    drawings: Drawings, title: str, color: str = "state", side: int | None = None, columns: int = 5
) -> Chart:
    """Draw graphs side by side, each `side` pixels wide, with a menu of colourings that starts at `color`."""
    is_few = max(Counter(tuple(panel.choice.values()) for panel in drawings).values()) <= 3
    side = side or (300 if is_few else 190)
    rows = [_graph_record(panel, drawing, side) for panel, drawing in drawings.items()]
    size = min(120, max(8, side**2 / max(row["n"] for row in rows) / 6))
    graph = _graph(drawings, _placed(_nodes(drawings, _CHOSEN, size)), _CHOSEN, side)
    menu = alt.binding_select(options=list(get_args(Colouring)), name="colour by ")
    chart = style.with_variables(_faceted(graph, rows, columns), alt.param(_CHOSEN, color, bind=menu))
    chart = _coloured(chart, drawings, title, _CHOSEN, *_layout_remarks(drawings))
    return style.with_usermeta(chart, bare=True)  # The page leaves no room for axes.


def projections(drawings: Drawings, title: str) -> Chart:
    """Draw the nodes at their first two SVD coordinates, in the colours that they have in the graphs."""
    rows = [
        _nodes_record(panel, drawing.nodes.with_columns(x="red", y="green"))
        for panel, drawing in drawings.items()
    ]
    scale = alt.Scale(domain=[-0.05, 1.05], nice=False)
    axis = alt.Axis(labels=False, ticks=False, grid=False)
    points = _nodes(drawings, _STATE, size=16).encode(
        x=alt.X("x:Q", title="first coordinate", scale=scale, axis=axis),
        y=alt.Y("y:Q", title="second", scale=scale, axis=axis),
    )
    plane = alt.layer(points, colourings.legend_layer(_STATE, _all_nodes(drawings)), width=170, height=170)
    chart = _faceted(plane, rows, columns=5).resolve_axis(x="independent", y="independent")
    return _coloured(chart, drawings, title, _STATE)


def graph_and_trajectory(drawings: Drawings, title: str) -> Chart:
    """Draw a graph coloured by cluster beside its trajectory. Picking a cluster in either lights both."""
    picked, side = pick_selection("cluster"), 320
    opacity = alt.when(picked).then(alt.value(1)).otherwise(alt.value(0.08))
    nodes = _placed(_nodes(drawings, _CLUSTER, size=34)).encode(opacity=opacity).add_params(picked)
    steps = (
        _nodes(drawings, _CLUSTER, size=34)
        .transform_filter("datum.kind !== 'separator'")
        .transform_calculate(level="datum.kind === 'token' ? datum.cluster : datum.state")
        .encode(
            x=alt.X("node:Q", scale=alt.Scale(nice=False, padding=6), axis=alt.Axis(**INTEGERS)),
            y=alt.Y("level:Q", title="state (for text, the cluster)", axis=alt.Axis(**INTEGERS)),
        )
    )
    path = steps.mark_line(strokeWidth=0.4, color="#9aa5b1")
    path.encoding = alt.FacetedEncoding(x=steps.encoding.x, y=steps.encoding.y)
    trajectory = alt.layer(path, steps.encode(opacity=opacity).add_params(picked))
    chart = alt.concat(
        _graph(drawings, nodes, _CLUSTER, side),
        trajectory.properties(width=2 * PANEL_WIDTH, height=290),
        data=inline_data([_graph_record(panel, drawing, side) for panel, drawing in drawings.items()]),
        columns=2,
    ).resolve_scale(fill="shared", shape="shared")
    return with_picking(_coloured(chart, drawings, title, _CLUSTER, *_layout_remarks(drawings)), "cluster")


def attention_map(drawings: Drawings, title: str) -> Chart:
    """Draw the attention matrix as a heat map, on a logarithmic scale."""
    rounded = pl.col("weight").round_sig_figs(2)
    rows = [
        {
            **panel.choice,
            "n": drawing.nodes.height,
            "span": drawing.attention["span"][0],
            **drawing.attention.select("query", "key", rounded).to_dict(as_series=False),
        }
        for panel, drawing in drawings.items()
    ]
    scale, axis = alt.Scale(type="log", scheme="viridis"), alt.Axis(grid=False, **INTEGERS)
    chart = (
        alt.Chart(inline_data(rows), width=360, height=360)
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
    return _with_menus(chart, drawings, title)


def _nodes_record(panel: Panel, nodes: pl.DataFrame) -> dict[str, Any]:
    nodes = nodes.with_columns(
        pl.col("x", "y").round(3),
        share=pl.col("high_frequency_share").round_sig_figs(3),
        rgb=pl.Series(map(colourings.as_hex, nodes.select("red", "green", "blue").rows())),
    )
    lists = nodes.select(_NODE).to_dict(as_series=False)
    return {**panel.choice, "panel": panel.title, "n": nodes.height, **lists}


def _graph_record(panel: Panel, drawing: Drawing, side: int) -> dict[str, Any]:
    """Return a panel's nodes, edges and, if there is room, labels. The first `strong` edges pass κ/n."""
    nodes, strong, attention = drawing
    edges = strong.select("source", "target", "weight")
    if nodes.height <= SHORT_N:
        every = attention.select(source="key", target="query", weight=pl.col("weight") / 2)
        back = every.filter(pl.col("source") < pl.col("target"))
        strongest = back.filter(pl.col("weight") == pl.col("weight").max().over("target"))
        edges = pl.concat([edges, strongest.join(edges, ["source", "target"], "anti")])
    # As multiples of 1/n, which take few digits at any length.
    strength = (pl.col("weight") * nodes.height).round(1)
    labels = [visible(text) for text in nodes["text"]] if nodes.height <= side / 14 else []
    return (
        _nodes_record(panel, nodes)
        | edges.select("source", "target", strength=strength).to_dict(as_series=False)
        | {"strong": strong.height, "label": labels}
    )


def _all_nodes(drawings: Drawings) -> pl.DataFrame:
    return pl.concat(drawing.nodes for drawing in drawings.values())


def _nodes(drawings: Drawings, colouring: str, size: float) -> Chart:
    kinds = _all_nodes(drawings)["kind"].unique().sort().to_list()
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
    """Return the layer of edges. Heavier edges are thicker, and all are darker in a smaller graph."""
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
    """Return the layer of labels. Each lies on its node's inner side, so that none leaves its panel."""
    labels = alt.Chart().transform_filter("length(datum.label)").transform_flatten(["label", "x", "y"])
    inwards: dict[str, Any] = {
        "align": alt.ExprRef("datum.x > 0 ? 'right' : 'left'"),
        "dx": alt.ExprRef("datum.x > 0 ? -8 : 8"),
        "dy": alt.ExprRef("datum.y > 0 ? 4 : -4"),
    }
    return _placed(labels.mark_text(fontSize=11, limit=90, **inwards).encode(text="label:N"))


def _graph(drawings: Drawings, nodes: Chart, colouring: str, side: int) -> Chart:
    layers = _edges(side), nodes, _labels(), colourings.legend_layer(colouring, _all_nodes(drawings))
    return alt.layer(*layers).properties(width=side, height=side)


def _faceted(chart: Chart, rows: list[dict[str, Any]], columns: int) -> Chart:
    rows = [row | {"place": place} for place, row in enumerate(rows)]
    facet = alt.Facet("panel:N", title=None, sort=alt.EncodingSortField("place", "min"))
    facet = facet.header(labelExpr=style.shortened_label(chart.width // 6))
    columns = min(columns, len({row["panel"] for row in rows}))
    return chart.facet(facet, data=inline_data(rows), columns=columns, spacing=10)


def _layout_remarks(drawings: Drawings) -> list[str]:
    """Return Vega expressions for the lines of the heading that say how the graphs were drawn."""
    dashes = f"'Dashed, up to n = {SHORT_N}: the earlier node attended most, if its edge is under κ/n'"
    has_dashes = any(drawing.nodes.height <= SHORT_N for drawing in drawings.values())
    return [json.dumps(shared_settings(drawings)), *([dashes] if has_dashes else [])]


def _coloured(chart: Chart, drawings: Drawings, title: str, colouring: str, *remarks: str) -> Chart:
    """Add the parameters that colours and their legend need, and the menus."""
    most_clusters: Counter[tuple[str | int, ...]] = Counter()
    for panel, drawing in drawings.items():
        choice = tuple(panel.choice.values())
        most_clusters[choice] = max(most_clusters[choice], drawing.nodes["cluster"].n_unique())
    clusters = menu_variable("clusters", list(next(iter(drawings)).choice), most_clusters, 1)
    chart = style.with_variables(chart, colourings.scales(_all_nodes(drawings)), clusters)
    return _with_menus(chart, drawings, title, *remarks, *colourings.caption(colouring))


def _with_menus(chart: Chart, drawings: Drawings, title: str, *remarks: str) -> Chart:
    choices = pl.DataFrame([panel.choice for panel in drawings])
    return with_menus(chart, choices, choices.columns, title, remarks=remarks)
