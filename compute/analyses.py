"""What is computed for each graph, and which tables it goes to.

To correct an algorithm, change it and raise its `version`: its rows become pending in every lake.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from attnlake.compute import measures
from attnlake.compute.measures import Measure, singly
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.definitions.arrays import (
    ATTENTION,
    GINI,
    HEAD_ATTENTION,
    HEAD_ROWS,
    HIDDEN,
    SINK_MASS,
    LayerArray,
)
from attnlake.store.definitions.records import Capture
from attnlake.store.definitions.tables import Table
from attnlake.store.definitions.variants import Variant, variants_named
from attnlake.store.errors import AttnlakeError


@dataclass(frozen=True)
class Analysis:
    tables: tuple[Table, ...]
    reads: tuple[LayerArray, ...]
    """`measure` is given no others, and an optional one only if the capture has it."""
    measure: Measure
    """Each table takes its own columns from each row."""
    version: str = "1"
    layers: Callable[[Capture], tuple[int, ...]] = lambda capture: capture.layers
    """It may go by the capture's layers, arrays and channels, and by whether it has a response."""
    worth_a_pass: bool = True
    """Whether a pruned capture that lacks its rows is pending, and so is captured again by its ingest."""
    detail: str = ""
    """Tells its parts from those of other analyses in the same table."""
    on_gpu: bool = False
    """It is then given several layers even of a large capture."""

    def applies_to(self, capture: Capture) -> bool:
        return bool(self.layers(capture)) and (self.worth_a_pass or capture.tensors is not None)

    def version_for(self, capture: Capture) -> str:
        """Rows that were made without an optional array become pending when the capture gains it."""
        lacking = [f"no-{array.name}" for array in self.reads if array not in capture.arrays]
        return "-".join([self.version, *lacking])

    def done(self, catalog: Catalog, capture: Capture) -> set[int]:
        """The lengths for which all its tables are up to date."""
        version = self.version_for(capture)
        return set.intersection(
            *(catalog.covered(table.slot(capture.id, self.detail), version) for table in self.tables)
        )


def analyses(
    graphs: Sequence[str] = (), device: str = "cpu", svd: bool = False, widths: Sequence[int] = ()
) -> list[Analysis]:
    """Those that every key gets, and those asked for."""
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise AttnlakeError(f"Eigensolves cannot run on {device!r}. Choose from: cpu, cuda, cuda:INDEX.")
    chosen = [
        Analysis(
            (tables.DIAGNOSTICS, tables.MODES),
            (ATTENTION, HIDDEN),
            partial(measures.spectral, device),
            on_gpu=device != "cpu",
        ),
        Analysis((tables.BASELINES,), (HIDDEN, GINI, SINK_MASS), singly(measures.without_graph)),
        Analysis(
            (tables.SVD,), (HIDDEN,), singly(measures.singular), layers=lambda capture: capture.layers[-1:]
        ),
        Analysis((tables.HUBS,), (ATTENTION,), singly(measures.hubs), worth_a_pass=False),
        Analysis((tables.HEAD_STATS,), (HEAD_ROWS,), singly(measures.head_stats), layers=_with(HEAD_ROWS)),
        Analysis(
            (tables.HEAD_DIAGNOSTICS,),
            (HEAD_ATTENTION, HIDDEN),
            singly(partial(measures.head_diagnostics, device)),
            layers=_with(HEAD_ATTENTION),
        ),
    ]
    if svd:
        chosen.append(Analysis((tables.LAYER_SVD,), (HIDDEN,), singly(measures.singular)))
    for width in widths:
        measure = singly(partial(measures.lookback, width))
        chosen.append(Analysis((tables.LOOKBACK,), (ATTENTION,), measure, detail=str(width)))
    return chosen + [_of_variant(variant, device) for variant in variants_named(graphs)]


def check_widths(catalog: Catalog, widths: Sequence[int]) -> None:
    longest = max(catalog.keys.frame["n"], default=None)
    if widths and longest and 2 * max(widths) > longest:
        raise AttnlakeError(
            f"--lookback {max(widths)} needs that many nodes on each side of a boundary, and the longest "
            f"key has {longest}. Give {longest // 2} or less."
        )


def pending(
    catalog: Catalog, chosen: list[Analysis], keys: pl.DataFrame, afresh: bool = False
) -> pl.DataFrame:
    """What is left to do for some of the catalog's keys: `capture_id`, `n`, and a place in `chosen`."""
    wanted, found = keys.select("capture_id", "n").unique(), []
    # An analysis treats alike the captures that agree in these, and a lake has few such sorts.
    sorts = catalog.captures.frame.group_by(
        "layers", "optional", "channels", pl.col("folder", "response").is_null()
    )
    for ids in sorts.agg("capture_id")["capture_id"]:
        example, theirs = catalog.captures[ids[0]], wanted.filter(pl.col("capture_id").is_in(ids.implode()))
        for place, analysis in enumerate(chosen):
            if not analysis.applies_to(example):
                continue
            for table in analysis.tables:
                stored = catalog.parts(table.name).frame
                current = stored.filter(version=analysis.version_for(example), detail=analysis.detail)
                parts = current.clear() if afresh else current
                done = parts.select("capture_id", n="covers").explode("n")
                found.append(theirs.join(done, on=["capture_id", "n"], how="anti").with_columns(place=place))
    return pl.concat([wanted.clear().with_columns(place=0), *found]).unique()


def finished_lengths(catalog: Catalog, capture: Capture) -> set[int]:
    """Those at which the capture has every standard table, up to date."""
    due = [analysis for analysis in analyses() if analysis.applies_to(capture)]
    return set.intersection(*(analysis.done(catalog, capture) for analysis in due))


def _with(array: LayerArray) -> Callable[[Capture], tuple[int, ...]]:
    return lambda capture: capture.layers if array in capture.arrays else ()


def _of_variant(variant: Variant, device: str) -> Analysis:
    def layers(capture: Capture) -> tuple[int, ...]:
        lacks_numbers = variant.needs_numbers and capture.is_text
        return () if lacks_numbers or (variant.needs_response and not capture.response) else capture.layers

    analysis = Analysis(
        (tables.VARIANT_DIAGNOSTICS,),
        (ATTENTION, HIDDEN),
        partial(measures.varied, variant, device),
        layers=layers,
        detail=variant.name,
        on_gpu=device != "cpu",
    )
    if variant.has_own_views:
        own = tables.for_variant(tables.DIAGNOSTICS, variant), tables.for_variant(tables.MODES, variant)
        return replace(analysis, tables=own, detail="")
    return analysis
