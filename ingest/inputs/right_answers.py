"""Finding each record's right answer, by which the view `answers` grades what a model wrote."""

import json
import logging
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Any

from attnlake.ingest.inputs import columns
from attnlake.ingest.inputs.fields import Field, as_text
from attnlake.ingest.inputs.sample import Sample
from attnlake.ingest.study.answer_options import AnswerOptions
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.definitions.records import Family
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import SourceId
from attnlake.store.lake import Lake
from attnlake.store.wording import abridge, counted

log = logging.getLogger("attnlake")


def with_right_answers(
    lake: Lake, catalog: Catalog, samples: list[Sample], options: AnswerOptions
) -> list[Sample]:
    """Tell each family of prompts how it is graded. What the options leave out is taken from the lake."""
    by_family: dict[Family, list[Sample]] = defaultdict(list)
    for sample in samples:
        if sample.family.kind.is_whole:
            by_family[sample.family].append(sample)
    graded: dict[SourceId, Sample] = {}
    for family, own in by_family.items():
        stored = catalog.families.get(family.name, family)
        name, rule = options.answer or stored.answer, options.grade or stored.grade or "contains"
        if options.grade and not name:
            raise AttnlakeError(f"--grade needs the right answers of {family.name!r}. Add --answer FIELD.")
        if name:
            family = family.model_copy(update={"answer": name, "grade": rule})
            graded |= {each.source.id: each for each in _graded(family, _with_fields(lake, catalog, own))}
    return [graded.get(sample.source.id, sample) for sample in samples] if graded else samples


def _with_fields(lake: Lake, catalog: Catalog, samples: list[Sample]) -> list[Sample]:
    """Give the samples that came from the lake, and not from a file, their stored fields."""
    slots = [tables.RECORDS.slot(sample.source.id) for sample in samples if sample.fields is None]
    stored = {
        slot.owner: tuple(map(Field._make, rows.select(Field._fields).iter_rows()))
        for slot, rows in lake.rows(catalog, slots).items()
    }
    return [replace(each, fields=stored.get(each.source.id, each.fields)) for each in samples]


def _graded(family: Family, samples: list[Sample]) -> list[Sample]:
    names = list(dict.fromkeys(field.field for sample in samples for field in sample.fields or ()))
    name = str(family.answer)
    if found := columns.matches(names, name):
        name = names[found[0]]
    else:
        samples = [_with_inner_field(sample, name) for sample in samples]
    answers = [next((f.value for f in sample.fields or () if f.field == name), "") for sample in samples]
    if not any(answers):
        raise AttnlakeError(
            f"The records of {family.name!r} have no field {name!r} to take the right answers from. Give "
            f"--answer one of their fields: {abridge(names, 20) or 'they have none'}."
        )
    ungraded = []
    for sample, answer in zip(samples, answers, strict=True):
        _check_form(answer, name, sample)
        if answer in ("", "[]") or (family.grade == "number" and not any(map(str.isdecimal, answer))):
            ungraded.append(f"({sample})")
    lacking = f"{'number' if family.grade == 'number' else 'right answer'} under {name!r}"
    if len(ungraded) == len(samples):
        raise AttnlakeError(f"No record of {family.name!r} has a {lacking}. Check --answer and --grade.")
    if ungraded:
        count = counted(len(ungraded), "record has", "records have")
        log.warning("%s no %s, so `correct` is null for %s.", count, lacking, abridge(ungraded, 3))
    family = family.model_copy(update={"answer": name})
    return [replace(sample, family=family) for sample in samples]


def _with_inner_field(sample: Sample, path: str) -> Sample:
    """Add a field that lies inside a list, as `answers.text` does in SQuAD. Its values become one list."""
    for field in sample.fields or ():
        if path.startswith(f"{field.field}."):
            values = [_parsed(field.value)]
            for step in path.removeprefix(f"{field.field}.").split("."):
                values = [inner for value in values for inner in _step_into(value, step)]
            texts = [as_text(item) for value in values for item in _items(value) if item is not None]
            inner_field = [Field(path, as_text(texts), None)] if texts else []
            return replace(sample, fields=tuple(sorted([*(sample.fields or ()), *inner_field])))
    return sample


def _step_into(value: Any, step: str) -> list[Any]:
    if isinstance(value, list) and step.isdecimal():
        return value[int(step) : int(step) + 1]
    return [item[step] for item in _items(value) if isinstance(item, dict) and step in item]


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def _check_form(answer: str, name: str, sample: Sample) -> None:
    """Refuse a right answer that is neither a text nor a list of texts."""
    value, opening = _parsed(answer), f"The right answer of ({sample}) is {answer[:80]}"
    if inner := next((item for item in _items(value) if isinstance(item, dict) and item), None):
        raise AttnlakeError(
            f"{opening}, which has fields of its own. Name one, as in --answer {name}.{next(iter(inner))}."
        )
    if isinstance(value, list) and not all(isinstance(item, str) for item in value):
        raise AttnlakeError(
            f'{opening}, which may be one text or several. Write it as a list of texts, as in ["1", "2"] '
            'or ["[1, 2]"].'
        )
