"""Gathering all the samples that one step of a study asks for."""

import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from attnlake.ingest.inputs import families
from attnlake.ingest.inputs.prompt_table import read_prompts, typed_prompts
from attnlake.ingest.inputs.readings import only_families, with_reading
from attnlake.ingest.inputs.replacement import Replacement, refuse_differences, stored_realizations
from attnlake.ingest.inputs.right_answers import with_right_answers
from attnlake.ingest.inputs.sample import Sample
from attnlake.ingest.inputs.series import read_series
from attnlake.ingest.inputs.text import read_texts
from attnlake.ingest.study.options import USUAL_REALIZATIONS, IngestOptions, are_paths
from attnlake.ingest.study.ranges import parse_realizations
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.definitions.records import Family
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import SourceId
from attnlake.store.lake import Lake
from attnlake.store.wording import as_ranges, require_whole_characters

_AT_ONCE = 1024

log = logging.getLogger("attnlake")


def gather(lake: Lake, catalog: Catalog, options: IngestOptions) -> tuple[list[Sample], Replacement]:
    """Return the samples, and what `--replace` must first do where the lake differs from them."""
    only = None if options.only_realizations is None else set(parse_realizations(options.only_realizations))
    if only:
        options = options.model_copy(update={"realizations": max(only) + 1})
    try:
        own = _read_files(options)
    except UnicodeEncodeError as error:
        require_whole_characters(error.object, "the input")
        raise
    samples: list[Sample] = []
    for family in families.choose(options.family_names or (() if own else ["main"]), catalog.families):
        samples += map(families.with_parameter, _realizations(lake, catalog, family, options.realizations))
    samples, own = _numbering_repeats(samples), _numbering_repeats(own)
    if only:
        samples, own = ([each for each in some if each.realization in only] for some in (samples, own))
        _refuse_missing(only, [*samples, *own])
    if not samples + own:
        raise AttnlakeError("There is nothing to ingest. Give --family, --series, --text or --prompts.")

    samples, own = (with_right_answers(lake, catalog, each, options) for each in (samples, own))
    fresh = [*own, *(sample for sample in samples if sample.family.kind.is_exact)]
    with _without_notes():
        others = with_right_answers(lake, catalog, _left_out(catalog, fresh, options), options)
    if options.replace:  # All that the lake had of a family, it is to have again.
        return [*samples, *own, *others], Replacement.of(catalog, [*fresh, *others])
    refuse_differences(catalog, fresh, others)
    return [*samples, *own], Replacement()


def _read_files(options: IngestOptions) -> list[Sample]:
    own: list[Sample] = []
    for series in _each(options.series):
        own += with_reading(
            read_series(options.model_copy(update={"series": series})), "series", series, options
        )
    for text in _each(options.text):
        folder = {"folder": Path(text).resolve().name if Path(text).is_dir() else None}
        texts = with_reading(read_texts(Path(text), options), "text", Path(text), options)
        own += [replace(sample, family=sample.family.model_copy(update=folder)) for sample in texts]
    for prompts in _each(options.prompts):
        records = read_prompts(options.model_copy(update={"prompts": prompts}))
        own += with_reading(records, "prompts", prompts, options)
    if options.prompt is not None:
        own += with_reading(typed_prompts(options), "prompt", options.prompt, options)
    own = only_families(own, options)
    for name in {sample.family.name for sample in own}:
        if families.is_reserved(name):
            raise AttnlakeError(
                f"{name!r} is the name of a built-in family or suite. Choose another with --name."
            )
    if twice := [id_ for id_, count in Counter(sample.source.id for sample in own).items() if count > 1]:
        raise AttnlakeError(
            f"Two of the inputs are both named {twice[0].family!r}. Ingest them one at a time, each with its "
            "own --name."
        )
    for sample in own:
        require_whole_characters([sample.family.name, sample.origin, sample.fields], f"({sample.origin})")
    return own


