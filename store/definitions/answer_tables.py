"""The tables of the models' own answers, of labels that were made elsewhere, and of detectors."""

from attnlake.store.definitions import columns
from attnlake.store.definitions.columns import BOOLEAN, DOUBLES, INTEGER, LONG, REAL, TEXT, TEXTS, Column
from attnlake.store.definitions.table import Owner, Table

_LABEL = {
    "label": Column(TEXT, "The label's name."),
    "value": Column(TEXT, "The label's value, as text."),
    "number": Column(REAL, "The label's value as a number, if it is one."),
}
_DETECTOR = {
    "detector": Column(TEXT, "The name under which the detector was saved."),
    "detector_id": Column(TEXT, "A hash of what the detector was fitted to, and how."),
}

TABLES = (
    ANSWERS := Table(
        "answers",
        Owner.RUN,
        {
            "text": Column(TEXT, "What the model wrote, up to its end token or its first stop text."),
            "tokens": Column(INTEGER, "How many tokens the answer has; 0 for an empty answer."),
            "ended": Column(
                TEXT, "`end` for an end token, `stop` for a stop text, or `limit` if the answer was cut off."
            ),
            "max_tokens": Column(INTEGER, "The limit that `--generate` set."),
            "stop": Column(TEXTS, "The stop texts."),
            "temperature": Column(REAL, "The temperature of the sampling; 0 for greedy decoding."),
            "seed": Column(LONG, "The seed of the sampling."),
        },
        covers=None,
    ),
    RECORD_LABELS := Table("record_labels", Owner.SOURCE, _LABEL, covers=None, is_user_data=True),
    RUN_LABELS := Table("run_labels", Owner.RUN, _LABEL, covers=None, is_user_data=True),
    DETECTORS := Table(
        "detectors",
        Owner.MODEL,
        {
            **_DETECTOR,
            "label": Column(TEXT, "The label that it predicts."),
            "other_value": Column(TEXT, "The label's value that sorts first."),
            "value": Column(TEXT, "The label's value that sorts last, whose probability it gives."),
            "readout": Column(TEXT, "The measurements that it reads."),
            "setting": Column(TEXT, "The layer, pool or count of values that was chosen."),
            "auroc": Column(REAL, "The readout's AUROC on held-out units."),
            "training_keys": Column(INTEGER, "How many keys it was fitted to."),
            "training_n": Column(INTEGER, "The n of those keys, if they are windows; null for prompts."),
            "needs_response": Column(
                BOOLEAN, "All those keys have a response, so it takes no key without one."
            ),
            "intercept": Column(REAL, "The log-odds, before the terms are added."),
            "features": Column(TEXTS, "The measurement that each term reads."),
            "fills": Column(DOUBLES, "The value that each term takes for a measurement that is null."),
            "lows": Column(DOUBLES, "The least value of each term; a smaller measurement is raised to it."),
            "highs": Column(DOUBLES, "The largest value of each term."),
            "weights": Column(DOUBLES, "What each term is multiplied by."),
            "training_ids": Column(TEXTS, "Hashes of the prompts and the records that it was fitted to."),
        },
        covers=None,
        is_user_data=True,
    ),
    DETECTIONS := Table(
        "detections",
        Owner.RUN,
        {
            **columns.N,
            **_DETECTOR,
            "probability": Column(REAL, "The probability of the label's value that sorts last."),
            "in_training": Column(BOOLEAN, "The detector was fitted to this key's prompt, or to its record."),
        },
    ),
)
