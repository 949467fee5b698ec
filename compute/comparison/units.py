"""Joining keys that are not independent of each other into units."""

import numpy as np
import polars as pl
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from attnlake.compute.comparison.labels import Integers, sum_matrix
from attnlake.compute.comparison.near_duplicates import near_duplicates
from attnlake.compute.comparison.question import MeasurementTables
from attnlake.compute.spectral.graph import Doubles
from attnlake.store.wording import counted

NO_GROUP = "none"
_OVERRIDE = f"--group FIELD sets the units instead, and --group {NO_GROUP} takes each record on its own."


def find_units(
    keys: pl.DataFrame, labels: Doubles, tables: MeasurementTables, group: pl.Series | None, by_default: bool
) -> tuple[Integers, tuple[str, ...]]:
    """Return each key's unit, from 0, and sentences that say which keys were joined without being asked.

    Keys that share a record, a prompt or a value of `group` are one unit. If `by_default` is set, keys with
    no such value are also joined to the other windows of their series, and to their near duplicates.
    """
    units = _joined(
        np.arange(keys.height), *keys["source", "record", "sibling"], keys["model"] + " " + keys["prompt_id"]
    )
    is_free = pl.repeat(by_default, keys.height, eager=True)
    if group is not None:
        units, is_free = _joined(units, group), group.is_null()
    keys, joins = keys.with_columns(rank=labels, is_free=is_free), []

    has_one_label = pl.col("rank").n_unique().over("series") == 1
    series = keys.select(pl.when("is_free", has_one_label).then("series")).to_series()
    before, units = units, _joined(units, series)
    if units.max() < before.max():
        joins.append("The windows of a series or a document count as one unit if they share a label.")

    prompts = keys.with_columns(unit=units).filter("is_free", "is_whole")
    if prompts.height:
        records = (
            prompts.with_columns(text=tables.texts(prompts))
            .group_by("unit", maintain_order=True)
            .agg(pl.col("text").str.join(" "), pl.when(pl.n_unique("rank") == 1).then(pl.first("rank")))
        )
        sets = near_duplicates(records["text"].to_list(), records["rank"].to_numpy())
        if len(alike := sets[np.bincount(sets)[sets] > 1]):
            units = _joined(units, pl.Series(units).replace_strict(records["unit"], sets, default=None))
            joins.append(
                f"{len(alike):,} records are near duplicates of others, and were joined into "
                f"{counted(len(set(alike)), 'unit')}."
            )
    return units, ((*joins, _OVERRIDE) if joins else ())


def _joined(units: Integers, *ties: pl.Series) -> Integers:
    """Merge the units that a chain of equal values connects. A null connects nothing."""
    count = len(units)
    numbered = [
        tie.rank("dense").cast(pl.Int64).fill_null(count + pl.int_range(count, eager=True) + 1)
        for tie in ties
    ]
    members = sparse.vstack([sum_matrix(units), *(sum_matrix(tie.to_numpy()) for tie in numbered)])
    _, components = connected_components(sparse.block_array([[None, members.T], [members, None]]))
    return np.asarray(components[:count], np.int64)
