"""A user's own function of (attention, hidden), applied to a lake."""

import dataclasses
import functools
import logging
import math
import numbers
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import polars as pl

from attnlake.compute.fingerprint import fingerprint
from attnlake.compute.job import Computed, compute
from attnlake.compute.measures import Row, per_layer
from attnlake.compute.methods import Method
from attnlake.store.catalog.selection import Selection
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import columns
from attnlake.store.definitions.analyses import Analysis
from attnlake.store.definitions.arrays import ATTENTION, HEAD_ATTENTION, HIDDEN, Array, Layer
from attnlake.store.definitions.records import Capture
from attnlake.store.definitions.tables import Table, user_table
from attnlake.store.errors import AttnlakeError
from attnlake.store.files.parts import PART_COLUMN, read_parts
from attnlake.store.keys import digest
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner
from attnlake.store.wording import abridge

Function = Callable[[Array, Array], Any]

_TAKEN_COLUMNS = {*columns.RUN, *columns.CAPTURE, *columns.GRAPH, PART_COLUMN}
_FINGERPRINTED = "code-"
_SAMPLE = 16

log = logging.getLogger("attnlake")


def map_layers(
    lake: Lake,
    table: Table,
    function: Function,
    selection: Selection,
    layers: tuple[int, ...],
    heads: bool,
    version: str | None,
    replace: bool,
    runner: Runner,
) -> Computed:
    """The table is bound to the function, or to the `version` that stands for it, so its rows are alike."""
    catalog = lake.catalog()
    _check_choice(catalog, selection, layers)
    if heads:
        _check_heads(catalog, selection)
        table = dataclasses.replace(table, columns={**table.columns, **columns.HEAD})

    def layers_of(capture: Capture) -> tuple[int, ...]:
        if heads and HEAD_ATTENTION not in capture.arrays:
            return ()
        return tuple(layer for layer in capture.layers if not layers or layer in layers)

    extent = (layers, "heads") if heads else (layers,)
    analysis = Analysis(
        (table,),
        (HEAD_ATTENTION if heads else ATTENTION, HIDDEN),
        digest(version, *extent) if version else _FINGERPRINTED + digest(fingerprint(function), *extent),
        layers=layers_of,
    )
    measure = per_layer(functools.partial(_measure_heads if heads else _measure, function))
    bound = catalog.function_of(table)
    if bound and bound != analysis.version and not replace:
        # Release 0.1 named functions in a way that cannot be repeated, so they are known by their results.
        is_unnamed = version is None and not heads and not bound.startswith(_FINGERPRINTED)
        if (version == bound or is_unnamed) and _continues(
            lake, catalog, Method(analysis, measure), by_results=is_unnamed
        ):
            analysis = dataclasses.replace(analysis, version=bound)
        catalog.check_function(table, analysis.version)
    return compute(
        lake, [Method(analysis, measure)], runner, selection, recompute=replace, all_or_nothing=replace
    )


def table_called(name: str) -> Table:
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,49}", name):
        raise AttnlakeError(f"{name!r} cannot name a table. Use lower-case letters, digits and underscores.")
    return user_table(name)


def _check_choice(catalog: Catalog, selection: Selection, layers: tuple[int, ...]) -> None:
    captures = catalog.captures.frame.join(selection.rows(catalog), on="capture_id", how="semi")
    captured = {layer for each in captures["layers"].unique().to_list() for layer in each}
    if captures.is_empty():
        log.warning("No key matches. `attnlake status` shows what the lake has.")
    elif layers and captured.isdisjoint(layers):
        raise AttnlakeError(
            f"Layer {abridge(layers)} was not captured. Choose from: {abridge(sorted(captured), most=40)}."
        )
    elif unknown := sorted(set(layers) - captured):
        log.warning("Layer %s was not captured, and is left out.", abridge(unknown))


def _check_heads(catalog: Catalog, selection: Selection) -> None:
    keys = selection.rows(catalog)
    having = catalog.captures.frame.filter(pl.col("optional").list.contains(HEAD_ATTENTION.name))
    lacking = keys.join(having, on="capture_id", how="anti")
    if lacking.height:
        families = abridge(sorted(set(lacking["family"])))
        message = f"{lacking.height:,} keys ({families}) have no single heads. Ingest them with --heads full."
        if lacking.height == keys.height:
            raise AttnlakeError(message)
        log.warning(message)


def _continues(lake: Lake, catalog: Catalog, method: Method, by_results: bool) -> bool:
    """Whether a sample of the stored parts has the analysis's rows and, if asked, its very numbers."""
    analysis = method.analysis
    shelf = catalog.parts(analysis.tables[0].name)
    usable = catalog.captures.frame.drop_nulls("folder") if by_results else catalog.captures.frame
    rows = shelf.frame.join(usable, on="capture_id", how="semi", maintain_order="left")
    parts = shelf.records(rows.gather_every(1 + rows.height // _SAMPLE))
    for part, stored in read_parts(lake.storage, parts):
        capture = catalog.captures[part.slot.owner]
        has_heads = stored.schema.get("head") == columns.INTEGER
        if set(stored["layer"]) != set(analysis.layers(capture)) or has_heads != (
            HEAD_ATTENTION in analysis.reads
        ):
            return False
        longest = stored.filter(n=max(part.covers)).drop("capture_id").to_dicts()
        for row in longest[:: 1 + len(longest) // 4] if by_results else ():
            layer = lake.tensors(capture).layer(capture, row.pop("layer"), frozenset(analysis.reads))
            [[found]] = method.measure([layer.prefix(row.pop("n"))])
            if not all(_is_same(found.get(name), row.get(name)) for name in {*found, *row}):
                return False
    return bool(parts)


def _is_same(ours: float | None, theirs: float | None) -> bool:
    return ours is theirs if ours is None or theirs is None else math.isclose(ours, theirs, rel_tol=1e-5)


def _measure(function: Function, layer: Layer) -> list[Row]:
    return [_call(function, layer.attention, layer.hidden, _TAKEN_COLUMNS)]


def _measure_heads(function: Function, layer: Layer) -> list[Row]:
    return [
        {"head": head, **_call(function, attention, layer.hidden, {*_TAKEN_COLUMNS, *columns.HEAD})}
        for head, attention in enumerate(layer.arrays[HEAD_ATTENTION], 1)
    ]


def _call(function: Function, attention: Array, hidden: Array, taken: set[str]) -> Row:
    # Copies: the arrays are views of ones that the other lengths share.
    result = function(attention.copy(), hidden.copy())
    row: dict[str, float | None] = {}
    for column, value in (result if isinstance(result, Mapping) else {"value": result}).items():
        if not isinstance(column, str) or column.lower() in taken | {other.lower() for other in row}:
            raise AttnlakeError(
                f"The function returned a column named {column!r}, which is taken. Rename it."
            )
        value = value.item() if getattr(value, "shape", None) == () else value
        if not (value is None or isinstance(value, numbers.Real)):
            raise AttnlakeError(
                f"The function returned {type(value).__name__} for {column!r}. Return a number, or a dict "
                "of numbers."
            )
        row[column] = None if value is None or np.isnan(float(value)) else float(value)
    return row
