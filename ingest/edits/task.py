"""The edited passes over one prompt, and how a worker turns them into rows of the table `effects`."""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass

from attnlake.ingest.edits.kinds import Edit, Layers
from attnlake.ingest.edits.scored_prompt import ScoredNodes, ScoredPrompt
from attnlake.ingest.model.loader import ModelLoader
from attnlake.store.definitions import edit_tables
from attnlake.store.definitions.records import Model, Slot
from attnlake.store.files.parts import NewPart

VERSION, WITH_FORECAST = "1", "1-forecast"


@dataclass(frozen=True)
class EditedPass:
    """One edit or control, in one layer or in several together."""

    edit: Edit
    layers: Layers
    is_together: bool

    @property
    def control(self) -> str:
        return self.edit.control or "none"

    @property
    def place(self) -> int:
        """Return the `layer` of this pass's row: the edited layer, or 0 for several layers together."""
        return 0 if self.is_together else self.layers[0]

    def slot(self, scored: ScoredNodes) -> Slot:
        together = self.layers if self.is_together else None
        nodes = scored.n, scored.horizon, scored.is_response, scored.scope
        detail = *nodes, self.edit.text, self.control, together
        return edit_tables.EFFECTS.slot(scored.capture, json.dumps(detail))

    def version(self, has_forecast: bool) -> str:
        return WITH_FORECAST if has_forecast and not self.edit.cuts_edges else VERSION


@dataclass(frozen=True)
class EditTask:
    """One edited pass to make. The tasks that a worker gets together have the same model and prompt."""

    loader: ModelLoader
    scored_prompt: ScoredPrompt
    edited: EditedPass


def run_edits(tasks: list[EditTask], advance: Callable[[], None]) -> tuple[list[NewPart], Model]:
    """Return the tasks' rows, and the record of the model that made them."""
    from attnlake.ingest.edits.experiment import Experiment

    loader, scored_prompt, passes = tasks[0].loader, tasks[0].scored_prompt, [task.edited for task in tasks]
    scored = scored_prompt.scored
    rows: dict[tuple[Slot, str], list[dict[str, object]]] = defaultdict(list)
    edits = [(each.edit, each.layers) for each in passes]
    with loader.running() as network:
        experiment = Experiment(network, scored_prompt, loader.record.pool, edits)
        for each in passes:
            row = asdict(scored) | asdict(experiment.effect(each.edit, each.layers))
            row.update(edit=each.edit.text, control=each.control, place=each.place, layers=each.layers)
            version = each.version(has_forecast=scored_prompt.numbers is not None)
            rows[each.slot(scored), version].append(row)
            advance()
    parts = []
    for (slot, version), found in rows.items():
        frame = edit_tables.EFFECTS.frame(found)
        places = tuple(frame["place"])
        parts.append(NewPart(edit_tables.EFFECTS, scored.capture, frame, places, version, slot.detail))
    return parts, loader.record
