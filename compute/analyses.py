"""What is computed for each graph, and which tables it goes to.

To correct an algorithm, change it and raise its `version`: its rows become pending in every lake.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from attnlake.compute.spectral import baselines, graph, spectra, variants
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.definitions.arrays import ATTENTION, GINI, HIDDEN, SINK_MASS, Array, Layer, LayerArray
from attnlake.store.definitions.records import Capture
from attnlake.store.definitions.tables import Table
from attnlake.store.definitions.variants import VARIANTS, Variant
from attnlake.store.errors import AttnlakeError, suggest

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Analysis:
    tables: tuple[Table, ...]
    reads: tuple[LayerArray, ...]
    """`measure` is given no others, and an optional one only if the capture has it."""
    measure: Callable[[Layer], Iterable[Row]]
    """Any number of rows for one graph. Each table takes its own columns from each row."""
    version: str = "1"
    layers: Callable[[Capture], tuple[int, ...]] = lambda capture: capture.layers
    """It may go by the capture's layers, arrays and channels."""
    worth_a_pass: bool = True
    """Whether a pruned capture that lacks its rows is pending, and so is captured again by its ingest."""

    def applies_to(self, capture: Capture) -> bool:
        return bool(self.layers(capture)) and (self.worth_a_pass or capture.tensors is not None)

    def version_for(self, capture: Capture) -> str:
        """Rows that were made without an optional array become pending when the capture gains it."""
        lacking = [f"no-{array.name}" for array in self.reads if array not in capture.arrays]
        return "-".join([self.version, *lacking])

    def done(self, catalog: Catalog, capture: Capture) -> set[int]:
        """The lengths for which all its tables are up to date."""
        version = self.version_for(capture)
        return set.intersection(*(catalog.covered(table.slot(capture.id), version) for table in self.tables))


def analyses(variant: str | None = None, device: str = "cpu") -> list[Analysis]:
    """Those that every key gets, and that of a graph variant."""
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise AttnlakeError(f"Eigensolves cannot run on {device!r}. Choose from: cpu, cuda, cuda:INDEX.")
    standard = [
        Analysis((tables.DIAGNOSTICS, tables.MODES), (ATTENTION, HIDDEN), partial(_spectral, device)),
        Analysis((tables.BASELINES,), (HIDDEN, GINI, SINK_MASS), _baselines),
        Analysis((tables.SVD,), (HIDDEN,), _svd, layers=lambda capture: capture.layers[-1:]),
        Analysis((tables.HUBS,), (ATTENTION,), _hubs, worth_a_pass=False),
    ]
    if variant is None:
        return standard
    known = {each.name: each for each in VARIANTS}
    if variant not in known:
        raise AttnlakeError(f"There is no graph variant {variant!r}. {suggest(variant, known)}")
    return [*standard, _of_variant(known[variant], device)]


def pending(
    catalog: Catalog, chosen: list[Analysis], keys: pl.DataFrame, afresh: bool = False
) -> pl.DataFrame:
    """What is left to do for some of the catalog's keys: `capture_id`, `n`, and a place in `chosen`."""
    wanted, found = keys.select("capture_id", "n").unique(), []
    # An analysis treats alike the captures that agree in these, and a lake has few such sorts.
    sorts = catalog.captures.frame.group_by("layers", "optional", "channels", pl.col("folder").is_null())
    for ids in sorts.agg("capture_id")["capture_id"]:
        example, theirs = catalog.captures[ids[0]], wanted.filter(pl.col("capture_id").is_in(ids.implode()))
        for place, analysis in enumerate(chosen):
            for table in analysis.tables if analysis.applies_to(example) else ():
                parts = catalog.parts(table.name).frame.filter(
                    not afresh, version=analysis.version_for(example)
                )
                done = parts.select("capture_id", n="covers").explode("n")
                found.append(theirs.join(done, on=["capture_id", "n"], how="anti").with_columns(place=place))
    return pl.concat([wanted.clear().with_columns(place=0), *found]).unique()


def finished_lengths(catalog: Catalog, capture: Capture) -> set[int]:
    """Those at which the capture has every standard table, up to date."""
    due = [analysis for analysis in analyses() if analysis.applies_to(capture)]
    return set.intersection(*(analysis.done(catalog, capture) for analysis in due))


def _of_variant(variant: Variant, device: str) -> Analysis:
    return Analysis(
        (tables.for_variant(tables.DIAGNOSTICS, variant), tables.for_variant(tables.MODES, variant)),
        (ATTENTION, HIDDEN),
        partial(_varied, getattr(variants, variant.name), device),
        layers=lambda capture: () if variant.needs_numbers and capture.is_text else capture.layers,
    )


def _varied(vary: Callable[[Array, Array], tuple[Array, Array]], device: str, layer: Layer) -> Iterator[Row]:
    attention, hidden = vary(layer.attention, layer.hidden)
    return _spectral(device, Layer(layer.number, {ATTENTION: attention, HIDDEN: hidden}))


def _spectral(device: str, layer: Layer) -> Iterator[Row]:
    weights = graph.symmetrize(layer.attention)
    if device == "cpu":
        eigenvalues, energies = spectra.modal_spectrum(weights, layer.hidden)
        low = spectra.low_spectrum(weights)
    else:
        from attnlake.compute.gpu import eigensolve

        eigenvalues, energies, low = eigensolve(weights, layer.hidden, device)
    yield {
        "fiedler": float(low[1]) if len(low) > 1 else None,
        "hfer": graph.high_frequency_ratio(energies),
        "spectral_entropy": graph.spectral_entropy(energies),
        "effective_support": graph.effective_support(energies),
        "normalized_eigenvalues": low,
        "eigenvalues": eigenvalues,
        "energies": energies,
        "total_energy": float(energies.sum(dtype=np.float64)),
    }


def _baselines(layer: Layer) -> Iterator[Row]:
    energies, gini = baselines.positional_energies(layer.hidden), layer.arrays.get(GINI)
    yield {
        "gini": None if gini is None else float(gini[1:].mean(dtype=np.float64)),
        "sink_mass": float(layer.arrays[SINK_MASS].mean(dtype=np.float64)),
        "positional_hfer": graph.high_frequency_ratio(energies),
        "positional_support": graph.effective_support(energies),
    }


def _svd(layer: Layer) -> Iterator[Row]:
    yield {"energy_shares": baselines.singular_energy_shares(layer.hidden)}


def _hubs(layer: Layer) -> Iterator[Row]:
    share, node = graph.hub(layer.attention)
    yield {"hub_share": share, "hub_node": node}
