"""A model answers each family in one way, and each of its records once, so that no view mixes answers."""

from collections.abc import Sequence

import polars as pl

from attnlake.store.catalog import row_formats
from attnlake.store.definitions.records import Decoding, Entry
from attnlake.store.errors import NameTakenError
from attnlake.store.keys import RunId

Decodings = dict[tuple[str, str], Decoding | None]
"""How each (model, family) got its responses. None stands for keys that are not the model's own answers."""


def decodings_of(keys: pl.DataFrame) -> Decodings:
    rows = keys.select("model", "family", "decoding").unique().iter_rows()
    return {(model, family): text and Decoding.model_validate_json(text) for model, family, text in rows}


def check_decoding(bound: Decodings, model: str, family: str, decoding: Decoding | None) -> None:
    """Refuse a way of answering that differs from the one that the lake has for this model and family."""
    if (old := bound.get((model, family), decoding)) != decoding:
        raise NameTakenError(
            f"The lake has {family!r} under {model!r} with {old or 'no --generate'}, and not with "
            f"{decoding or 'no --generate'}. To keep both, give the family another --name, or the model "
            "another --label. To start again, run `attnlake prune --remove` on that model and family."
        )


def check_answers(keys: pl.DataFrame, new: Sequence[Entry]) -> None:
    """Refuse new keys whose decoding, or whose answer, contradicts the stored keys."""
    bound = decodings_of(keys)
    for entry in new:
        check_decoding(bound, entry.key.model, entry.key.family, entry.decoding)
    both = row_formats.KEYS.frame(new).join(keys, on=RunId._fields, suffix="_stored")
    if differing := both.filter(pl.col("answer_id") != pl.col("answer_id_stored"))[RunId._fields].rows():
        raise NameTakenError(
            f"The lake has another answer of ({RunId(*differing[0])}). Other hardware can break a near tie "
            "between two tokens the other way. Keep one answer: remove the other with `attnlake prune "
            "--remove`, naming its --model, --family and --realization."
        )
