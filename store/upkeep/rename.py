"""Renaming a model or a family, in one commit. The tensors stay where they are."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from attnlake.store.catalog.record_index import RecordIndex
from attnlake.store.catalog.renaming import Renaming
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.definitions.edit_tables import RUN_EFFECTS, with_donor_renamed
from attnlake.store.definitions.records import Change, Family, Part, Reading, Record
from attnlake.store.draft import Draft, drafting
from attnlake.store.errors import AttnlakeError, NameTakenError, OvertakenError
from attnlake.store.files.parts import NewPart, read_parts, scan
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner
from attnlake.store.wording import suggest


def rename_model(lake: Lake, old: str, new: str, runner: Runner) -> int:
    """Rename a model, and return how many keys it has.

    A capture's id is a hash of the model's name. So the captures get new ids, or a later model of the old
    name could be given them.
    """
    catalog = lake.log.read_whole()
    if not _is_to_be_done(lake, "model", old, new, catalog.models):
        return 0
    model = catalog.models[old].model_copy(update={"name": new})
    ids = {id_: model.capture_id(prompt) for id_, prompt in _prompt_ids(lake, catalog, old).items()}
    _rename(lake, catalog, Renaming(models={old: new}, captures=ids), partial(_of_model, old), runner)
    return catalog.keys.frame.filter(model=old).height


def rename_family(lake: Lake, old: str, new: str, runner: Runner) -> int:
    """Rename a family, also where it is the donor of a patch, and return how many keys it has."""
    catalog = lake.log.read_whole()
    if not _is_to_be_done(lake, "family", old, new, catalog.families):
        return 0
    _rename(lake, catalog, Renaming(families={old: new}), partial(_of_family, old), runner)
    return catalog.keys.frame.filter(family=old).height


def _is_to_be_done(lake: Lake, what: str, old: str, new: str, known: dict[str, Any]) -> bool:
    """Refuse names that cannot be used, and return false if an earlier run of the command did the work."""
    if old not in known:
        if new in known and lake.repeats_a_command:
            return False
        raise AttnlakeError(f"The lake has no {what} named {old!r}. {suggest(old, known)}")
    if new in known:
        raise NameTakenError(
            f"The lake already has a {what} named {new!r}. Choose another name, or rename that one first."
        )
    return True


def _prompt_ids(lake: Lake, catalog: Catalog, model: str) -> dict[str, str]:
    """Return the hash of the prompt of each of a model's captures."""
    captures = catalog.captures.frame.filter(model=model).select("capture_id", node="n")
    parts = catalog.parts(tables.NODES.name).frame.join(captures, on="capture_id", how="semi")
    if parts.height < captures.height:
        raise AttnlakeError(
            f"A repair set aside some tokens of {model}. Repeat its ingest, and then rename it."
        )
    found: dict[str, str] = {}
    for file in catalog.files(tables.NODES.name):
        if file.path in parts["path"]:
            last_nodes = scan(lake.storage, file).join(captures.lazy(), on=captures.columns, how="semi")
            found |= last_nodes.select("capture_id", "prompt_id").collect().iter_rows()
    return found


def _of_model(name: str, catalog: Catalog) -> list[Record]:
    """Return every record that holds the model's name, or the id of one of its captures."""
    has_capture = pl.col("capture_id").is_in(
        catalog.captures.frame.filter(model=name)["capture_id"].implode()
    )
    parts = [part for index in catalog.tables.values() for part in index.where(has_capture)]
    return [*filter(None, [catalog.models.get(name)]), *_naming(catalog, model=name), *parts]


def _of_family(name: str, catalog: Catalog) -> list[Record]:
    """Return every record that holds the family's name."""
    others = catalog.parts(RUN_EFFECTS.name).where(pl.col("family") != name)
    patched = [part for part in others if with_donor_renamed(part.slot.detail, name, "") != part.slot.detail]
    return [
        *filter(None, [catalog.families.get(name)]),
        *catalog.sources.where(family=name),
        *_naming(catalog, family=name),
        *patched,
        *(command for command in catalog.history.values() if name in command.own_families),
    ]


def _naming(catalog: Catalog, **name: str) -> Iterator[Record]:
    indexes: list[RecordIndex[Any]] = [catalog.captures, catalog.keys, catalog.tags, *catalog.tables.values()]
    return (record for index in indexes for record in index.where(**name))


def _rename(
    lake: Lake, catalog: Catalog, names: Renaming, find: Callable[[Catalog], list[Record]], runner: Runner
) -> None:
    """Replace the records that `find` gives, after writing their rows again under the new names."""
    old = find(catalog)
    parts = sorted((record for record in old if isinstance(record, Part)), key=lambda part: part.path)
    files = [list(of_file) for _, of_file in itertools.groupby(parts, key=lambda part: part.path)]
    with drafting(lake) as draft:
        written = runner.run("rename", partial(_rewrite, lake, draft, names), files, len(files))
        new = [names.record(_keeping_first_name(record)) for record in old if not isinstance(record, Part)]
        new += itertools.chain.from_iterable(written)

        def decide(latest: Catalog) -> Change:
            if find(latest) != old or latest.stored(new[0]):
                raise OvertakenError("Another job is writing under that name. Rename it once the job ends.")
            return Change(drop=tuple(old), put=tuple(new))

        draft.conclude(decide)


def _keeping_first_name(record: Record) -> Record:
    """Give a family of an earlier release a reading, whose name pairs it with its file's other columns."""
    if not isinstance(record, Family) or record.reading:
        return record
    option = "prompts" if record.kind.is_whole else "text" if record.kind.is_text else "series"
    reading = {"option": option, "file": None, "options": "{}", "family": record.name, "families": 1}
    return record.model_copy(update={"reading": Reading.model_validate(reading)})


def _rewrite(lake: Lake, draft: Draft, names: Renaming, parts: list[Part]) -> list[Part]:
    """Copy some parts of one file to a new file, under the new names."""
    copies = []
    for part, frame in read_parts(lake.storage, parts):
        copy = replace(NewPart.copy_of(part, frame), owner=names.slot(part.slot).owner)
        for old, new in names.families.items() if copy.table == RUN_EFFECTS else ():
            frame = frame.with_columns(pl.col("donor").replace(old, new))
            copy = replace(copy, frame=frame, detail=with_donor_renamed(copy.detail, old, new))
        copies.append(copy)
    return draft.write(copies)
