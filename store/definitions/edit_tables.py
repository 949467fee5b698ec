"""The tables that `intervene` fills.

The `detail` of a part is a JSON list that opens with n. In `run_effects`, it ends with the donor's family,
a hash of what else was asked for, and a hash of the inputs.
"""

import json

import polars as pl

from attnlake.store.definitions import columns
from attnlake.store.definitions.columns import BOOLEAN, INTEGER, INTEGERS, REAL, TEXT, Column
from attnlake.store.definitions.table import Owner, Table

N_IN_DETAIL = pl.col("detail").str.extract(r"^\[(\d+)").cast(pl.Int32)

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
    # Keys with equal prompts may have other donors and answers, so these rows belong to one run. Each says
    # what it was made from, and the view `effects` shows it only while the lake still has the same.
    RUN_EFFECTS := Table(
        "run_effects",
        Owner.RUN,
        {
            **{name: column for name, column in EFFECTS.columns.items() if name != "error_change"},
            "prompt_id": Column(TEXT, "The `prompt_id` of the key's last node."),
            "nodes": Column(TEXT, "The edited nodes: `all`, `last`, or their numbers, as in `3:5,8`."),
            "node": Column(INTEGER, "The edited node, from 1, where one alone was edited."),
            "donor": Column(TEXT, "The family that a patch, or the mean of `mean-head`, was taken from."),
            "donor_realizations": Column(TEXT, "The realizations of the donor's keys, as in `0:7,9`."),
            "donor_lengths": Column(TEXT, "The n of the donor's keys, in the same form."),
            "donor_hash": Column(
                TEXT, "The SHA-256 of those keys' `prompt_id`, by realization and n, with commas between."
            ),
            "is_mean": Column(BOOLEAN, "The edit is a mean over the donor's keys, and not a patch from one."),
            "answers": Column(TEXT, "The two fields that `--answers` named, as `RIGHT,WRONG`."),
            "right_field": Column(TEXT, "The field of `records` that holds the right answer."),
            "right_value": Column(TEXT, "That field's value."),
            "wrong_field": Column(TEXT, "The field of `records` that holds the wrong answer."),
            "wrong_value": Column(TEXT, "That field's value."),
            "logit_diff": Column(
                REAL,
                "With `--answers`, the edited logit of the right answer's first token minus that of the "
                "wrong answer's.",
            ),
            "logit_diff_change": Column(REAL, "Edited minus unedited `logit_diff`."),
            "donor_logit_diff": Column(
                REAL, "For a patch, the `logit_diff` of the same two tokens after the donor's prompt."
            ),
        },
        covers="place",
    ),
)


def with_donor_renamed(detail: str, old: str, new: str) -> str:
    """Return the detail of a part of `run_effects` as it is once a family has been renamed."""
    *edit, donor, asked, inputs = json.loads(detail)
    return json.dumps([*edit, new if donor == old else donor, asked, inputs])
