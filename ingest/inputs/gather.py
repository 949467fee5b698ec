"""All the samples that a step asks for."""

import logging
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from attnlake.ingest.inputs import families
from attnlake.ingest.inputs.prompt_table import read_prompts, typed_prompts
from attnlake.ingest.inputs.sample import Sample
from attnlake.ingest.inputs.series import read_series
from attnlake.ingest.inputs.text import read_texts
from attnlake.ingest.options import USUAL_REALIZATIONS
from attnlake.ingest.step import Step
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.definitions.records import Family
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import SourceId
from attnlake.store.lake import Lake
from attnlake.store.wording import abridge

_AT_ONCE = 1024

log = logging.getLogger("attnlake")


def gather(lake: Lake, catalog: Catalog, step: Step) -> list[Sample]:
    options = step.options
    own = read_series(options, partial(_digests, catalog)) if options["series"] is not None else []
    if options["text"] is not None:
        own += read_texts(Path(options["text"]), options)
    if options["prompts"] is not None:
        own += read_prompts(options)
    if options["prompt"] is not None:
        own += typed_prompts(options)
    for name in {sample.family.name for sample in own}:
        if families.built_in(name) or name in families.SUITES:
            raise AttnlakeError(
                f"{name!r} is the name of a built-in family or suite. Choose another with --name."
            )
    if twice := [id_ for id_, count in Counter(sample.source.id for sample in own).items() if count > 1]:
        raise AttnlakeError(
            f"Two of the inputs are both named {twice[0].family!r}. Ingest them one at a time."
        )
    _note_absent_records(catalog, own, options["realizations"])
    samples: list[Sample] = []
    for family in families.choose(step.families or (() if own else ["main"]), catalog.families):
        samples += _realizations(lake, catalog, family, options["realizations"])
    if not samples + own:
        raise AttnlakeError("There is nothing to ingest. Give --family, --series, --text or --prompts.")
    return samples + own


def _digests(catalog: Catalog, family: str) -> dict[int, str]:
    return dict(catalog.sources.frame.filter(family=family).select("realization", "digest").rows())


def _note_absent_records(catalog: Catalog, samples: list[Sample], count: int | None) -> None:
    for family in {sample.family.name for sample in samples if sample.family.kind.is_whole}:
        given = {sample.realization for sample in samples if sample.family.name == family}
        stored = _stored_realizations(catalog, family)
        if absent := [each for each in stored if each not in given and (count is None or each < count)]:
            log.warning(
                "The lake keeps realizations %s of %r from an earlier ingest, which this one lacks. "
                "Drop one with `attnlake prune --remove --family %s --realization %d`.",
                abridge(absent),
                family,
                shlex.quote(family),
                absent[0],
            )


def _stored_realizations(catalog: Catalog, family: str) -> list[int]:
    return catalog.sources.frame.filter(family=family)["realization"].sort().to_list()


def _realizations(lake: Lake, catalog: Catalog, family: Family, count: int | None) -> Iterator[Sample]:
    """From the lake if it has them. States are generated only once, since another CPU may round otherwise."""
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
        stored = lake.rows(catalog, slots)
        for realization, slot in zip(realizations, slots, strict=True):
            if slot in stored:
                yield Sample.from_rows(family, realization, stored[slot])
            elif family.kind.is_generated:
                yield families.generate(family, realization)
            else:
                log.warning(
                    "The lake has no realization %d of %r. Its file may hold more.", realization, family.name
                )
