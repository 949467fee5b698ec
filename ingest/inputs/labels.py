"""Adding labels that were made elsewhere, such as a judge's grades, to the records and answers of a lake."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from attnlake.ingest.inputs import columns
from attnlake.ingest.inputs.fields import Field, as_text, fields_of
from attnlake.ingest.inputs.tables.formats import read_table
from attnlake.ingest.inputs.tables.table import InputTable, TableRequest
from attnlake.ingest.study.option import listed
from attnlake.ingest.study.options import TableOptions
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.answer_tables import ANSWERS, RECORD_LABELS, RUN_LABELS
from attnlake.store.definitions.records import Model, Source
from attnlake.store.draft import commit
from attnlake.store.errors import AttnlakeError, NameTakenError
from attnlake.store.files.parts import NewPart
from attnlake.store.keys import Key, RunId, SourceId, digest
from attnlake.store.lake import Lake
from attnlake.store.wording import abridge, counted, require_whole_characters, suggest

_Labels = dict[tuple[RunId | SourceId, str], Field]
"""The value of each label, under its owner and its name."""


@dataclass(frozen=True)
class Labelled:
    """What `label` did."""

    labels: tuple[str, ...]
    values: int
    """How many values the table gave. An empty cell gives none."""
    changed: int
    """How many of them were new to the lake, or replaced others."""
    for_every_model: bool

    def __str__(self) -> str:
        text = (
            f"Read {counted(self.values, 'value')} of {abridge(self.labels)}, {self.changed:,} of them new."
        )
        if self.for_every_model:
            text += (
                " They hold for every model. To label one model's answers, add a column `model`, or --model."
            )
        return text


def add_labels(lake: Lake, data: Any, options: TableOptions, model: str | None, replace: bool) -> Labelled:
    """Read a table of labels, and commit all its values or none."""
    catalog = lake.catalog()
    try:
        named = [*map(str, listed(options.column or ())), *SourceId._fields]
        labels = _read(read_table(data, TableRequest(options, named)), options, model, lake, catalog)
    except AttnlakeError as error:
        raise AttnlakeError(
            f"Cannot use {data if isinstance(data, str | Path) else 'the labels'}. {error}"
        ) from error
    parts, made_from = [], set[Model | Source]()
    for (owner, name), field in labels.items():
        table = RUN_LABELS if isinstance(owner, RunId) else RECORD_LABELS
        version, stored = digest(field.value, field.number), catalog.parts_of(table.slot(owner, name))
        if stored and stored[0].version == version:
            continue
        if stored and not replace:
            raise NameTakenError(
                f"The lake has another value of {name!r} for ({owner}), so nothing was added. Pass --replace "
                "to overwrite such values, or give the column another name."
            )
        frame = table.frame([{"label": name, **field._asdict()}])
        parts.append(NewPart(table, owner, frame, version=version, detail=name))
        made_from.add(catalog.sources[SourceId(owner.family, owner.realization)])
    commit(lake, parts=parts, made_from=[*made_from, *catalog.models.values()])
    for_every_model = any(isinstance(owner, SourceId) for owner, _ in labels)
    return Labelled(
        tuple(dict.fromkeys(name for _, name in labels)), len(labels), len(parts), for_every_model
    )


def _read(
    table: InputTable, options: TableOptions, model: str | None, lake: Lake, catalog: Catalog
) -> _Labels:
    of_key = {
        name: columns.find(table.names, name, table.named)
        for name in Key._fields
        if name in SourceId._fields or columns.matches(table.names, name)
    }
    chosen = columns.find_all(table.names, listed(options.column or ()), table.named)
    chosen = chosen or [index for index, name in enumerate(table.names) if index not in of_key.values()]
    if model and "model" in of_key:
        raise AttnlakeError("It has a column `model`. Leave --model out.")
    cells = {name: table.values(index) for name, index in of_key.items()}
    lengths: dict[RunId | SourceId, set[int]] = {}
    for key in map(Key._make, catalog.keys.frame.select(Key._fields).iter_rows()):
        for owner in (key.run, key.source):
            lengths.setdefault(owner, set()).add(key.n)
    owners = []
    for row, number in enumerate(table.rows):
        own = {"model": model or ""} | {name: as_text(values[row]).strip() for name, values in cells.items()}
        try:
            owners.append(_owner(own, "model" in of_key, catalog, lengths))
        except AttnlakeError as error:
            raise AttnlakeError(f"In {table.unit} {number}, {error}") from error
    found: _Labels = {}
    for index in chosen:
        name = table.names[index]
        fields = fields_of(name, table.values(index), table.delimiter, options.decimal)
        require_whole_characters([name, fields], f"the column {index + 1}")
        for owner, field in zip(owners, fields, strict=True):
            if field and found.setdefault((owner, name), field) != field:
                raise AttnlakeError(
                    f"It gives ({owner}) two values of {name!r}. Keep one, or add a column `model` if they "
                    "are of several models."
                )
    if not found:
        raise AttnlakeError("It holds no label. Add a column for each, beside `family` and `realization`.")
    _refuse_other_answers(table, owners, lake, catalog)
    return found


def _refuse_other_answers(
    table: InputTable, owners: list[RunId | SourceId], lake: Lake, catalog: Catalog
) -> None:
    """Refuse a table whose column `response`, or else `text`, shows that it is of other answers."""
    if not (found := columns.matches(table.names, "response") or columns.matches(table.names, "text")):
        return
    slots = [ANSWERS.slot(owner) for owner in set(owners) if isinstance(owner, RunId)]
    answers = {slot.owner: rows["text"][0] for slot, rows in lake.rows(catalog, slots).items() if rows.height}
    differing = [
        f"{table.unit} {number}"
        for number, owner, text in zip(table.rows, owners, table.values(found[0]), strict=True)
        if owner in answers and _letters(as_text(text)) != _letters(answers[owner])
    ]
    if differing:
        raise AttnlakeError(
            f"{counted(len(differing), 'row has', 'rows have')} another text than the lake's answer: "
            f"{abridge(differing, 3)}. Judge the lake's answers. Or, if the column {table.names[found[0]]!r} "
            "does not hold the answers that were judged, rename it."
        )


def _letters(text: str) -> str:
    """Return a text's letters and digits, which a trip through a spreadsheet leaves as they are."""
    return "".join(filter(str.isalnum, text.upper()))


def _owner(
    cells: dict[str, str], needs_model: bool, catalog: Catalog, lengths: dict[RunId | SourceId, set[int]]
) -> RunId | SourceId:
    """Return the record, or the run, that one row's cells name."""
    model, family, realization = cells["model"], cells["family"], cells["realization"].removesuffix(".0")
    if (model or needs_model) and model not in catalog.models:
        raise AttnlakeError(f"the lake has no model {model!r}. {suggest(model, catalog.models)}")
    if family not in catalog.families:
        raise AttnlakeError(f"the lake has no family {family!r}. {suggest(family, catalog.families)}")
    if not realization.isdecimal():
        raise AttnlakeError(f"the realization is {realization!r}. Give a whole number, from 0.")
    source = SourceId(family, int(realization))
    owner = RunId(model, *source) if model else source
    if owner not in lengths:
        raise AttnlakeError(f"the lake has no key of ({owner}). Realizations count from 0.")
    if (n := cells.get("n", "").removesuffix(".0")) and n not in map(str, lengths[owner]):
        raise AttnlakeError(
            f"({owner}) has n = {abridge(sorted(lengths[owner]))}, and not {n}. Is the table from another "
            "lake?"
        )
    return owner
