"""This module finds the rows that releases 0.1 and 0.2 computed with the old high-frequency cutoff.

Those releases counted the middle mode of an odd number of modes as wholly high, and not as half. Where the
modes are stored, the views correct such a value. Elsewhere they give null until it is computed again. Rows
for an even number of modes are right as they are.
"""

from dataclasses import dataclass

import polars as pl

from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.definitions.analyses import PROPORTIONAL_CUTOFF
from attnlake.store.definitions.table import Table

_OLD_VERSION = r"^1\b"
_ROW = ["capture_id", "n", "detail"]


@dataclass(frozen=True)
class CutColumn:
    """A column whose values depend on the cutoff."""

    name: str
    modes: Table | None = None
    """The table whose energies give the right value."""
    detail: str = "''"
    """The SQL that gives the `detail` of a row's part."""


CUT_COLUMNS = {
    "diagnostics": CutColumn("hfer", tables.MODES),
    "numeric_diagnostics": CutColumn("hfer", tables.BUILT_IN["numeric_modes"]),
    "baselines": CutColumn("positional_hfer"),
    "head_diagnostics": CutColumn("hfer"),
    "variant_diagnostics": CutColumn("hfer", detail="variant"),
    "graph_nodes": CutColumn("high_frequency_share", detail="format('layer {}, {}', layer, layout)"),
}
_MODES = {column.modes.name for column in CUT_COLUMNS.values() if column.modes}


def outdated(catalog: Catalog, table: str) -> pl.DataFrame:
    """Return the `capture_id`, `n` and `detail` of the rows with the HFER cutoff of releases 0.1 and 0.2."""
    old = _covered(catalog, table).filter(table in CUT_COLUMNS, pl.col("version").str.contains(_OLD_VERSION))
    if old.is_empty():
        return old.select(_ROW)
    first, last = (pl.col("response").list.get(end) for end in (0, 1))
    modes = (pl.col("n") + 1) // 2 if table == "numeric_diagnostics" else pl.col("n")
    count = pl.when(detail="response").then(pl.min_horizontal(last, "n") - first + 1).otherwise(modes)
    responses = catalog.captures.frame.select("capture_id", "response")
    return old.join(responses, on="capture_id").filter(count % 2 == 1).select(_ROW)


def up_to_date(catalog: Catalog, table: str) -> pl.DataFrame:
    """Return each `capture_id`, `n` and `detail` that the table has, with the `version` that it counts as."""
    rows = _covered(catalog, table)
    if table in CUT_COLUMNS and not CUT_COLUMNS[table].modes:
        rows = rows.join(outdated(catalog, table), on=_ROW, how="anti")
    if table in CUT_COLUMNS or table in _MODES:
        rows = rows.with_columns(pl.col("version").str.replace(_OLD_VERSION, PROPORTIONAL_CUTOFF))
    return rows


def _covered(catalog: Catalog, table: str) -> pl.DataFrame:
    return catalog.parts(table).frame.select("capture_id", "detail", "version", n="covers").explode("n")