def _refuse_missing(wanted: set[int], samples: list[Sample]) -> None:
    found = defaultdict(set)
    for sample in samples:
        found[sample.family.name].add(sample.realization)
    for family, realizations in found.items():
        if lacking := wanted - realizations:
            raise AttnlakeError(
                f"`only_realizations` asks for {as_ranges(lacking)} of {family!r}, which its input lacks. "
                "Give the input that has them all, or leave them out."
            )


def _numbering_repeats(samples: list[Sample]) -> list[Sample]:
    """Give each prompt its `repeat`, before some of the realizations are left out."""
    seen, numbered = Counter[tuple[str, str]](), []
    for sample in samples:
        alike = sample.family.name, sample.content
        numbered.append(replace(sample, repeat=seen[alike]) if seen[alike] else sample)
        seen[alike] += 1
    return numbered


def _each(given: Any) -> Sequence[Any]:
    """Return the inputs. Several paths are several inputs, and any other list is the data of one."""
    return () if given is None else given if are_paths(given) else [given]


def _left_out(catalog: Catalog, taken: list[Sample], options: IngestOptions) -> list[Sample]:
    """Return what the inputs now say of the realizations that the lake has and this ingest does not take."""
    wanted = stored_realizations(catalog, taken) - {sample.source.id for sample in taken}
    exact = {sample.family.name: sample.family for sample in taken if sample.family.kind.is_exact}
    found = [families.generate(exact[name], realization) for name, realization in wanted if name in exact]
    if in_files := [id_.realization for id_ in wanted if id_.family not in exact]:
        wider = options.model_copy(update={"realizations": max(in_files) + 1, "unfit": "skip"})
        own = {sample.family.name: sample.family for sample in taken}  # They have the user's own reading.
        read = _numbering_repeats(_read_files(wider))
        found += [
            replace(sample, family=own[sample.family.name]) for sample in read if sample.family.name in own
        ]
    return [families.with_parameter(sample) for sample in found if sample.source.id in wanted]


@contextmanager
def _without_notes() -> Iterator[None]:
    """Hide this thread's notes, since those of a second reading would describe more than is taken."""
    thread = threading.get_ident()

    def is_of_others(record: logging.LogRecord) -> bool:
        return record.thread != thread

    log.addFilter(is_of_others)
    try:
        yield
    finally:
        log.removeFilter(is_of_others)


def _stored_realizations(catalog: Catalog, family: str) -> list[int]:
    return catalog.sources.frame.filter(family=family)["realization"].sort().to_list()


def _realizations(lake: Lake, catalog: Catalog, family: Family, count: int | None) -> Iterator[Sample]:
    """Yield a family's samples, from the lake if it has them, since another CPU may round otherwise."""
    wanted: Sequence[int] = range(count or USUAL_REALIZATIONS)
    if family.kind.is_whole:
        every = _stored_realizations(catalog, family.name)
        wanted = [each for each in every if count is None or each < count]
        if len(wanted) < len(every):
            log.info(
                "Took %d of the %d prompts of %r. --realizations takes more.",
                len(wanted),
                len(every),
                family.name,
            )
    for start in range(0, len(wanted), _AT_ONCE):
        realizations = wanted[start : start + _AT_ONCE]
        slots = [tables.data_table(family).slot(SourceId(family.name, each)) for each in realizations]
        observations = [tables.OBSERVATIONS.slot(slot.owner) for slot in slots]
        stored = {} if family.kind.is_exact else lake.rows(catalog, [*slots, *observations])
        for realization, slot, observed in zip(realizations, slots, observations, strict=True):
            if slot in stored:
                sample = Sample.from_rows(family, realization, stored[slot], stored.get(observed))
                if family.kind.is_whole and sample.has_other_data(catalog):
                    raise AttnlakeError(
                        f"The lake marks the responses of {family.name!r} in an older way, "
                        "which gives other scores. Ingest its file again with --replace."
                    )
                yield sample
            elif family.kind.is_generated:
                yield families.generate(family, realization)
            else:
                log.warning(
                    "The lake has no realization %d of %r. Its file may hold more.", realization, family.name
                )
