"""The options of `intervene`, which are also the keys of a study's `[[intervene]]` tables."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from attnlake.ingest.edits.kinds import EDITS, Edit, parse_edit
from attnlake.ingest.edits.scored_prompt import Scope
from attnlake.ingest.study.filters import Families, Lengths, Realizations, select_keys
from attnlake.ingest.study.option import Count, Option, Options, Text, listed, parse_texts
from attnlake.ingest.study.options import ModelOptions, RunningOptions
from attnlake.ingest.study.ranges import Numbers, parse_numbers
from attnlake.ingest.study.study_file import Study, read_study
from attnlake.store.catalog.selection import Selection
from attnlake.store.errors import AttnlakeError

USUAL_HORIZON = 20


def _layers(value: Any) -> tuple[int, ...] | slice:
    """Return the layers' numbers, or a slice of those numbers that goes on to the model's last layer."""
    if isinstance(value, slice):
        return value
    if isinstance(value, str) and value == "all":
        return slice(1, None)
    if isinstance(value, str) and (found := re.fullmatch(r"([1-9]\d*)::([1-9]\d*)", value)):
        return slice(int(found[1]), None, int(found[2]))
    return parse_numbers(value, "--at", least=1)


class _WhatIsEdited(Options):
    heading = "The edit"

    edit: Annotated[
        str | Sequence[str] | None,
        Option(
            f"{', '.join(kind.form for kind in EDITS)}; several as a,b. H may be all.",
            metavar="EDIT",
            parse=parse_texts,
            repeats="as a list",
        ),
    ] = None
    at: Annotated[
        Numbers,
        Option(
            "Layers, from 1: 4,19, 10:20, or 3::4 for every fourth from 3.",
            metavar="LAYERS",
            parse=_layers,
            repeats="with commas",
        ),
    ] = "all"
    together: Annotated[bool, Option("Edit all those layers in one pass, and not each in turn.")] = False
    scope: Annotated[Scope, Option("Edit all tokens, or only those that predict the scored nodes.")] = "all"
    controls: Annotated[bool, Option("Also run each edit's controls.")] = True

    @property
    def edits(self) -> list[Edit]:
        texts = (text for several in listed(self.edit or ()) for text in several.split(","))
        return list(dict.fromkeys(map(parse_edit, texts)))

    @property
    def layers(self) -> tuple[int, ...] | slice:
        return _layers(self.at)


class _WhatIsMeasured(Options):
    heading = "What is measured"

    horizon: Annotated[
        Count | None, Option("How many final nodes to score.", otherwise=f"{USUAL_HORIZON}, or the response")
    ] = None
    forecast: Annotated[bool, Option("Also measure the change in the error of the first scored state.")] = (
        False
    )


class _WhichKeys(Options):
    heading = "The keys"

    model: Annotated[Any, Option("Only these models.", parse=listed, repeats="as a list")] = None
    family: Families = None
    realization: Realizations = None
    lengths: Lengths = None


class EditOptions(RunningOptions, _WhichKeys, _WhatIsMeasured, _WhatIsEdited):
    """All the options of one intervention."""

    label: Annotated[
        Text | None, Option("The name in the lake, if --model is its folder in a new place.")
    ] = None

    @property
    def selection(self) -> Selection:
        return select_keys(self.label or self.model, self.family, self.realization, self.lengths)

    def model_options(self, name: str) -> ModelOptions:
        """Return the options that open the model which the lake has under this name."""
        checkpoint = self.model[0] if self.label and self.model else name
        return ModelOptions.read(self.given(RunningOptions) | {"model": checkpoint, "label": name})


def read_edit_options(values: dict[str, Any], where: str = "") -> EditOptions:
    """Check a whole set of options, and refuse any that contradict each other."""
    options = EditOptions.read(values, where)
    if not options.edits:
        raise AttnlakeError(f"{where}Say what to edit, as with --edit skip.")
    for edit in options.edits:
        if edit.edits_context and options.scope != "all":
            raise AttnlakeError(
                f"{where}{edit.text} changes the context, so it has no --scope {options.scope}. "
                "Run it in a command of its own."
            )
    models = options.model or ()
    if options.trust_remote_code and not models:
        raise AttnlakeError(
            f"{where}--trust-remote-code is only for a checkpoint that you name yourself. Add --model."
        )
    if options.label and len(models) > 1:
        raise AttnlakeError(f"{where}--label names one model. Give --model once.")
    if not (options.label or all(isinstance(model, str) for model in models)):
        raise AttnlakeError(f"{where}A loaded model needs its name in the lake. Give that name as label=.")
    return options


def edits_of_study(study: Study, overrides: dict[str, Any]) -> list[EditOptions]:
    """Read a study's `[[intervene]]` tables, and lay the overriding options over each."""
    for table in study.edit_tables:
        if misplaced := sorted(table.keys() & {"label", *RunningOptions.model_fields}):
            raise AttnlakeError(
                f"{study.where}edits run the model as its ingest does. "
                f"Move {misplaced[0]} out of [[intervene]]."
            )
    return [read_edit_options(table | overrides, study.where) for table in study.edit_tables]


def read_study_to_edit(path: str | Path, overrides: EditOptions) -> tuple[Study, list[EditOptions]]:
    """Read a study for `intervene`. The options that say how the model runs go to its ingests."""
    if overrides.label:
        raise AttnlakeError(
            "A study names its own models. Leave --label out, or give the edit without a study."
        )
    running = overrides.given(RunningOptions)
    study = read_study(path, running)
    if not study.edit_tables:
        raise AttnlakeError(f"{path} has no [[intervene]] table. Add one, or give --edit without the study.")
    others = {name: value for name, value in overrides.given(EditOptions).items() if name not in running}
    return study, edits_of_study(study, others)
