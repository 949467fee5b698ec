"""Recording with each family how it was read from the user's input, so that a recipe can read it again."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from attnlake.ingest.files import identify
from attnlake.ingest.inputs.sample import Sample
from attnlake.ingest.study.option import Options
from attnlake.ingest.study.options import (
    IngestOptions,
    InputOptions,
    PromptOptions,
    SeriesOptions,
    TextOptions,
)
from attnlake.store.definitions.records import Reading
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import suggest

InputOption = Literal["series", "text", "prompts", "prompt"]

_GROUPS: dict[str, type[Options]] = {
    "series": SeriesOptions,
    "text": TextOptions,
    "prompts": PromptOptions,
    "prompt": PromptOptions,
}


def reading_options(option: InputOption) -> list[str]:
    """Return the names of the options that say how the input of that option is read."""
    own = [
        name for name in _GROUPS[option].model_fields if name not in (*InputOptions.model_fields, *_GROUPS)
    ]
    needs = {name: IngestOptions.option(name).needs for name in ("name", "window", *own)}
    return [name for name, inputs in needs.items() if option in inputs or _GROUPS.keys().isdisjoint(inputs)]


def with_reading(
    samples: list[Sample], option: InputOption, given: Any, options: IngestOptions
) -> list[Sample]:
    """Return the samples of one input, with its reading in their families."""
    file = identify(Path(given)) if isinstance(given, str | Path) and option != "prompt" else None
    if options.sha256 and file and file.sha256 != options.sha256:
        raise AttnlakeError(
            f"{given} is not the file that the study was made with, since its SHA-256 is {file.sha256}. "
            "Find that file, or delete `sha256` from the study to use this one."
        )
    values = options.given(IngestOptions)
    used = json.dumps({name: values[name] for name in reading_options(option) if name in values}, default=str)
    families = {sample.family.name: sample.family for sample in samples}
    for name, family in families.items():
        reading = Reading(option=option, file=file, options=used, family=name, families=len(families))
        families[name] = family.model_copy(update={"reading": reading})
    return [replace(sample, family=families[sample.family.name]) for sample in samples]


def only_families(samples: list[Sample], options: IngestOptions) -> list[Sample]:
    """Return the samples of the families that `only_families` lists, under the names that it gives them."""
    if options.only_families is None:
        return samples
    families = {sample.family.name: sample.family for sample in samples}
    if absent := [name for name in options.only_families if name not in families]:
        raise AttnlakeError(f"The input has no family {absent[0]!r}. {suggest(absent[0], families)}")
    kept = {old: families[old].model_copy(update={"name": new}) for old, new in options.only_families.items()}
    return [replace(each, family=kept[each.family.name]) for each in samples if each.family.name in kept]
