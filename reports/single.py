"""One token graph, on its own."""

import os
from pathlib import Path

import networkx as nx

from attnlake.compute.spectral.pictures import Layout
from attnlake.reports import export, graphs
from attnlake.reports.drawings import Drawing, Request, draw_all
from attnlake.reports.exhibits import SHEETS, sheet, usual_length
from attnlake.reports.style import Chart
from attnlake.store.errors import AttnlakeError, abridge, suggest
from attnlake.store.lake import Lake
from attnlake.store.output import replacing
from attnlake.store.records import Key
from attnlake.store.selection import Selection
from attnlake.store.tasks import Runner


def choose_key(lake: Lake, model: str | None, family: str | None, realization: int, n: int | None) -> Key:
    keys = [
        e.key
        for e in Selection([model] if model else None, [family] if family else None).entries(lake.catalog())
    ]
    if not keys:
        raise AttnlakeError("The lake has no such key. `attnlake status` shows what it has.")
    for index, option in enumerate(("model", "family")):
        if len(names := dict.fromkeys(key[index] for key in keys)) > 1:
            raise AttnlakeError(f"Pick one with --{option}: {abridge(names, most=20)}.")
    lengths = [key.n for key in keys if key.realization == realization] or [keys[0].n]
    return keys[0]._replace(realization=realization, n=usual_length(lengths) if n is None else n)


def draw(
    lake: Lake,
    key: Key,
    layer: int | None,
    layout: Layout,
    kappa: float,
    color: str,
    setting: str | None,
    output: str | os.PathLike[str] | None,
    runner: Runner,
) -> Chart:
    graphml = output is not None and export.suffix_of(output, (*export.SUFFIXES, ".graphml")) == ".graphml"
    for what, value, choices in (("colouring", color, graphs.COLOURINGS), ("sheet", setting, SHEETS)):
        if value is not None and value not in choices:
            raise AttnlakeError(f"There is no {what} {value!r}. {suggest(value, choices)}")
    if not kappa >= 0:
        raise AttnlakeError(f"--kappa cannot be {kappa}. Give 0 or more.")
    if graphml and setting:
        raise AttnlakeError("GraphML holds one graph. Save a sheet as .html, .png, .svg or .pdf.")
    request = Request(key, lake.capture(key).layers[-1] if layer is None else layer, layout, kappa)
    places = sheet(request, setting) if setting else [(f"{layout}, κ = {kappa:g}", request)]
    drawings = draw_all(lake, (each for _, each in places), runner)
    choice: dict[str, str | int] = {
        "model": key.model,
        "realization": key.realization,
        "n": key.n,
        "layer": request.layer,
    }
    panels = [graphs.Panel(title, drawings[each], choice) for title, each in places]
    chart = graphs.gallery(panels, key.family, color, side=260 if setting else 600)
    if output and graphml:
        _write_graphml(drawings[request], Path(output))
    elif output:
        export.save(chart, output)
    return chart


def _write_graphml(drawing: Drawing, path: Path) -> None:
    network = nx.Graph(
        **drawing.request.key._asdict(), layer=drawing.request.layer, kappa=drawing.request.kappa
    )
    for node in drawing.nodes.drop("capture_id", "n", "layer", "layout").to_dicts():
        network.add_node(
            node.pop("node"), **{name: value for name, value in node.items() if value is not None}
        )
    network.add_weighted_edges_from(drawing.edges.select("source", "target", "weight").rows())
    with replacing(path) as draft:
        nx.write_graphml(network, draft)
