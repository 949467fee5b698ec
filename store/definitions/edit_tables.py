"""The tables that `intervene` fills."""

from attnlake.store.definitions import columns
from attnlake.store.definitions.columns import BOOLEAN, INTEGER, INTEGERS, REAL, TEXT, Column
from attnlake.store.definitions.table import Owner, Table

TABLES = (
    EFFECTS := Table(
        "effects",
        Owner.CAPTURE,
        {
            **columns.N,
            "edit": Column(TEXT, "The edit as it was typed, with `head=all` spelled out."),
            "place": Column(INTEGER, "The edited layer, or 0 for several together."),
            "layers": Column(INTEGERS, "The edited layers."),
            "control": Column(TEXT, "`none` for the edit itself, or the name of one of its controls."),
            "scope": Column(TEXT, "`all` tokens were edited, or only those that predict the `scored` nodes."),
            "horizon": Column(INTEGER, "How many nodes are scored."),
            "is_response": Column(
                BOOLEAN, "The scored nodes are the prompt's response, and not just its last."
            ),
            "logprob_change": Column(
                REAL,
                "Edited minus unedited log-probability, in nats: the mean over the scored numbers, or for "
                "text over all scored nodes.",
            ),
            "kl": Column(
                REAL, "KL(unedited ‖ edited) of the next token, in nats: the mean over the scored tokens."
            ),
            "size": Column(
                REAL, "‖Δ‖ / ‖X‖ for a band, and the mean weight moved for a cut; a mean over the layers."
            ),
            "error_change": Column(
                REAL, "With `--forecast`, the change in `extrapolation.error` for the first scored state."
            ),
        },
        covers="place",
    ),
)
