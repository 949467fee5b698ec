"""All the samples that a set of options asks for."""

import logging

from attnlake.ingest.inputs import families
from attnlake.ingest.inputs.sample import Sample
from attnlake.ingest.inputs.series import read_series
from attnlake.ingest.inputs.text import read_texts
from attnlake.ingest.study import Options
from attnlake.store.catalog import Catalog
from attnlake.store.errors import AttnlakeError
from attnlake.store.lake import Lake
from attnlake.store.records import Family, Slot

log = logging.getLogger("attnlake")

_SERIES_OPTIONS = {"column", "channels", "group", "gaps", "decimal", "header", "skip_rows", "sheet"}


def gather(lake: Lake, catalog: Catalog, options: Options) -> list[Sample]:
    _check_options(options)
    own = read_series(options) if options.series is not None else []
    own += read_texts(options.text, options) if options.text else []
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
    for family in families.choose(options.family or (() if own else ["main"]), catalog.families):
        found = (_stored(lake, catalog, family, realization) for realization in range(options.realizations))
        samples += [sample for sample in found if sample]
    if not samples + own:
        raise AttnlakeError("There is nothing to ingest. Give --family, --series or --text.")
    return samples + own


def _stored(lake: Lake, catalog: Catalog, family: Family, realization: int) -> Sample | None:
    """A realization from the lake. States are generated only once, since another CPU may round otherwise."""
    table = "states" if family.channels else "texts"
    frame = lake.rows(catalog, Slot(table=table, family=family.name, realization=realization))
    if frame is None:
        if not family.generated:
            log.warning(
                "The lake has no realization %d of %r. Its file may hold more.", realization, family.name
            )
        return families.generate(family, realization) if family.generated else None
    if family.channels:
        return Sample.from_states(family, realization, frame)
    return Sample(family, realization, frame["text"].item())


def _check_options(options: Options) -> None:
    unused = set() if options.series is not None else set(_SERIES_OPTIONS)
    unused |= set() if options.text else {"clean"}
    unused |= set() if options.text or options.series is not None else {"name", "window"}
    for option in sorted(unused & options.model_fields_set):
        needs = (
            "--text"
            if option == "clean"
            else "--series"
            if option in _SERIES_OPTIONS
            else "--series or --text"
        )
        raise AttnlakeError(
            f"--{option.replace('_', '-')} has no effect without {needs}. Give one, or leave it out."
        )
