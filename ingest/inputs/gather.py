"""All the samples that a step asks for."""

import logging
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
    samples = []
    for family in families.choose(step.families or (() if own else ["main"]), catalog.families):
        found = (
            _stored(lake, catalog, family, realization) for realization in range(options["realizations"])
        )
        samples += [sample for sample in found if sample]
    if not samples + own:
        raise AttnlakeError("There is nothing to ingest. Give --family, --series or --text.")
    return samples + own


def _stored(lake: Lake, catalog: Catalog, family: Family, realization: int) -> Sample | None:
    """A realization from the lake. States are generated only once, since another CPU may round otherwise."""
    slot = tables.data_table(family).slot(SourceId(family.name, realization))
    if catalog.covered(slot):
        return Sample.from_rows(family, realization, lake.rows(catalog, slot))
    if family.kind.is_generated:
        return families.generate(family, realization)
    log.warning("The lake has no realization %d of %r. Its file may hold more.", realization, family.name)
    return None
