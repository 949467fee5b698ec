"""Drawing one token graph, or a sheet of it, for `attnlake graph`."""

import os
from dataclasses import replace
from typing import get_args

import networkx as nx

from attnlake.compute.layouts import Drawing, TokenGraph, lay_out
from attnlake.queries.output import replacing
from attnlake.reports.charts.characters import xml_safe
from attnlake.reports.charts.local_paths import chart_without_paths
from attnlake.reports.charts.saving import save_chart
from attnlake.reports.charts.style import Chart
from attnlake.reports.charts.suffixes import CHART_SUFFIXES, chart_suffix
from attnlake.reports.token_graphs.charts import gallery
from attnlake.reports.token_graphs.choices import Colouring, Sheet
from attnlake.reports.token_graphs.panels import Panel, sheet
from attnlake.store.catalog.sharing import short_names
from attnlake.store.errors import AttnlakeError
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner
from attnlake.store.wording import suggest


def draw_graph(
    lake: Lake,
    graph: TokenGraph,
    color: Colouring,
    setting: Sheet | None,
    output: str | os.PathLike[str] | None,
    runner: Runner,
) -> Chart:
    """Return the chart of a graph, or of a sheet in which `setting` varies. Save it if there is an output."""
    is_graphml = output is not None and chart_suffix(output, (*CHART_SUFFIXES, ".graphml")) == ".graphml"
    for what, value, choices in (("colouring", color, Colouring), ("sheet", setting, Sheet)):
        if value is not None and value not in get_args(choices):
            raise AttnlakeError(f"There is no {what} {value!r}. {suggest(value, get_args(choices))}")
    if is_graphml and setting:
        raise AttnlakeError("GraphML holds one graph. Save a sheet as .html, .png, .svg or .pdf.")
    menus = ("realization", "n")
    panels = sheet(graph, setting, menus) if setting else [Panel("", graph, menus)]
    laid_out = lay_out(lake, (panel.graph for panel in panels), runner)
    drawings, key = {panel: laid_out[panel.graph] for panel in panels}, graph.key
    chart = gallery(drawings, key.family, color, side=260 if setting else 600)
    chart = chart_without_paths(chart, lake.catalog())
    if output and is_graphml:
        shown = key._replace(model=short_names(lake.catalog().models).get(key.model, key.model))
        _save_graphml(replace(graph, key=shown), laid_out[graph], output)
    elif output:
        save_chart(chart, output)
    return chart


def _save_graphml(graph: TokenGraph, drawing: Drawing, output: str | os.PathLike[str]) -> None:
    network = nx.Graph(**xml_safe(graph.key._asdict()), layer=graph.layer, kappa=graph.kappa)
    for node in drawing.nodes.drop("capture_id", "n", "layer", "layout").to_dicts():
        attributes = {name: xml_safe(value) for name, value in node.items() if value is not None}
        network.add_node(attributes.pop("node"), **attributes)
    network.add_weighted_edges_from(drawing.edges.select("source", "target", "weight").rows())
    with replacing(output) as draft:
        nx.write_graphml(network, draft)
