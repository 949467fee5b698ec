"""These functions read a model's own attention weights, undoing the rescaling that left out the lead."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from attnlake.store.definitions.arrays import HEAD_ROWS, HEAD_STATISTICS, SINK_MASS, UNCOUNTED, Array
from attnlake.store.definitions.records import Capture
from attnlake.store.errors import AttnlakeError

if TYPE_CHECKING:  # Zarr is slow to import.
    from attnlake.store.files.group_reader import GroupReader

_SINK_MASS, _ENTROPY = HEAD_STATISTICS.index("sink_mass"), HEAD_STATISTICS.index("entropy")
_ROUNDING = 1e-6
"""How far a row of float32 weights may sum from 1 although no weight went to the lead."""


def lead_shares(reader: "GroupReader", capture: Capture, layer: int) -> Array:
    """Return the weight that each node gives the lead: a row for the mean over heads, then each head's row.

    The heads' rows need their statistics, which count a learned sink as part of the lead. Without those,
    there is only the mean's row, which counts the lead alone.
    """
    arrays = reader.layer(capture, layer, frozenset([HEAD_ROWS, SINK_MASS])).arrays
    if HEAD_ROWS not in arrays:
        return arrays[SINK_MASS][None]
    of_heads = arrays[HEAD_ROWS][:, _SINK_MASS]
    return np.vstack([of_heads.mean(axis=0), of_heads])


def raw_attention(
    reader: "GroupReader", capture: Capture, n: int, layer: int, head: int | None, averaged: Sequence[int]
) -> Array:
    """Return one head's own weights between the first n nodes, or the mean of all the heads' weights.

    `averaged` lists the nodes, from 0, whose stored row is the mean of several tokens' rows.
    """
    if not (count := reader.heads(capture)):
        # Each head is rescaled by a factor of its own, so the mean's factor would give other numbers.
        raise AttnlakeError(
            f"The {capture} has no per-head attention, which raw=True needs even for the mean over heads. "
            "Ingest again with --heads full."
        )
    statistics = reader.layer(capture, layer, frozenset([HEAD_ROWS])).prefix(n).arrays[HEAD_ROWS]
    heads = range(1, count + 1) if head is None else [head]
    total = np.zeros((n, n), np.float32)
    for each in heads:
        rescaled = reader.head(capture, layer, each)[:n, :n]
        total += rescaled * _weight_on_nodes(statistics[int(each) - 1], averaged)[:, None]
    return total / np.float32(len(heads))


def _weight_on_nodes(statistics: Array, averaged: Sequence[int]) -> Array:
    """Return what each of a head's rows summed to before rescaling. Refuse a row that cannot be restored."""
    on_lead: Array = statistics[_SINK_MASS]
    if (on_lead[list(averaged)] > _ROUNDING).any():
        raise AttnlakeError(
            "The raw weights cannot be restored: with --pool mean, a number's tokens were each rescaled "
            "before they were averaged. Ingest again with --pool last, under a new --label."
        )
    # A lost row holds the mean of the other heads, which does no harm where it is multiplied by 0.
    if (on_lead[statistics[_ENTROPY] == UNCOUNTED] < 1).any():
        raise AttnlakeError(
            "The raw weights cannot be restored: a row's weights underflowed in 16 bits, and were not kept. "
            "Ingest again with --dtype float32, under a new --label."
        )
    return 1 - on_lead
