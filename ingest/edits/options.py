"""The options of `intervene`, which are also the keys of a study's `[[intervene]]` tables."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from attnlake.ingest.edits.kinds import EDITS, Edit, HeadEdit, parse_edit
from attnlake.ingest.edits.scored_prompt import Scope
from attnlake.ingest.study.filters import Families, Lengths, Realizations, Where, select_keys
from attnlake.ingest.study.option import Count, Option, Options, Text, listed, parse_texts
from attnlake.ingest.study.options import ModelOptions, RunningOptions
from attnlake.ingest.study.ranges import Numbers, parse_numbers
from attnlake.ingest.study.study_file import Study, read_study
from attnlake.store.catalog.selection import Selection
from attnlake.store.errors import AttnlakeError

USUAL_HORIZON = 20
_NODE_WORDS = ("all", "last", "each")


def _layers(value: Any) -> tuple[int, ...] | slice:
    """Return the layers' numbers, or a slice of those numbers that goes on to the model's last layer."""
    if isinstance(value, slice):
        return value
    if isinstance(value, str) and value == "all":
        return slice(1, None)
    if isinstance(value, str) and (found := re.fullmatch(r"([1-9]\d*)::([1-9]\d*)", value)):
        return slice(int(found[1]), None, int(found[2]))
    return parse_numbers(value, "--at", least=1)


def _nodes(value: Any) -> tuple[int, ...] | str:
    if isinstance(value, str) and value.isalpha():
        if value not in _NODE_WORDS:
            raise ValueError(f"Give {', '.join(_NODE_WORDS)} or the nodes' numbers")
        return value
    return parse_numbers(value, "--nodes", least=1)


def _answers(value: Any) -> tuple[str, ...]:
    texts = parse_texts(value)
    fields = tuple(field.strip() for field in (texts[0].split(",") if len(texts) == 1 else texts))
    if len(fields) != 2 or fields[0] == fields[1] or not all(fields):
        raise ValueError("Name two different fields, as RIGHT,WRONG")
    return fields


class _WhatIsEdited(Options):
    heading = "The edit"

    edit: Annotated[
        str | Sequence[str] | None,
        Option(
            f"{', '.join(kind.form for kind in EDITS)}; several as a,b. H is a head from 1, all, "
            "a paper's name such as L9H9, or a set such as L9H9+L10H0.",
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
    nodes: Annotated[
        Numbers,
        Option(
            "The edited nodes: all, last (before those that are scored), numbers from 1, or each in turn.",
            metavar="NODES",
            parse=_nodes,
            repeats="with commas",
        ),
    ] = "all"
    donor: Annotated[
        Text | None, Option("The family that patches are taken from: the donor.", metavar="FAMILY")
    ] = None
    scope: Annotated[Scope, Option("Edit all tokens, or only those that predict the scored nodes.")] = "all"
    controls: Annotated[bool, Option("Also run each edit's controls.")] = True

    @property
    def edits(self) -> list[Edit]:
        texts = (text for several in listed(self.edit or ()) for text in several.split(","))
        return list(dict.fromkeys(map(parse_edit, texts)))

    @property
    def layers(self) -> tuple[int, ...] | slice:
        return _layers(self.at)

    @property
    def edited_nodes(self) -> tuple[int, ...] | str:
        return _nodes(self.nodes)


class _WhatIsMeasured(Options):
    heading = "What is measured"

    horizon: Annotated[
        Count | None, Option("How many final nodes to score.", otherwise=f"{USUAL_HORIZON}, or the response")
    ] = None
    forecast: Annotated[bool, Option("Also measure the change in the error of the first scored state.")] = (
        False
    )
    answers: Annotated[
        str | Sequence[str] | None,
        Option(
            "Two fields of the prompts' records. Measure the difference of their logits after the prompt.",
            metavar="RIGHT,WRONG",
            parse=_answers,
        ),
    ] = None


class _WhichKeys(Options):
    heading = "The keys"

    model: Annotated[Any, Option("Only these models.", parse=listed, repeats="as a list")] = None
    family: Families = None
    realization: Realizations = None
    lengths: Lengths = None
    where: Where = None


class EditOptions(RunningOptions, _WhichKeys, _WhatIsMeasured, _WhatIsEdited):
    """All the options of one intervention."""

    label: Annotated[
        Text | None, Option("The name in the lake, if --model is its folder in a new place.")
    ] = None

    @classmethod
    def read(cls, values: Mapping[str, Any], where: str = "") -> Self:
        """Check the values. `donor` may also be given under its flag's name, as `from` or `from_`."""
        given = {name: value for name, value in values.items() if value is not None}
        named = {"donor" if name in ("from", "from_") else name: value for name, value in given.items()}
        return super().read(named, where)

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
    if contradiction := next(_contradictions(options), None):
        raise AttnlakeError(where + contradiction)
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


def _contradictions(options: EditOptions) -> Iterator[str]:
    """Yield a message for each way in which the edits and what is measured do not go together."""
    edits, has_nodes = options.edits, options.nodes != "all"
    for edit in edits:
        if edit.edits_context and (has_nodes or options.scope != "all"):
            option = "--nodes" if has_nodes else f"--scope {options.scope}"
            yield f"{edit.text} changes the context, so it has no {option}. Run it in a command of its own."
        if edit.donor_use == "patch" and not options.donor:
            yield f"{edit.text} needs a donor. Name the donor's family with --from."
    if options.donor and not any(edit.donor_use for edit in edits):
        yield "--from has no effect without a patch or mean-head. Add one to --edit, or leave --from out."
    if has_nodes and options.scope != "all":
        yield "--nodes and --scope both say which tokens are edited. Give one of them."
    if options.answers and (options.horizon or options.forecast):
        option = "--horizon" if options.horizon else "--forecast"
        yield f"--answers measures the one token after the prompt, so it has no {option}. Leave one out."
    heads_of_kind = defaultdict(list)
    for edit in edits:
        if isinstance(edit, HeadEdit) and edit.heads:
            name, _, heads = edit.text.partition("=")
            heads_of_kind[name].append(heads)
    for name, several in heads_of_kind.items():
        if options.together and len(several) > 1:
            yield (
                "--together joins layers, and would edit each of these heads alone. For one edit of them "
                f"all, write {name}={'+'.join(several)}. Or give each its own command."
            )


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
