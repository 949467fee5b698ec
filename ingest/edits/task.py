"""The edited passes over one prompt, and how a worker turns them into rows of the tables of edits."""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property

from attnlake.ingest.edits.answers import AnswerFields
from attnlake.ingest.edits.donors import DonorKeys
from attnlake.ingest.edits.passes import EditedPass
from attnlake.ingest.edits.scored_prompt import ScoredNodes, ScoredPrompt
from attnlake.ingest.model.loader import ModelLoader
from attnlake.store.definitions import edit_tables
from attnlake.store.definitions.records import Model, Slot
from attnlake.store.definitions.tables import table_of
from attnlake.store.files.parts import NewPart
from attnlake.store.keys import Key, digest

VERSION, WITH_FORECAST = "1", "1-forecast"


@dataclass(frozen=True)
class KeyInputs:
    """A key that has rows of its own, with all that those rows are made from."""

    key: Key
    prompt_id: str
    donors: DonorKeys | None
    answers: AnswerFields | None

    @cached_property
    def columns(self) -> dict[str, object]:
        described = (vars(each) for each in (self.donors, self.answers) if each)
        return {"prompt_id": self.prompt_id} | {name: each[name] for each in described for name in each}

    @cached_property
    def names(self) -> tuple[object, ...]:
        """Return the end of a part's detail. The hashes leave out the donor's name, which can be changed."""
        inputs = dict(self.columns)
        donor = inputs.pop("donor", None)
        asked = [inputs.get(name) for name in ("donor_realizations", "donor_lengths", "answers")]
        return donor, digest(asked), digest(inputs)


def slot_of(edited: EditedPass, scored: ScoredNodes, inputs: KeyInputs | None) -> Slot:
    """Return where a pass's row goes: to the key, or without `inputs` to its capture."""
    together = edited.layers if edited.is_together else None
    nodes = scored.n, scored.horizon, scored.is_response, scored.scope
    detail = *nodes, edited.edit.text, edited.control, together
    if inputs is None:
        return edit_tables.EFFECTS.slot(scored.capture, json.dumps(detail))
    return edit_tables.RUN_EFFECTS.slot(
        inputs.key.run, json.dumps([*detail, edited.nodes.name, *inputs.names])
    )


def version_of(edited: EditedPass, has_forecast: bool) -> str:
    return WITH_FORECAST if has_forecast and not edited.edit.cuts_edges else VERSION


@dataclass(frozen=True)
class EditTask:
    """One edited pass to make. The tasks that a worker gets together have the same model and prompt."""

    loader: ModelLoader
    scored_prompt: ScoredPrompt
    edited: EditedPass
    owners: tuple[KeyInputs | None, ...]
    """The keys that each get the pass's row, or only None if the capture gets it."""


def run_edits(tasks: list[EditTask], advance: Callable[[], None]) -> tuple[list[NewPart], Model]:
    """Return the tasks' rows, and the record of the model that made them."""
    from attnlake.ingest.edits.experiment import Experiment

    loader, scored_prompt = tasks[0].loader, tasks[0].scored_prompt
    scored, owners = scored_prompt.scored, {task.edited: task.owners for task in tasks}
    rows: dict[tuple[Slot, str], list[dict[str, object]]] = defaultdict(list)
    blank = dict.fromkeys(edit_tables.RUN_EFFECTS.columns) | asdict(scored)
    with loader.running() as network:
        for edited, effect in Experiment(network, scored_prompt, loader.record.pool, list(owners)).effects():
            row = blank | vars(effect) | _columns_of(edited)
            version = version_of(edited, has_forecast=scored_prompt.numbers is not None)
            for inputs in owners[edited]:
                rows[slot_of(edited, scored, inputs), version].append(row | inputs.columns if inputs else row)
            advance()
    parts = []
    for (slot, version), found in rows.items():
        table = table_of(slot)
        frame = table.frame(found)
        parts.append(NewPart(table, slot.owner, frame, tuple(frame["place"]), version, slot.detail))
    return parts, loader.record


def _columns_of(edited: EditedPass) -> dict[str, object]:
    nodes = edited.nodes
    return {
        "edit": edited.edit.text,
        "control": edited.control,
        "place": edited.place,
        "layers": edited.layers,
        "nodes": nodes.name,
        "node": nodes.numbers[0] if len(nodes.numbers) == 1 else None,
        "is_mean": edited.edit.donor_use == "mean",
    }
