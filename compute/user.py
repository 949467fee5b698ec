"""Applying a user's own function of (attention, hidden) to a lake, for `api.map_layers`."""

import dataclasses
import functools
import logging
import numbers
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import polars as pl

from attnlake.compute.fingerprint import fingerprint
from attnlake.compute.job import Computed, compute
from attnlake.compute.measures import ResultRow, per_layer
from attnlake.compute.methods import Method
from attnlake.store.catalog.selection import Selection
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import columns
from attnlake.store.definitions.analyses import Analysis
from attnlake.store.definitions.arrays import ATTENTION, HEAD_ATTENTION, HIDDEN, Array, Layer
from attnlake.store.definitions.records import Capture
from attnlake.store.definitions.table import Table
from attnlake.store.definitions.tables import user_table
from attnlake.store.errors import AttnlakeError
from attnlake.store.files.parts import PART_COLUMN, read_parts
from attnlake.store.keys import digest
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner
from attnlake.store.wording import abridge, counted

Function = Callable[[Array, Array], Any]

_TAKEN_COLUMNS = {*columns.RUN, *columns.CAPTURE, *columns.GRAPH, PART_COLUMN}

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
    """Add the missing rows to a user's table. Refuse a table that another function or `version` made."""
    catalog = lake.catalog()
    _check_layers(catalog, selection, layers)
    if heads:
        _check_heads(catalog, selection)
        table = dataclasses.replace(table, columns={**table.columns, **columns.HEAD})

    def layers_of(capture: Capture) -> tuple[int, ...]:
        if heads and HEAD_ATTENTION not in capture.arrays:
            return ()
        return tuple(layer for layer in capture.layers if not layers or layer in layers)

    extent = (layers, "heads") if heads else (layers,)
    identity = digest(version, *extent) if version else "code-" + digest(fingerprint(function), *extent)
    analysis = Analysis((table,), (HEAD_ATTENTION if heads else ATTENTION, HIDDEN), identity, layers_of)
    if not replace:
        # A refusal quotes the table's stored version, so that the user can vouch for the function.
        if version and version == catalog.function_of(table) and _has_same_layers(lake, catalog, analysis):
            analysis = dataclasses.replace(analysis, version=version)
        catalog.check_function(table, analysis.version)
    method = Method(analysis, per_layer(functools.partial(_measure_heads if heads else _measure, function)))
    return compute(lake, [method], runner, selection, recompute=replace, all_or_nothing=replace)


def checked_user_table(name: str) -> Table:
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,49}", name):
        fix = "Use up to 50 lower-case letters, digits and underscores, starting with a letter."
        raise AttnlakeError(f"{name!r} cannot name a table. {fix}")
    return user_table(name)


def _check_layers(catalog: Catalog, selection: Selection, layers: tuple[int, ...]) -> None:
    captures = catalog.captures.frame.join(selection.rows(catalog), on="capture_id", how="semi")
    captured = {layer for each in captures["layers"].unique().to_list() for layer in each}
    if captures.is_empty():
        log.warning("No key matches. `attnlake status` shows what the lake has.")
    elif layers and captured.isdisjoint(layers):
        choices = abridge(sorted(captured), most=40)
        raise AttnlakeError(f"No chosen layer ({abridge(layers)}) was captured. Choose from: {choices}.")
    elif unknown := sorted(set(layers) - captured):
        log.warning("Left out the layers that were not captured: %s.", abridge(unknown))


def _check_heads(catalog: Catalog, selection: Selection) -> None:
    keys = selection.rows(catalog)
    having = catalog.captures.frame.filter(pl.col("optional").list.contains(HEAD_ATTENTION.name))
    lacking = keys.join(having, on="capture_id", how="anti")
    if lacking.height:
        families = abridge(sorted(set(lacking["family"])))
        subject = f"{counted(lacking.height, 'key')} ({families}) {'has' if lacking.height == 1 else 'have'}"
        message = f"{subject} no per-head attention. Repeat the ingest with --heads full."
        if lacking.height == keys.height:
            raise AttnlakeError(message)
        log.warning(message)


def _has_same_layers(lake: Lake, catalog: Catalog, analysis: Analysis) -> bool:
    """Return whether the stored table was made with the analysis's choice of `layers` and `heads`."""
    stored = catalog.parts(analysis.tables[0].name)
    # Captures with the same layers were treated alike, so one of each is enough.
    captures = catalog.captures.frame.join(stored.frame, on="capture_id", how="semi").unique("layers")
    parts = stored.records(stored.frame.join(captures, on="capture_id", how="semi"))
    return all(
        set(rows["layer"]) == set(analysis.layers(catalog.captures[part.slot.owner]))
        and (rows.schema.get("head") == columns.INTEGER) == (HEAD_ATTENTION in analysis.reads)
        for part, rows in read_parts(lake.storage, parts)
    )


def _measure(function: Function, layer: Layer) -> list[ResultRow]:
    return [_call(function, layer.attention, layer.hidden, _TAKEN_COLUMNS)]


def _measure_heads(function: Function, layer: Layer) -> list[ResultRow]:
    return [
        {"head": head, **_call(function, attention, layer.hidden, {*_TAKEN_COLUMNS, *columns.HEAD})}
        for head, attention in enumerate(layer.arrays[HEAD_ATTENTION], 1)
    ]


def _call(function: Function, attention: Array, hidden: Array, taken: set[str]) -> ResultRow:
    # Copies: the arrays are views of ones that the other lengths share.
    result = function(attention.copy(), hidden.copy())
    row: dict[str, float | None] = {}
    for column, value in (result if isinstance(result, Mapping) else {"value": result}).items():
        if not isinstance(column, str) or column.lower() in taken | {other.lower() for other in row}:
            raise AttnlakeError(f"The function returned {column!r}, a column name that is taken. Rename it.")
        value = value.item() if getattr(value, "shape", None) == () else value
        if not (value is None or isinstance(value, numbers.Real)):
            raise AttnlakeError(
                f"The function returned {type(value).__name__} for {column!r}. Return a number, or a dict "
                "of numbers."
            )
        row[column] = None if value is None or np.isnan(float(value)) else float(value)
    return row
