"""All the samples that a step asks for."""

import logging
from collections.abc import Iterator
from pathlib import Path

from attnlake.ingest.inputs import families
from attnlake.ingest.inputs.sample import Sample
from attnlake.ingest.inputs.series import read_series
from attnlake.ingest.inputs.text import read_texts
from attnlake.ingest.step import Step
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.definitions.records import Family
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import SourceId
from attnlake.store.lake import Lake

_AT_ONCE = 1024

log = logging.getLogger("attnlake")


def gather(lake: Lake, catalog: Catalog, step: Step) -> list[Sample]:
    options = step.options
    own = read_series(options) if options["series"] is not None else []
    if options["text"] is not None:
        own += read_texts(Path(options["text"]), options)
    for name in {sample.family.name for sample in own}:
        if families.built_in(name) or name in families.SUITES:
            raise AttnlakeError(
                f"{name!r} is the name of a built-in family or suite. Choose another with --name."
            )
        if len({sample.family for sample in own if sample.family.name == name}) > 1:
            raise AttnlakeError(
                f"The series and the text are both named {name!r}. Ingest them one at a time."
            )
    samples: list[Sample] = []
    for family in families.choose(step.families or (() if own else ["main"]), catalog.families):
        samples += _realizations(lake, catalog, family, options["realizations"])
    if not samples + own:
        raise AttnlakeError("There is nothing to ingest. Give --family, --series or --text.")
    return samples + own


def _realizations(lake: Lake, catalog: Catalog, family: Family, count: int) -> Iterator[Sample]:
    """From the lake if it has them. States are generated only once, since another CPU may round otherwise."""
    for start in range(0, count, _AT_ONCE):
        realizations = range(start, min(count, start + _AT_ONCE))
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
