"""The analyses say which tables `compute` fills for a capture. `compute/methods.py` has their functions.

To correct an algorithm, change it and raise its `version` here: its rows become pending in every lake.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from attnlake.store.definitions import readout_tables, tables
from attnlake.store.definitions.arrays import (
    ATTENTION,
    FINAL_HIDDEN,
    GINI,
    HEAD_ATTENTION,
    HEAD_ROWS,
    HIDDEN,
    SINK_MASS,
    LayerArray,
)
from attnlake.store.definitions.records import Capture
from attnlake.store.definitions.table import Table
from attnlake.store.definitions.variants import VALUE, Variant

PROPORTIONAL_CUTOFF = "2"
"""The first version in which the middle mode of an odd count is half a high frequency."""


@dataclass(frozen=True)
class Analysis:
    """An analysis is one calculation, which gives some tables their rows for each layer of a key."""

    tables: tuple[Table, ...]
    reads: tuple[LayerArray, ...]
    """The arrays that the analysis's function gets. It gets an optional array only if the capture has it."""
    version: str = "1"
    layers: Callable[[Capture], tuple[int, ...]] = field(
        default=lambda capture: capture.layers, compare=False
    )
    """The layers to analyse, chosen from the capture's layers, arrays, channels and response alone."""
    worth_a_pass: bool = field(default=True, compare=False)
    """If true, a pruned capture that lacks these rows is pending, so its ingest captures it again."""
    detail: str = ""
    """A label that tells this analysis's parts from those of other analyses in the same table."""
    is_spectral: bool = field(default=True, compare=False)
    """If true, `--no-spectra` leaves the analysis out."""

    def suits(self, capture: Capture) -> bool:
        """Return whether the capture gets these rows, if its layers are at hand."""
        return bool(self.layers(capture)) and (capture.spectra or not self.is_spectral)

    def applies_to(self, capture: Capture) -> bool:
        """Return whether the capture is pending without these rows."""
        return self.suits(capture) and (self.worth_a_pass or capture.tensors is not None)

    def version_for(self, capture: Capture) -> str:
        """Return the version, marked with the arrays that the capture lacks, so that it changes with them."""
        lacking = [f"no-{array.name}" for array in self.reads if array not in capture.arrays]
        return "-".join([self.version, *lacking])


def _layers_with(array: LayerArray) -> Callable[[Capture], tuple[int, ...]]:
    return lambda capture: capture.layers if array in capture.arrays else ()


def variant_analysis(variant: Variant) -> Analysis:
    def layers(capture: Capture) -> tuple[int, ...]:
        lacks_numbers = variant.needs_numbers and capture.is_text
        lacks_response = variant.needs_response and not capture.response
        return (
            () if lacks_numbers or lacks_response or variant.graph not in capture.arrays else capture.layers
        )

    analysis = Analysis(
        (tables.VARIANT_DIAGNOSTICS,),
        (variant.graph, HIDDEN),
        PROPORTIONAL_CUTOFF,
        layers,
        detail=variant.name,
    )
    if variant.has_own_views:
        own = tables.variant_table(tables.DIAGNOSTICS, variant), tables.variant_table(tables.MODES, variant)
        return replace(analysis, tables=own, detail="")
    return analysis


STANDARD = (
    SPECTRAL := Analysis((tables.DIAGNOSTICS, tables.MODES), (ATTENTION, HIDDEN), PROPORTIONAL_CUTOFF),
    BASELINES := Analysis((tables.BASELINES,), (HIDDEN, GINI, SINK_MASS), PROPORTIONAL_CUTOFF),
    LAST_SVD := Analysis((tables.SVD,), (HIDDEN,), layers=lambda capture: capture.layers[-1:]),
    HUBS := Analysis((tables.HUBS,), (ATTENTION,), worth_a_pass=False),
    HEAD_STATS := Analysis(
        (tables.HEAD_STATS,), (HEAD_ROWS,), layers=_layers_with(HEAD_ROWS), is_spectral=False
    ),
    HEAD_DIAGNOSTICS := Analysis(
        (tables.HEAD_DIAGNOSTICS,),
        (HEAD_ATTENTION, HIDDEN),
        PROPORTIONAL_CUTOFF,
        _layers_with(HEAD_ATTENTION),
    ),
    variant_analysis(VALUE),
)
"""The analyses that every key gets. The others below are computed once they have been asked for."""

LAYER_SVD = Analysis((tables.LAYER_SVD,), (HIDDEN,))
VECTORS = Analysis((readout_tables.VECTORS,), (HIDDEN, FINAL_HIDDEN), is_spectral=False)


def lookback_analysis(width: int) -> Analysis:
    return Analysis((tables.LOOKBACK,), (ATTENTION,), detail=str(width))
