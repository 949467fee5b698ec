"""One token graph, on its own."""

import os
from dataclasses import replace
from pathlib import Path
from typing import get_args

import networkx as nx

from attnlake.compute.layouts import Drawing, TokenGraph, lay_out
from attnlake.queries.output import replacing
from attnlake.reports import export, graphs
from attnlake.reports.choices import CHART_SUFFIXES, Colouring, Sheet
from attnlake.reports.places import shared_settings, sheet, usual_length
from attnlake.reports.rewriting import chart_without_paths, drawable
from attnlake.reports.style import Chart
from attnlake.store.catalog.selection import Selection
from attnlake.store.catalog.sharing import short_names
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import Key
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner
from attnlake.store.wording import abridge, suggest


def choose_key(lake: Lake, model: str | None, family: str | None, realization: int, n: int | None) -> Key:
    keys = [
        e.key
        for e in Selection([model] if model else None, [family] if family else None).entries(lake.catalog())
    ]
    if not keys:
        raise AttnlakeError("The lake has no such key. `attnlake status` shows what it has.")
    for field in ("model", "family"):
        if len(names := dict.fromkeys(getattr(key, field) for key in keys)) > 1:
            raise AttnlakeError(f"Pick one with --{field}: {abridge(names, most=20)}.")
    lengths = [key.n for key in keys if key.realization == realization] or [keys[0].n]
    return keys[0]._replace(realization=realization, n=usual_length(lengths) if n is None else n)


def draw(
    lake: Lake,
    graph: TokenGraph,
    color: Colouring,
    setting: Sheet | None,
    output: str | os.PathLike[str] | None,
    runner: Runner,
) -> Chart:
    graphml = output is not None and export.suffix_of(output, (*CHART_SUFFIXES, ".graphml")) == ".graphml"
    for what, value, choices in (
        ("colouring", color, get_args(Colouring)),
        ("sheet", setting, get_args(Sheet)),
    ):
        if value is not None and value not in choices:
            raise AttnlakeError(f"There is no {what} {value!r}. {suggest(value, choices)}")
    if graphml and setting:
        raise AttnlakeError("GraphML holds one graph. Save a sheet as .html, .png, .svg or .pdf.")
    titled = sheet(graph, setting) if setting else {"": graph}
    drawings = lay_out(lake, titled.values(), runner)
    key = graph.key
    choice: dict[str, str | int] = {
        "model": key.model,
        "realization": key.realization,
        "n": key.n,
        "layer": graph.layer,
    }
    panels = [graphs.Panel(title, drawings[each], choice) for title, each in titled.items()]
    settings = shared_settings(titled.values())
    chart = graphs.gallery(panels, key.family, settings, color, side=260 if setting else 600)
    chart = chart_without_paths(chart, lake.catalog())
    if output and graphml:
        shown = key._replace(model=short_names(lake.catalog().models).get(key.model, key.model))
        _write_graphml(replace(graph, key=shown), drawings[graph], Path(output))
    elif output:
        export.save(chart, output)
    return chart


def _write_graphml(graph: TokenGraph, drawing: Drawing, path: Path) -> None:
    network = nx.Graph(**drawable(graph.key._asdict()), layer=graph.layer, kappa=graph.kappa)
    for node in drawing.nodes.drop("capture_id", "n", "layer", "layout").to_dicts():
        network.add_node(
            node.pop("node"), **{name: drawable(value) for name, value in node.items() if value is not None}
        )
    network.add_weighted_edges_from(drawing.edges.select("source", "target", "weight").rows())
    with replacing(path) as draft:
        nx.write_graphml(network, draft)
