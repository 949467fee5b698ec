"""Laying out token graphs. A layout is made from the tensors once, and then kept in the lake's tables."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, get_args

import numpy as np
import polars as pl

from attnlake.compute.spectral import graph, pictures
from attnlake.compute.spectral.pictures import Layout, LayoutMethod
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.definitions.analyses import PROPORTIONAL_CUTOFF
from attnlake.store.definitions.arrays import Array
from attnlake.store.definitions.records import Slot
from attnlake.store.definitions.table import Table
from attnlake.store.draft import commit
from attnlake.store.errors import AttnlakeError
from attnlake.store.files.parts import NewPart
from attnlake.store.keys import Key
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner

KAPPA = 2.5

_STORED_KAPPA = 2.0
_MAP_SIDE = 100


@dataclass(frozen=True)
class TokenGraph:
    """A request to draw one layer of one key. Only edges with a weight above κ/n are drawn."""

    key: Key
    layer: int
    layout: Layout = Layout()  # noqa: RUF009  # It is frozen.
    kappa: float = KAPPA

    def __post_init__(self) -> None:
        layout = self.layout
        if layout.method not in get_args(LayoutMethod):
            raise AttnlakeError(f"There is no layout {layout.method!r}. Choose from: energy, force.")
        if layout.iterations < 0 or not 0 <= layout.jitter < math.inf:
            raise AttnlakeError(f"There is no layout '{layout}'. Iterations and jitter must be 0 or more.")
        if not self.kappa >= 0:
            raise AttnlakeError(f"--kappa cannot be {self.kappa}. Give 0 or more.")


class Drawing(NamedTuple):
    """A token graph's rows in the three tables of pictures."""

    nodes: pl.DataFrame
    edges: pl.DataFrame
    attention: pl.DataFrame


def is_available(lake: Lake, wanted: TokenGraph) -> bool:
    """Return whether the lake has what it takes to draw the token graph."""
    capture = lake.capture(wanted.key)
    has_labels = bool(lake.catalog().covered(tables.NODES.slot(capture.id)))
    return has_labels and (capture.tensors is not None or _is_stored(lake, wanted))


def lay_out(
    lake: Lake, graphs: Iterable[TokenGraph], runner: Runner, *, store: bool = True
) -> dict[TokenGraph, Drawing]:
    """Return each graph's drawing, with its nodes' text, kind and state. With `store`, keep the new ones."""
    wanted = list(dict.fromkeys(graphs))
    missing = [each for each in wanted if not _is_stored(lake, each)]
    # One layout serves every κ, so each is made once, at the lowest that is asked for.
    kappa = min([_STORED_KAPPA, *(each.kappa for each in missing)])
    tasks = sorted(dict.fromkeys(replace(each, kappa=kappa) for each in missing), key=lambda g: -g.key.n)
    catalog = lake.catalog()
    made: dict[TokenGraph, Drawing] = {}
    try:
        made.update(runner.run("layout", partial(_draw, lake), tasks, len(tasks)))
    finally:
        if store:
            _store(lake, catalog, made)
    drawings = {}
    for each in wanted:
        drawing = made[replace(each, kappa=kappa)] if each in missing else _read(lake, each)
        labels = lake.nodes(each.key).select("node", "text", "kind", "state")
        nodes = drawing.nodes.join(labels, on="node").sort("node")
        drawings[each] = _with_edges_above(each.kappa, drawing._replace(nodes=nodes))
    return drawings


def _details(wanted: TokenGraph) -> dict[Table, str]:
    """Return a drawing's tables in order, each with the `detail` that names this graph's part."""
    layer = f"layer {wanted.layer}"
    return {
        tables.GRAPH_NODES: f"{layer}, {wanted.layout}",
        tables.GRAPH_EDGES: layer,
        tables.ATTENTION_MAPS: layer,
    }


def _slots(lake: Lake, wanted: TokenGraph) -> list[Slot]:
    capture = lake.capture(wanted.key)
    return [table.slot(capture.id, detail) for table, detail in _details(wanted).items()]


def _is_stored(lake: Lake, wanted: TokenGraph) -> bool:
    catalog = lake.catalog()
    # The nodes' shares of an odd n depend on how the middle mode is counted.
    version = PROPORTIONAL_CUTOFF if wanted.key.n % 2 else None
    is_covered = all(wanted.key.n in catalog.covered(slot, version) for slot in _slots(lake, wanted))
    return is_covered and wanted.kappa >= _STORED_KAPPA


def _read(lake: Lake, wanted: TokenGraph) -> Drawing:
    slots = _slots(lake, wanted)
    rows = lake.rows(lake.catalog(), slots)
    return Drawing(*(rows[slot].filter(n=wanted.key.n) for slot in slots))


def _draw(lake: Lake, wanted: TokenGraph) -> tuple[TokenGraph, Drawing]:
    key, layer, capture = wanted.key, wanted.layer, lake.capture(wanted.key)
    attention, hidden = lake.attention(*key, layer), lake.hidden(*key, layer)
    weights = graph.symmetrize(attention)
    frames = _nodes(weights, hidden, wanted.layout), _edges(weights, wanted.kappa), _attention_map(attention)
    conformed = [
        table.conform([capture.id], [frame.with_columns(n=key.n, layer=layer)])
        for table, frame in zip(_details(wanted), frames, strict=True)
    ]
    return wanted, Drawing(*conformed)


def _store(lake: Lake, catalog: Catalog, made: dict[TokenGraph, Drawing]) -> None:
    """Commit new drawings, if the lake is writable. `catalog` was read before they were made."""
    parts = [
        NewPart(table, catalog.keys[each.key].capture, frame, (each.key.n,), PROPORTIONAL_CUTOFF, detail)
        for each, drawing in made.items()
        for (table, detail), frame in zip(
            _details(each).items(), _with_edges_above(_STORED_KAPPA, drawing), strict=True
        )
    ]
    if parts and lake.storage.writable:
        with suppress(PermissionError):  # A bucket says that it is read-only only when written to.
            commit(lake, parts=parts, made_from=catalog.models.values())


def _with_edges_above(kappa: float, drawing: Drawing) -> Drawing:
    return drawing._replace(edges=drawing.edges.filter(pl.col("weight") > kappa / drawing.nodes.height))


def _nodes(weights: Array, hidden: Array, layout: Layout) -> pl.DataFrame:
    places = np.column_stack([pictures.positions(weights, layout), pictures.colours(hidden)])
    return (
        pl.DataFrame(places, schema=["x", "y", "red", "green", "blue"], orient="row")
        .with_columns(
            cluster=pictures.clusters(weights),
            high_frequency_share=pictures.high_frequency_shares(weights, hidden),
            layout=pl.lit(str(layout)),
        )
        .with_row_index("node", offset=1)
    )


def _edges(weights: Array, kappa: float) -> pl.DataFrame:
    source, target = pictures.strong_edges(weights, kappa)
    return pl.DataFrame({"source": source + 1, "target": target + 1, "weight": weights[source, target]})


def _attention_map(attention: Array) -> pl.DataFrame:
    span = math.ceil(len(attention) / _MAP_SIDE)
    means = pictures.block_means(attention, span)
    query, key = np.tril_indices(len(means))
    return pl.DataFrame(
        {"query": query * span + 1, "key": key * span + 1, "span": span, "weight": means[query, key]}
    )
