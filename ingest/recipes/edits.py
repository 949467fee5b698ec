"""The `[[intervene]]` tables of a recipe, from rows of the view `effects`."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import polars as pl

from attnlake.ingest.edits.kinds import parse_edit
from attnlake.ingest.study.ranges import parse_lengths, parse_realizations
from attnlake.ingest.study.study_file import TomlTable
from attnlake.store.catalog.selection import Selection
from attnlake.store.catalog.state import Catalog
from attnlake.store.keys import Key
from attnlake.store.wording import as_ranges

_SETTINGS = ("scope", "horizon", "donor", "mean_over", "answers")


class _Choice(NamedTuple):
    """The filters that choose some of a family's keys. A needless filter is None."""

    realization: str | None = None
    lengths: str | None = None
    where: str | None = None


def donors_of(catalog: Catalog, effects: pl.DataFrame) -> set[Key]:
    """Return the keys that the edits take their patches and their means from."""
    keys = catalog.keys.frame.select(Key._fields)
    wanted = (
        effects.drop_nulls("donor").select("model", "realization", "n", "mean_over", family="donor").unique()
    )
    are_prompts = pl.col("family").is_in(
        [name for name, each in catalog.families.items() if each.kind.is_whole]
    )
    paired = keys.join(wanted.filter(pl.col("mean_over").is_null()), on=["model", "family", "realization"])
    found = set(
        map(Key._make, paired.filter(are_prompts | (pl.col("n") == pl.col("n_right")))[Key._fields].rows())
    )
    for model, family, mean_over in (
        wanted.select("model", "family", "mean_over").drop_nulls().unique().rows()
    ):
        selection = Selection([model], [family], *_keys_of_mean(mean_over))
        found |= {entry.key for entry in selection.entries(catalog)}
    return found


def edit_tables(catalog: Catalog, effects: pl.DataFrame, keys: set[Key]) -> Iterator[TomlTable]:
    """Gather the rows that one command can make: first layers, then nodes, edits and keys.

    `keys` are all the keys of the study, so that a filter is written only where it leaves some out.
    """
    passes = effects.group_by(*Key._fields, *_SETTINGS, "edit", "nodes", "layer", "layers").agg(
        controls=(pl.col("control") != "none").any(), forecast=pl.col("error_change").is_not_null().any()
    )
    passes = passes.with_columns(together=pl.when(pl.col("layer").is_null()).then("layers"))
    settings = [*_SETTINGS, "together", "controls", "forecast"]
    edits = passes.group_by(*Key._fields, *settings, "edit", "nodes").agg(at=pl.col("layer").sort())
    edits = edits.group_by(*Key._fields, *settings, "edit", "at").agg(pl.col("nodes").sort())
    edits = edits.group_by(*Key._fields, *settings, "at", "nodes").agg(pl.col("edit").sort())
    edited: dict[str, set[Key]] = defaultdict(set)
    for row in edits.sort(pl.all()).iter_rows(named=True):
        key = Key(*(row[name] for name in Key._fields))
        for table in _tables_of(row, _nodes_to_edit(catalog, key, row["answers"])):
            edited[json.dumps(table)].add(key)
    for text, own in edited.items():
        table = json.loads(text)
        yield from (table | filters for filters in _filters(own, keys, table.pop("mean_over")))


def _tables_of(row: dict[str, Any], count_of_nodes: int) -> Iterator[TomlTable]:
    """Yield the tables, without their filters, that give one key some edits in the same layers and nodes."""
    nodes, each = set(row["nodes"]), {str(node) for node in range(1, count_of_nodes + 1)}
    edits = sorted(row["edit"], key=lambda edit: (len(edit), edit))
    # In one table, `together` with several heads is refused as a likely mistake.
    for edit in [[each] for each in edits] if row["together"] else [edits]:
        for choice in sorted(nodes - each | {"each"} if each <= nodes else nodes):
            yield {
                "edit": edit,
                "at": as_ranges(row["together"] or row["at"]),
                "together": bool(row["together"]) or None,
                "nodes": None if choice == "all" else choice,
                "from": row["donor"],
                "answers": row["answers"],
                "scope": None if row["scope"] == "all" else row["scope"],
                "horizon": row["horizon"],
                "controls": None if row["controls"] or not _have_controls(edit) else False,
                "forecast": row["forecast"] or None,
                "mean_over": row["mean_over"],
            }


def _have_controls(edits: list[str]) -> bool:
    return any(len(parse_edit(edit).with_controls()) > 1 for edit in edits)


def _nodes_to_edit(catalog: Catalog, key: Key, answers: str | None) -> int:
    """Return how many nodes `--nodes each` edits. With `--answers`, those are the ones before a response."""
    response = catalog.captures[catalog.keys[key].capture].response
    return min(key.n, response[0] - 1) if answers and response else key.n


def _filters(edited: set[Key], keys: set[Key], mean_over: str | None) -> Iterator[TomlTable]:
    """Yield sets of filters that together choose the edited keys from the study's keys."""
    of_family: dict[tuple[str, str], set[Key]] = defaultdict(set)
    for key in sorted(edited):
        of_family[key.model, key.family].add(key)
    families: dict[tuple[str, _Choice], list[str]] = defaultdict(list)
    for (model, family), own in of_family.items():
        every = {key for key in keys if (key.model, key.family) == (model, family)}
        for choice in (
            [_filters_of_mean(own, every, mean_over)] if mean_over else _realizations_and_lengths(own, every)
        ):
            families[model, choice].append(family)
    for (model, choice), names in families.items():
        yield {"model": model, "family": names, **choice._asdict()}


def _realizations_and_lengths(own: set[Key], every: set[Key]) -> Iterator[_Choice]:
    if own == every:
        yield _Choice()
        return
    lengths: dict[int, set[int]] = defaultdict(set)
    for key in sorted(own):
        lengths[key.realization].add(key.n)
    incomplete = {key.realization for key in every - own}
    realizations: dict[str | None, list[int]] = defaultdict(list)
    for realization, ns in lengths.items():
        realizations[as_ranges(ns) if realization in incomplete else None].append(realization)
    yield from (_Choice(as_ranges(numbers), ns) for ns, numbers in realizations.items())


def _filters_of_mean(own: set[Key], every: set[Key], mean_over: str) -> _Choice:
    """Return filters that choose the edited keys and those of the mean, and a condition for the former."""
    of_mean = _keys_of_mean(mean_over)
    realizations = {*of_mean[0], *(key.realization for key in own)}
    lengths = {*of_mean[1], *(key.n for key in own)}
    chooses_more = any(key.realization in realizations and key.n in lengths for key in every - own)
    pairs = ", ".join(f"({key.realization}, {key.n})" for key in sorted(own))
    where = f"(realization, n) in (values {pairs})" if chooses_more else None
    return _Choice(as_ranges(realizations), as_ranges(lengths), where)


def _keys_of_mean(mean_over: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the realizations and the lengths that the column `mean_over` names."""
    realizations, lengths = re.findall(r"\d[\d:,]*", mean_over)
    return parse_realizations(realizations), parse_lengths(lengths)
