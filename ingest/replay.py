"""Checking a loaded model against a stored capture, where its sketch cannot vouch for it."""

import numpy as np

from attnlake.ingest.stored import stored_prompts
from attnlake.ingest.subject import Subject
from attnlake.ingest.worker import holding
from attnlake.store.catalog.state import Catalog, another_model
from attnlake.store.definitions import tables
from attnlake.store.definitions.arrays import required_arrays
from attnlake.store.definitions.records import OTHER_BEHAVIOUR, Capture
from attnlake.store.errors import NameTakenError
from attnlake.store.lake import Lake


def check_replay(lake: Lake, catalog: Catalog, subject: Subject) -> None:
    """Release 0.1 kept no sketch, and a hook may act only beyond the sketch's short prompt."""
    bound, ours = catalog.models.get(subject.name), subject.model.behaviour
    if bound is None or ours is None:
        return
    if bound.behaviour and not (bound.behaviour.hooked or ours.hooked):
        return
    with_nodes = catalog.parts(tables.NODES.name).frame
    usable = (
        catalog.captures.frame.filter(model=subject.name)
        .drop_nulls("folder")
        .join(with_nodes, on="capture_id", how="semi")
    )
    stored = catalog.captures.records(usable.top_k(1, by="n"))
    if stored and not _reproduces(lake, catalog, subject, stored[0]):
        raise NameTakenError(another_model(subject.name, [OTHER_BEHAVIOUR]))
    if not stored and bound.behaviour is None:
        raise NameTakenError(
            f"{subject.name} is from release 0.1 and has no tensors left to compare with, so whether its "
            "hooks and adapters are as they were cannot be told. Ingest this model under a new --label."
        )


def _reproduces(lake: Lake, catalog: Catalog, subject: Subject, stored: Capture) -> bool:
    from attnlake.ingest.model.capture import Wanted, layers_of

    model, last = subject.model, stored.layers[-1]
    with holding(subject.runtime) as held:
        prompt = stored_prompts(lake, catalog, [stored])[stored.id]
        [made] = layers_of(held.probe.network, prompt, Wanted((last,), model.pool))
    kept = lake.tensors(stored).layer(stored, last, required_arrays())
    # Row by row, since a hook may change one node alone.
    tolerance = 0.01 if model.dtype == "float32" else 0.1
    return all(
        (np.linalg.norm(ours - theirs, axis=1) <= tolerance * np.linalg.norm(theirs, axis=1)).all()
        for ours, theirs in ((made.attention, kept.attention), (made.hidden, kept.hidden))
    )
