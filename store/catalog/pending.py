"""This module works out which rows `compute` has yet to add to a lake."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import polars as pl

from attnlake.store.catalog import old_cutoff
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import analyses, tables
from attnlake.store.definitions.analyses import Analysis, lookback_analysis, variant_analysis
from attnlake.store.definitions.variants import VARIANTS

_GRAPH = ["capture_id", "n"]


def due(catalog: Catalog) -> list[Analysis]:
    """Return the standard analyses, and every other one that the lake has some rows of."""
    details = catalog.parts(tables.LOOKBACK.name).frame["detail"].unique()
    widths = sorted(int(detail) for detail in details if detail.isdecimal())
    optional = [
        analyses.LAYER_SVD,
        analyses.VECTORS,
        *map(lookback_analysis, widths),
        *map(variant_analysis, VARIANTS),
    ]
    begun = [
        replace(analysis, worth_a_pass=False)
        for analysis in optional
        if analysis not in analyses.STANDARD
        and any(analysis.detail in catalog.parts(table.name).frame["detail"] for table in analysis.tables)
    ]
    return [*analyses.STANDARD, *begun]


def pending(
    catalog: Catalog, chosen: Sequence[Analysis], keys: pl.DataFrame, recompute: bool = False
) -> pl.DataFrame:
    """Return the work left for the keys, as `capture_id`, `n` and the analysis's `place` in `chosen`."""
    wanted, found = keys.select(_GRAPH).unique(), []
    stored = {table.name: old_cutoff.up_to_date(catalog, table.name) for a in chosen for table in a.tables}
    # An analysis treats alike all captures that agree in these columns, so one example stands for each group.
    traits = ["layers", "optional", "channels", "spectra", pl.col("folder", "response").is_null()]
    for ids in catalog.captures.frame.group_by(traits).agg("capture_id")["capture_id"]:
        example = catalog.captures[ids[0]]
        graphs = wanted.filter(pl.col("capture_id").is_in(ids.implode()))
        for place, analysis in enumerate(chosen):
            for table in analysis.tables if analysis.applies_to(example) else ():
                version = analysis.version_for(example)
                done = stored[table.name].filter(not recompute, version=version, detail=analysis.detail)
                found.append(graphs.join(done, on=_GRAPH, how="anti").with_columns(place=place))
    return pl.concat([wanted.clear().with_columns(place=0), *found]).unique()


class Waiting:
    """The keys that lack rows which `compute` can add. A mean over their table would leave them out."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._due = due(catalog)

    def for_table(self, table: str, with_outdated: bool = False) -> pl.DataFrame:
        """Return the keys that lack rows in the table. `with_outdated` adds those with the old cutoff."""
        catalog = self._catalog
        chosen = [
            replace(analysis, tables=(each,), worth_a_pass=False)
            for analysis in self._due
            for each in analysis.tables
            if each.name == table
        ]
        if not chosen:
            return catalog.keys.frame.clear()
        rows = pending(catalog, chosen, catalog.keys.frame)
        if not with_outdated:
            details = pl.Series([analysis.detail for analysis in chosen]).gather(rows["place"])
            outdated = old_cutoff.outdated(catalog, table)
            rows = rows.with_columns(detail=details).join(outdated, on=[*_GRAPH, "detail"], how="anti")
        return catalog.keys.frame.join(rows, on=_GRAPH, how="semi")

    def for_any_table(self, names: Collection[str] = tables.BUILT_IN) -> pl.DataFrame:
        return pl.concat(self.for_table(name, with_outdated=True) for name in names).unique()
