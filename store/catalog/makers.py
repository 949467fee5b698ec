"""These functions find the commands that made each key and its rows."""

import json
from collections.abc import Collection, Iterator

import polars as pl

from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.edit_tables import EFFECTS, N_IN_DETAIL, RUN_EFFECTS
from attnlake.store.definitions.records import Command
from attnlake.store.definitions.tables import table_named
from attnlake.store.keys import Key, RunId

_IS_RECORDED = pl.col("made_by") != ""


def makers(catalog: Catalog, keys: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each key and each command that it was `made_by`, with the `tables` that got rows."""
    found = [
        rows.filter(_IS_RECORDED).select(*Key._fields, "made_by", tables=pl.lit(table))
        for table, rows in _rows_of_keys(catalog, keys)
    ]
    return pl.concat(found).unique().sort("tables").group_by(*Key._fields, "made_by").agg("tables")


def _rows_of_keys(catalog: Catalog, keys: pl.DataFrame) -> Iterator[tuple[str, pl.DataFrame]]:
    """Yield the name of each table, and its records joined with the keys that they belong to."""
    yield "keys", keys
    keys = keys.select(*Key._fields, "capture_id")
    yield "tags", keys.join(catalog.tags.frame, on=RunId._fields)
    for name, index in catalog.tables.items():
        if table := table_named(name):
            owner = list(table.owner.value)
            parts = index.frame.filter(_IS_RECORDED).select(*owner, "detail", "covers", "made_by")
            rows = keys.join(parts, on=owner)
            if table.covers == "n":
                rows = rows.filter(pl.col("covers").list.contains(pl.col("n")))
            elif table in (EFFECTS, RUN_EFFECTS):
                rows = rows.filter(n=N_IN_DETAIL)
            yield name, rows


def commands_to_copy(catalog: Catalog, keys: pl.DataFrame, families: Collection[str]) -> list[Command]:
    """Return the rows of the history that made the keys, for another lake that is to get those families.

    A command loses its options and its files if they may tell of the user's other inputs.
    """
    wanted = set(makers(catalog, keys)["made_by"])
    own = {name for name, family in catalog.families.items() if not family.kind.is_generated}
    others = own.union(*(command.own_families for command in catalog.history.values())) - set(families)

    def tells_of_others(command: Command) -> bool:
        named = {*command.own_families, *_texts_in(json.loads(command.options))}
        return not others.isdisjoint(named) or bool(others and '"where": ' in command.options)

    chosen = (command for command in catalog.history.values() if command.id in wanted)
    return [_without_inputs(command) if tells_of_others(command) else command for command in chosen]


def _texts_in(value: object) -> Iterator[str]:
    """Yield every text in some options, whole and split at its commas, as a list of names is."""
    if isinstance(value, str):
        yield from (value, *map(str.strip, value.split(",")))
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)


def _without_inputs(command: Command) -> Command:
    line = f"attnlake {command.name} …"
    return command.model_copy(update={"line": line, "options": "{}", "files": (), "own_families": ()})
