"""Adding tags to the runs that a lake has, and removing them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import polars as pl

from attnlake.store.catalog.selection import Selection
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import Change, Tag
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import RunId
from attnlake.store.lake import Lake
from attnlake.store.wording import counted, suggest


@dataclass(frozen=True)
class Tagged:
    """What `tag` did. A tag counts once for each (model, family, realization) that has it."""

    added: int
    removed: int

    def __str__(self) -> str:
        return f"Added {counted(self.added, 'tag')}, and removed {self.removed:,}."


def change_tags(
    lake: Lake, selection: Selection, added: Mapping[str, str], removed: Collection[str], replace: bool
) -> Tagged:
    """Add and remove the tags in one commit. Only with `replace` does a tag get another value."""

    def decide(catalog: Catalog) -> Change:
        runs = selection.rows(catalog).select(RunId._fields).unique(maintain_order=True)
        if runs.is_empty():
            raise AttnlakeError("No key matches. `attnlake status` shows what the lake has.")
        stored = catalog.tags.records(catalog.tags.frame.join(runs, on=runs.columns, how="semi"))
        values = {tag.id: tag.value for tag in stored}
        wanted = [
            Tag(**run, name=name, value=value)
            for run in runs.iter_rows(named=True)
            for name, value in added.items()
        ]
        new = [lake.linked_to_command(tag) for tag in wanted if values.get(tag.id) != tag.value]
        if not replace:
            catalog.check_names(new)
        return Change(put=tuple(new), drop=tuple(tag for tag in stored if tag.name in removed))

    known = lake.catalog().tags.frame.select(pl.col("name").unique())["name"].to_list()
    if (unknown := [name for name in removed if name not in known]) and not lake.repeats_a_command:
        raise AttnlakeError(f"The lake has no tag named {unknown[0]!r}. {suggest(unknown[0], known)}")
    change = lake.commit(decide)
    return Tagged(len(change.put), len(change.drop))
