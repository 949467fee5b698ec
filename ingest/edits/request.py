"""One `intervene`, or one `[[intervene]]` table, with its options checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

from attnlake.ingest.edits.kinds import Edit
from attnlake.ingest.edits.options import EDIT_DECLARED, EditOptions
from attnlake.ingest.step import read_options
from attnlake.store.catalog.selection import Selection
from attnlake.store.errors import AttnlakeError


@dataclass(frozen=True)
class EditRequest:
    options: EditOptions
    """Every one, at its default if it was not given. Below, in their one form, are those that have many."""
    edits: tuple[Edit, ...]
    layers: tuple[int, ...] | slice
    """A slice is of the layers' numbers, and goes on to the last."""
    selection: Selection
    checkpoint: Any
    """A loaded model or a folder, to use in place of where the lake says that the model is."""


def read_request(values: Mapping[str, Any], where: str = "") -> EditRequest:
    read = read_options(values, EDIT_DECLARED, where)
    if not read["edit"]:
        raise AttnlakeError(f"{where}Say what to edit, as with --edit skip.")
    edits = dict.fromkeys(Edit.parse(text) for several in read["edit"] for text in several.split(","))
    for edit in edits:
        if edit.kind.edits_context and read["scope"] != "all":
            raise AttnlakeError(
                f"{where}{edit.text} changes the context, so it has no --scope {read['scope']}. Run it apart."
            )
    models, checkpoint = read["model"], None
    if read["trust_remote_code"] and not models:
        raise AttnlakeError(
            f"{where}--trust-remote-code is only for a checkpoint that you name yourself. Add --model."
        )
    if read["label"]:
        if len(models or ()) > 1:
            raise AttnlakeError(f"{where}--label names one model. Give --model once.")
        models, checkpoint = [read["label"]], models[0] if models else None
    elif not all(isinstance(model, str) for model in models or ()):
        raise AttnlakeError(
            f"{where}Give the model's name in the lake, or give that as label= beside the model."
        )
    selection = Selection(models, read["family"], read["realization"], read["lengths"])
    return EditRequest(cast(EditOptions, read), tuple(edits), read["at"], selection, checkpoint)
