"""What is computed for each graph, and which tables it goes to.

To correct an algorithm, change it and raise its `version`: its rows become pending in every lake.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from attnlake.compute.spectral import baselines, graph, spectra
from attnlake.store.catalog import Catalog
from attnlake.store.errors import AttnlakeError, suggest
from attnlake.store.records import Capture, Slot
from attnlake.store.tensors import Layer

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Analysis:
    tables: tuple[str, ...]
    """Each takes the columns it knows from the one row that `measure` gives."""
    measure: Callable[[Layer], Row]
    version: str = "1"
    layers: Callable[[Capture], tuple[int, ...]] = lambda capture: capture.layers
    uses_gini: bool = False
    worth_a_pass: bool = True
    """Whether a pruned capture that lacks its rows is pending, and so is captured again by its ingest."""

    def applies_to(self, capture: Capture) -> bool:
        return bool(self.layers(capture)) and (self.worth_a_pass or capture.tensors is not None)

    def version_for(self, capture: Capture) -> str:
        return self.version + ("-no-gini" if self.uses_gini and not capture.gini else "")

    def done(self, catalog: Catalog, capture: Capture) -> set[int]:
        """The lengths for which all its tables are up to date."""
        slots = (Slot(table=table, capture=capture.id) for table in self.tables)
        return set.intersection(*(catalog.covered(slot, self.version_for(capture)) for slot in slots))


def analyses(variant: str | None = None, device: str = "cpu") -> list[Analysis]:
    """Those that every key gets, and those of a graph variant."""
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise AttnlakeError(f"Eigensolves cannot run on {device!r}. Choose from: cpu, cuda, cuda:INDEX.")
    standard = [
        Analysis(("diagnostics", "modes"), partial(_spectral, device=device)),
        Analysis(("baselines",), _baselines, uses_gini=True),
        Analysis(("svd",), _svd, layers=lambda capture: capture.layers[-1:]),
        Analysis(("hubs",), _hubs, worth_a_pass=False),
    ]
    if variant is None:
        return standard
    if variant != "numeric":
        raise AttnlakeError(f"There is no graph variant {variant!r}. {suggest(variant, ['numeric'])}")
    numeric = Analysis(
        ("numeric_diagnostics", "numeric_modes"),
        partial(_numeric_only, device=device),
        layers=lambda capture: capture.layers if capture.channels else (),
    )
    return [*standard, numeric]


def finished_lengths(catalog: Catalog, capture: Capture) -> set[int]:
    """Those at which the capture has every standard table, up to date."""
    due = [analysis for analysis in analyses() if analysis.applies_to(capture)]
    return set.intersection(*(analysis.done(catalog, capture) for analysis in due))


def _spectral(layer: Layer, device: str) -> Row:
    weights = graph.symmetrize(layer.attention)
    if device == "cpu":
        eigenvalues, energies = spectra.modal_spectrum(weights, layer.hidden)
        low = spectra.low_spectrum(weights)
    else:
        from attnlake.compute.gpu import eigensolve

        eigenvalues, energies, low = eigensolve(weights, layer.hidden, device)
    return {
        "fiedler": float(low[1]) if len(low) > 1 else None,
        "hfer": graph.high_frequency_ratio(energies),
        "spectral_entropy": graph.spectral_entropy(energies),
        "effective_support": graph.effective_support(energies),
        "normalized_eigenvalues": low,
        "eigenvalues": eigenvalues,
        "energies": energies,
        "total_energy": float(energies.sum(dtype=np.float64)),
    }


def _numeric_only(layer: Layer, device: str) -> Row:
    """Numbers and separators alternate, so the numbers are every other node. Rows are not renormalised."""
    numbers = Layer(layer.number, layer.attention[::2, ::2], layer.hidden[::2], None, layer.sink_mass[::2])
    return _spectral(numbers, device)


def _baselines(layer: Layer) -> Row:
    energies = baselines.positional_energies(layer.hidden)
    return {
        "gini": None if layer.gini is None else float(layer.gini[1:].mean(dtype=np.float64)),
        "sink_mass": float(layer.sink_mass.mean(dtype=np.float64)),
        "positional_hfer": graph.high_frequency_ratio(energies),
        "positional_support": graph.effective_support(energies),
    }


def _svd(layer: Layer) -> Row:
    return {"energy_shares": baselines.singular_energy_shares(layer.hidden)}


def _hubs(layer: Layer) -> Row:
    share, node = graph.hub(layer.attention)
    return {"hub_share": share, "hub_node": node}
