"""A key's vectors: the hidden state of one node, or the mean of several, in each layer."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import polars as pl

from attnlake.compute.measures import ResultRow
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import analyses
from attnlake.store.definitions.arrays import FINAL_HIDDEN, HIDDEN, Array, Layer
from attnlake.store.definitions.readout_tables import VECTORS
from attnlake.store.definitions.records import Capture, Entry
from attnlake.store.errors import AttnlakeError, DamageError
from attnlake.store.files.group_reader import CaptureLayer
from attnlake.store.files.parts import PART_COLUMN, scan
from attnlake.store.keys import Key
from attnlake.store.lake import Lake
from attnlake.store.wording import abridge

POOLS = ("last", "mean", "before")


def pooled(hidden: Array, response: slice) -> dict[str, Array]:
    """Return each pool's vector. There is no `before` unless a response follows some node.

    >>> pooled(np.array([[1.0], [2.0], [4.0], [9.0]]), response=slice(1, 3))
    {'last': array([4.]), 'mean': array([3.]), 'before': array([1.])}
    """
    nodes = range(len(hidden))[response] or range(len(hidden))
    mean = hidden[nodes.start : nodes.stop].mean(axis=0, dtype=np.float64).astype(hidden.dtype)
    before = {"before": hidden[nodes.start - 1].copy()} if nodes.start else {}
    return {"last": hidden[nodes[-1]].copy(), "mean": mean, **before}


def vector_rows(layer: Layer) -> Iterator[ResultRow]:
    for number, array in ((layer.number, HIDDEN), (layer.final_layer, FINAL_HIDDEN)):
        if array in layer.arrays:
            for pool, vector in pooled(layer.arrays[array], layer.response).items():
                yield {"layer": number, "pool": pool, "vector": vector}


def layers_with_vectors(catalog: Catalog, entry: Entry) -> set[int]:
    """Return the layers whose vectors the lake can give for a key, from its table or from its tensors."""
    capture = catalog.captures[entry.capture]
    if not (capture.tensors or _is_in_table(catalog, capture, entry.key.n)):
        return set()
    return {*capture.layers, *([capture.final_layer] if capture.final_layer else [])}


def chosen_layers(catalog: Catalog, entries: Sequence[Entry], asked: Collection[int] | None) -> set[int]:
    """Return the layers that were asked for, or else all, and refuse a key that lacks one of them."""
    if not entries:
        raise AttnlakeError("No key matches. `attnlake status` shows what the lake has.")
    chosen = set(asked or ())
    for entry in entries:
        if not (own := layers_with_vectors(catalog, entry)):
            raise AttnlakeError(
                f"The tensors of ({entry.key}) were pruned, and it has no vectors. Repeat its ingest with "
                "--restore, and with --vectors to keep them through the next prune."
            )
        if lacking := sorted(set(asked or ()) - own):
            raise AttnlakeError(
                f"({entry.key}) has no layer {lacking[0]}. Choose from: {abridge(sorted(own), 40)}. An "
                "ingest with --score adds the last block's output."
            )
        chosen |= own if asked is None else set()
    return chosen


def read_vectors(
    lake: Lake, catalog: Catalog, entries: Sequence[Entry], layers: Collection[int], pools: Collection[str]
) -> pl.DataFrame:
    """Return the keys' rows of the view `vectors`, in order. Rows that it lacks are made from the tensors."""
    captures = {entry.capture: catalog.captures[entry.capture] for entry in entries}
    graphs = {(captures[entry.capture].id, entry.key.n) for entry in entries}
    in_table = {(id_, n) for id_, n in graphs if _is_in_table(catalog, captures[id_], n)}
    is_wanted = pl.col("layer").is_in(list(layers)) & pl.col("pool").is_in(list(pools))
    parts = [part for id_ in {id_ for id_, _ in in_table} for part in catalog.parts_of(VECTORS.slot(id_))]
    is_alive = pl.col(PART_COLUMN).is_in([part.number for part in parts])
    stored = pl.DataFrame(list(in_table), {"capture_id": pl.String, "n": pl.Int32}, orient="row").lazy()
    frames = [
        scan(lake.storage, file)
        .filter(is_alive, is_wanted)
        .join(stored, on=["capture_id", "n"], how="semi")
        .drop(PART_COLUMN)
        .collect()
        for file in {part.file for part in parts}
    ]
    lengths = defaultdict(list)
    for id_, n in graphs - in_table:
        lengths[id_].append(n)
    frames += (frame.filter(is_wanted) for frame in _from_tensors(lake, captures, lengths, layers))
    keys = pl.DataFrame(
        [(*entry.key, entry.capture) for entry in entries], [*Key._fields, "capture_id"], orient="row"
    )
    keys = keys.with_columns(pl.col("realization", "n").cast(pl.Int32))
    rows = keys.join(pl.concat(frames), on=["capture_id", "n"]).drop("capture_id")
    return rows.sort(*Key._fields, "layer", "pool")


def _is_in_table(catalog: Catalog, capture: Capture, n: int) -> bool:
    return n in catalog.covered(VECTORS.slot(capture.id), analyses.VECTORS.version_for(capture))


def _from_tensors(
    lake: Lake, captures: dict[str, Capture], lengths: dict[str, list[int]], layers: Collection[int]
) -> Iterator[pl.DataFrame]:
    """Yield the rows of each Zarr group's captures, at the given lengths."""
    groups: dict[str, list[CaptureLayer]] = defaultdict(list)
    for capture in map(captures.__getitem__, lengths):
        last = {capture.layers[-1]} if capture.final_layer in layers else set()
        numbers = set(layers) & set(capture.layers) | last
        groups[capture.path] += [CaptureLayer(capture, number) for number in numbers]
    for wanted in filter(None, groups.values()):
        reader, owners, frames = lake.tensors(wanted[0].capture), [], []
        for stretch in reader.stretches(sorted(wanted, key=lambda each: each.slab)):
            read = reader.layers(stretch, frozenset(analyses.VECTORS.reads))
            for (capture, _), layer in zip(stretch, read, strict=True):
                if isinstance(layer, DamageError):
                    raise layer
                rows = [{"n": n, **row} for n in lengths[capture.id] for row in vector_rows(layer.prefix(n))]
                owners.append(capture.id)
                frames.append(VECTORS.frame(rows))
        yield VECTORS.conform(owners, frames)
