"""Laid-out token graphs: read from the lake's cache, or made from the tensors and added to it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from attnlake.compute.spectral import graph, pictures
from attnlake.compute.spectral.pictures import Layout
from attnlake.store.draft import commit
from attnlake.store.lake import Lake
from attnlake.store.records import Key, Slot
from attnlake.store.tables import Rows, conform
from attnlake.store.tasks import Runner
from attnlake.store.tensors import Array

KAPPA = 2.5
CACHED_KAPPA = 2.0

_VERSION = "1"
_MAP_SIDE = 100


@dataclass(frozen=True)
class Request:
    key: Key
    layer: int
    layout: Layout = Layout()  # noqa: RUF009  # It is frozen.
    kappa: float = KAPPA


@dataclass(frozen=True)
class Drawing:
    request: Request
    nodes: pl.DataFrame
    edges: pl.DataFrame
    attention: pl.DataFrame


def is_available(lake: Lake, request: Request) -> bool:
    capture = lake.capture(request.key)
    return capture.tensors is not None or _cached(lake, request) is not None


def draw_all(lake: Lake, requests: Iterable[Request], runner: Runner) -> dict[Request, Drawing]:
    wanted = list(dict.fromkeys(requests))
    tables = {request: _cached(lake, request) for request in wanted}
    # One layout serves every κ, so each is made at the lowest that is asked for.
    missing = {
        (r.key, r.layer, r.layout): r for r in sorted(wanted, key=lambda r: -r.kappa) if tables[r] is None
    }
    jobs = sorted(missing.values(), key=lambda request: -request.key.n)
    made = dict(runner.run("layout", partial(_make, lake), jobs, len(jobs)))
    drawings = {}
    for request in wanted:
        nodes, edges, attention = tables[request] or made[missing[request.key, request.layer, request.layout]]
        seen = lake.rows(lake.catalog(), Slot(table="nodes", capture=lake.capture(request.key).id))
        assert seen is not None
        nodes = nodes.join(seen.select("node", "text", "kind", "state"), on="node").sort("node")
        edges = edges.filter(pl.col("weight") > request.kappa / request.key.n)
        drawings[request] = Drawing(request, nodes, edges, attention)
    return drawings


def _slots(lake: Lake, request: Request) -> list[Slot]:
    capture, layer = lake.capture(request.key).id, f"layer {request.layer}"
    return [
        Slot(table="graph_nodes", capture=capture, variant=f"{layer}, {request.layout}"),
        Slot(table="graph_edges", capture=capture, variant=layer),
        Slot(table="attention_maps", capture=capture, variant=layer),
    ]


def _cached(lake: Lake, request: Request) -> list[pl.DataFrame] | None:
    catalog, slots, n = lake.catalog(), _slots(lake, request), request.key.n
    if request.kappa < CACHED_KAPPA or any(n not in catalog.covered(slot, _VERSION) for slot in slots):
        return None
    return [rows.filter(n=n) for slot in slots if (rows := lake.rows(catalog, slot)) is not None]


def _make(lake: Lake, request: Request) -> tuple[Request, list[pl.DataFrame]]:
    key, layer, slots = request.key, request.layer, _slots(lake, request)
    attention, hidden = lake.attention(*key, layer), lake.hidden(*key, layer)
    weights = graph.symmetrize(attention)
    frames = (
        _nodes(weights, hidden, request.layout),
        _edges(weights, min(request.kappa, CACHED_KAPPA)),
        _map(attention),
    )
    tables = [
        conform(slot.table, frame.with_columns(capture_id=pl.lit(slot.capture), n=key.n, layer=layer))
        for slot, frame in zip(slots, frames, strict=True)
    ]
    if lake.storage.writable:
        kept = [tables[0], tables[1].filter(pl.col("weight") > CACHED_KAPPA / key.n), tables[2]]
        with suppress(PermissionError):  # A bucket says that it is read-only only when written to.
            commit(
                lake,
                rows=[Rows(slot, frame, (key.n,), _VERSION) for slot, frame in zip(slots, kept, strict=True)],
            )
    return request, tables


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


def _map(attention: Array) -> pl.DataFrame:
    span = -(-len(attention) // _MAP_SIDE)
    means = pictures.block_means(attention, span)
    query, key = np.tril_indices(len(means))
    return pl.DataFrame(
        {"query": query * span + 1, "key": key * span + 1, "span": span, "weight": means[query, key]}
    )
