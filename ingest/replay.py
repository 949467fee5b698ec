"""Checking a loaded model against a stored capture, where its sketch cannot vouch for it."""

import logging

import numpy as np

from attnlake.ingest.prompts import Prompt
from attnlake.ingest.subject import Subject
from attnlake.ingest.worker import holding
from attnlake.store.catalog.state import Catalog, another_model
from attnlake.store.definitions.arrays import Layer, required_arrays
from attnlake.store.definitions.records import OTHER_BEHAVIOUR, Capture
from attnlake.store.errors import NameTakenError
from attnlake.store.lake import Lake

log = logging.getLogger("attnlake")


def check_replay(lake: Lake, catalog: Catalog, subject: Subject) -> None:
    """Release 0.1 kept no sketch, and a hook may act only beyond the sketch's short prompt."""
    bound, ours = catalog.models.get(subject.name), subject.model.behaviour
    if bound is None or ours is None:
        return
    if bound.behaviour and not (bound.behaviour.hooked or ours.hooked):
        return
    stored = [c for c in catalog.captures.values() if c.first_key.model == subject.name and c.tensors]
    if stored and not _reproduces(lake, catalog, subject, max(stored, key=lambda capture: capture.n)):
        raise NameTakenError(another_model(subject.name, [OTHER_BEHAVIOUR]))
    if not stored and bound.behaviour is None:
        log.warning(
            "%s has no tensors left to compare with, so its hooks and adapters are taken to be as they were.",
            subject.name,
        )


def _reproduces(lake: Lake, catalog: Catalog, subject: Subject, stored: Capture) -> bool:
    from attnlake.ingest.model.capture import capture

    model, last = subject.model, stored.layers[-1]
    made: list[Layer] = []
    with holding(subject.runtime) as held:
        prompt = Prompt.stored(lake, catalog, stored)
        capture(held.probe.network, prompt, (last,), model.pool, required_arrays(), made.append)
    kept = lake.tensors(stored).layer(last, required_arrays())
    # Row by row, since a hook may change one node alone.
    tolerance = 0.01 if model.dtype == "float32" else 0.1
    return all(
        (np.linalg.norm(ours - theirs, axis=1) <= tolerance * np.linalg.norm(theirs, axis=1)).all()
        for ours, theirs in ((made[0].attention, kept.attention), (made[0].hidden, kept.hidden))
    )
