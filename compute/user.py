"""Applying a user's own function of (attention, hidden) to a lake, for `api.map_layers`."""

import dataclasses
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from attnlake.compute.fingerprint import fingerprint
from attnlake.compute.job import Computed, Todo, carry_out
from attnlake.compute.measures import ResultRow, per_layer
from attnlake.compute.methods import Method
from attnlake.compute.user_arguments import FIELDS, NODES, asked_for, read_fields, read_nodes
from attnlake.compute.user_rows import ColumnTypes, rows_of
from attnlake.store.catalog.field_hashes import with_field_hashes
from attnlake.store.catalog.old_cutoff import up_to_date
from attnlake.store.catalog.pending import pending
from attnlake.store.catalog.selection import Selection
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import columns
from attnlake.store.definitions.analyses import Analysis
from attnlake.store.definitions.arrays import ATTENTION, HEAD_ATTENTION, HIDDEN, Array, Layer
from attnlake.store.definitions.columns import FIELDS_HASH
from attnlake.store.definitions.records import Capture
from attnlake.store.definitions.table import Table
from attnlake.store.definitions.tables import user_table
from attnlake.store.errors import AttnlakeError
from attnlake.store.files.parts import PART_COLUMN, scan
from attnlake.store.keys import digest
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner
from attnlake.store.upkeep.leftovers import reclaim
from attnlake.store.wording import abridge, counted

Function = Callable[..., Any]

_TAKEN_COLUMNS = {*columns.RUN, *columns.CAPTURE, *columns.GRAPH, PART_COLUMN, FIELDS_HASH}

log = logging.getLogger("attnlake")


@dataclass(frozen=True, eq=False)
class _Call:
    """A user's function, with one capture's nodes and one record's fields if it asks for them."""

    function: Function
    heads: bool
    nodes: pl.Series | None = None
    fields: Mapping[str, str] | None = None
    fields_hash: str = ""

    def rows(self, layer: Layer) -> Iterator[ResultRow]:
        if not self.heads:
            yield from self._rows(layer.attention, layer.hidden, {})
            return
        for head, attention in enumerate(layer.arrays[HEAD_ATTENTION], 1):
            yield from self._rows(attention, layer.hidden, {"head": head})

    def _rows(self, attention: Array, hidden: Array, head: ResultRow) -> list[ResultRow]:
        # Copies: the other lengths, layers and heads share all of these.
        arguments: dict[str, object] = {}
        labels = dict(head)
        if self.nodes is not None:
            arguments[NODES] = self.nodes.to_list()[: len(attention)]
        if self.fields is not None:
            arguments[FIELDS], labels[FIELDS_HASH] = dict(self.fields), self.fields_hash
        result = self.function(attention.copy(), hidden.copy(), **arguments)
        return [{**labels, **row} for row in rows_of(result, {*_TAKEN_COLUMNS, *head})]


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
    asked = asked_for(function)
    reclaim(lake)
    catalog = lake.catalog()
    _check_layers(catalog, selection, layers)
    if heads:
        _check_heads(catalog, selection)
        table = dataclasses.replace(table, columns={**table.columns, **columns.HEAD})
    if FIELDS in asked:
        table = dataclasses.replace(
            table, columns={**table.columns, FIELDS_HASH: columns.Column(columns.TEXT)}
        )

    def layers_of(capture: Capture) -> tuple[int, ...]:
        if heads and HEAD_ATTENTION not in capture.arrays:
            return ()
        return tuple(layer for layer in capture.layers if not layers or layer in layers)

    extent = (layers, "heads", *asked) if heads else (layers, *asked)
    identity = digest(version, *extent) if version else "code-" + digest(fingerprint(function), *extent)
    analysis = Analysis((table,), (HEAD_ATTENTION if heads else ATTENTION, HIDDEN), identity, layers_of)
    if not replace:
        # A refusal quotes the table's stored version, so that the user can vouch for the function.
        if version and version == catalog.function_of(table) and _was_made_alike(lake, catalog, analysis):
            analysis = dataclasses.replace(analysis, version=version)
        catalog.check_function(table, analysis.version)
    keys = _pending_keys(catalog, analysis, selection, replace)
    todo = _todo(lake, catalog, analysis, keys, _Call(function, heads), asked)
    files = catalog.files(table.name) if todo and catalog.function_of(table) == analysis.version else ()
    types = ColumnTypes(scan(lake.storage, file).collect_schema() for file in files)
    return carry_out(lake, catalog, todo, runner, replace, all_or_nothing=replace, build_frame=types.frame)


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


def _was_made_alike(lake: Lake, catalog: Catalog, analysis: Analysis) -> bool:
    """Return whether the stored table was made with the analysis's choice of layers, heads and fields."""
    [table] = analysis.tables
    files = [scan(lake.storage, file) for file in catalog.files(table.name)]
    for schema in (file.collect_schema() for file in files):
        has_heads, has_fields = schema.get("head") == columns.INTEGER, FIELDS_HASH in schema
        if (has_heads, has_fields) != ("head" in table.columns, FIELDS_HASH in table.columns):
            return False
    rows = pl.concat(file.select("capture_id", "layer").unique().collect() for file in files)
    # Captures with the same layers were treated alike, though a function may give no row for some of them.
    alike = rows.join(catalog.captures.frame.select("capture_id", "layers"), on="capture_id")
    groups = alike.group_by("layers").agg(pl.first("capture_id"), pl.col("layer").unique()).drop("layers")
    return all(set(made) == set(analysis.layers(catalog.captures[id_])) for id_, made in groups.iter_rows())


def _pending_keys(catalog: Catalog, analysis: Analysis, selection: Selection, replace: bool) -> pl.DataFrame:
    """Return the selected keys that lack rows, each with the `detail` of the part that is to hold them."""
    [table] = analysis.tables
    keys = with_field_hashes(catalog, selection.rows(catalog))
    keys = keys.with_columns(detail=pl.col(FIELDS_HASH) if FIELDS_HASH in table.columns else pl.lit(""))
    applicable = pending(catalog, [analysis], keys, recompute=True)
    done = up_to_date(catalog, table.name).filter(not replace, version=analysis.version)
    keys = keys.join(applicable, on=["capture_id", "n"], how="semi")
    return keys.join(done, on=["capture_id", "n", "detail"], how="anti")


def _todo(
    lake: Lake, catalog: Catalog, analysis: Analysis, keys: pl.DataFrame, call: _Call, asked: tuple[str, ...]
) -> Todo:
    """Give each capture a method for each distinct set of fields that its pending keys have."""
    nodes = read_nodes(lake, catalog, keys["capture_id"].unique()) if NODES in asked else {}
    fields = read_fields(lake, catalog, keys) if FIELDS in asked else {}
    parts = keys.group_by("capture_id", "detail").agg(pl.col("n").unique().sort()).sort("detail")
    todo: Todo = defaultdict(dict)
    for id_, detail, lengths in parts.iter_rows():
        own = dataclasses.replace(call, nodes=nodes.get(id_), fields=fields.get(detail), fields_hash=detail)
        todo[id_][Method(dataclasses.replace(analysis, detail=detail), per_layer(own.rows))] = tuple(lengths)
    return todo
