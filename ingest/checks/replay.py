"""Checking that a model which was loaded in Python reproduces a capture stored under its name."""

import numpy as np

from attnlake.ingest.model.chosen import ChosenModel
from attnlake.ingest.tokens.stored import stored_prompts
from attnlake.store.catalog.state import Catalog, another_model
from attnlake.store.definitions import tables
from attnlake.store.definitions.arrays import required_arrays
from attnlake.store.definitions.records import OTHER_BEHAVIOUR, Capture
from attnlake.store.errors import NameTakenError
from attnlake.store.lake import Lake


def check_replay(lake: Lake, catalog: Catalog, model: ChosenModel) -> None:
    """Refuse the user's model object if it does not reproduce the longest capture that its name has.

    This is needed if the model has hooks, which may act only on prompts longer than the sketch's, and in a
    lake of format 1, which has no sketches.
    """
    bound, ours = catalog.models.get(model.name), model.record.behaviour
    if bound is None or ours is None:
        return
    if bound.behaviour and not (bound.behaviour.hooked or ours.hooked):
        return
    with_nodes = catalog.parts(tables.NODES.name).frame
    usable = (
        catalog.captures.frame.filter(model=model.name)
        .drop_nulls("folder")
        .join(with_nodes, on="capture_id", how="semi")
    )
    stored = catalog.captures.records(usable.top_k(1, by="n"))
    if stored and not _reproduces(lake, catalog, model, stored[0]):
        raise NameTakenError(another_model(model.name, [OTHER_BEHAVIOUR]))
    if not stored and bound.behaviour is None:
        raise NameTakenError(
            f"{model.name} is from release 0.1 and has no tensors left to compare with, so attnlake cannot "
            "tell whether its hooks and adapters have changed. Ingest this model under a new --label."
        )


def _reproduces(lake: Lake, catalog: Catalog, model: ChosenModel, stored: Capture) -> bool:
    from attnlake.ingest.capture.forward_pass import CaptureRequest, layers_of

    record, last = model.record, stored.layers[-1]
    with model.loader.running() as network:
        prompt = stored_prompts(lake, catalog, [stored])[stored.id]
        [made] = layers_of(network, prompt, CaptureRequest((last,), record.pool))
    kept = lake.tensors(stored).layer(stored, last, required_arrays())
    # Row by row, since a hook may change one node alone.
    tolerance = 0.01 if record.dtype == "float32" else 0.1
    return all(
        (np.linalg.norm(ours - theirs, axis=1) <= tolerance * np.linalg.norm(theirs, axis=1)).all()
        for ours, theirs in ((made.attention, kept.attention), (made.hidden, kept.hidden))
    )
