"""What a worker does for one prompt: its edited passes, as rows of the table `effects`."""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass

from attnlake.ingest.edits.kinds import Edit
from attnlake.ingest.edits.options import Scope
from attnlake.ingest.edits.stage import Stage
from attnlake.ingest.worker import Runtime, holding
from attnlake.store.definitions import tables
from attnlake.store.definitions.records import Model, Slot
from attnlake.store.files.parts import NewPart

VERSION, WITH_FORECAST = "1", "1-forecast"


@dataclass(frozen=True)
class Target:
    """A prompt as the lake knows it. Keys with equal prompts have one."""

    capture: str
    n: int
    context: int
    horizon: int
    is_response: bool
    scope: Scope

    def slot(self, edit: Edit, together: tuple[int, ...] | None) -> Slot:
        detail = self.n, self.horizon, self.is_response, self.scope, edit.text, edit.control, together
        return tables.EFFECTS.slot(self.capture, json.dumps(detail))


@dataclass(frozen=True)
class EditedPass:
    edit: Edit
    layers: tuple[int, ...]
    is_together: bool

    @property
    def place(self) -> int:
        return 0 if self.is_together else self.layers[0]

    def slot(self, target: Target) -> Slot:
        return target.slot(self.edit, self.layers if self.is_together else None)


@dataclass(frozen=True)
class EditTask:
    """The tasks of one lot differ only in their passes."""

    runtime: Runtime
    model: Model
    target: Target
    stage: Stage
    edited: EditedPass


def version_of(edit: Edit, has_forecast: bool) -> str:
    return WITH_FORECAST if has_forecast and not edit.kind.cuts_edges else VERSION


def run_edits(tasks: list[EditTask], advance: Callable[[], None]) -> tuple[list[NewPart], Model]:
    """The rows, and what they were made from."""
    from attnlake.ingest.model.effects import Experiment

    first, passes = tasks[0], [task.edited for task in tasks]
    target, stage = first.target, first.stage
    rows: dict[tuple[Slot, Edit], list[dict[str, object]]] = defaultdict(list)
    with holding(first.runtime) as held:
        forecaster = held.forecaster(stage.numbers) if stage.numbers else None
        edits = [(each.edit, each.layers) for each in passes]
        experiment = Experiment(held.editor(), stage, first.model.pool, edits, forecaster)
        for each in passes:
            rows[each.slot(target), each.edit].append(
                {
                    **asdict(target),
                    "edit": each.edit.text,
                    "control": each.edit.control,
                    "place": each.place,
                    "layers": each.layers,
                    **asdict(experiment.effect(each.edit, each.layers)),
                }
            )
            advance()
    parts = []
    for (slot, edit), found in rows.items():
        frame, version = tables.EFFECTS.frame(found), version_of(edit, forecaster is not None)
        parts.append(
            NewPart(tables.EFFECTS, target.capture, frame, tuple(frame["place"]), version, slot.detail)
        )
    return parts, first.model
