"""The function that carries out each analysis of `store/definitions/analyses.py`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from attnlake.compute import measures
from attnlake.compute.measures import Measure, per_layer
from attnlake.compute.vectors import vector_rows
from attnlake.store.catalog.pending import due
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import analyses, tables
from attnlake.store.definitions.analyses import Analysis, variant_analysis
from attnlake.store.definitions.variants import VARIANTS, variants_named
from attnlake.store.errors import AttnlakeError


@dataclass(frozen=True)
class Method:
    """An analysis, paired with the function that computes its tables' rows from a layer."""

    analysis: Analysis
    measure: Measure
    """The function. Each of the analysis's tables takes its own columns from each row."""


@dataclass(frozen=True)
class FurtherTables:
    """The tables that were asked for, besides those that every key gets."""

    graphs: tuple[str, ...] = ()
    svd: bool = False
    lookback_widths: tuple[int, ...] = ()
    vectors: bool = False

    def with_due(self, catalog: Catalog) -> list[Analysis]:
        """Return the analyses that are due in the lake, and then those of these tables."""
        asked = [
            *map(variant_analysis, variants_named(self.graphs)),
            *map(analyses.lookback_analysis, self.lookback_widths),
            *([analyses.LAYER_SVD] if self.svd else []),
            *([analyses.VECTORS] if self.vectors else []),
        ]
        return [analysis for analysis in due(catalog) if analysis not in asked] + asked


def methods(catalog: Catalog, further: FurtherTables, device: str) -> list[Method]:
    """Return the methods of the analyses that are due in the lake, and of the further tables."""
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise AttnlakeError(f"Eigensolves cannot run on {device!r}. Choose from: cpu, cuda, cuda:INDEX.")
    for variant in (variant for variant in variants_named(further.graphs) if variant.graph.is_optional):
        if not catalog.captures.frame["optional"].list.contains(variant.graph.name).any():
            raise AttnlakeError(
                f"The graph {variant.name!r} is made during the pass, and no capture has it. Repeat the "
                f"ingest with --graph {variant.name}."
            )
    return methods_of(further.with_due(catalog), device)


def methods_of(chosen: list[Analysis], device: str = "cpu") -> list[Method]:
    known = {method.analysis: method for method in _all_methods(chosen, device)}
    return [replace(known[analysis], analysis=analysis) for analysis in chosen]


def _all_methods(chosen: list[Analysis], device: str) -> list[Method]:
    return [
        Method(analyses.SPECTRAL, partial(measures.diagnostics, device)),
        Method(analyses.BASELINES, per_layer(measures.graphless_baselines)),
        Method(analyses.LAST_SVD, per_layer(measures.singular_values)),
        Method(analyses.LAYER_SVD, per_layer(measures.singular_values)),
        Method(analyses.VECTORS, per_layer(vector_rows)),
        Method(analyses.HUBS, per_layer(measures.hubs)),
        Method(analyses.HEAD_STATS, per_layer(measures.head_stats)),
        Method(analyses.HEAD_DIAGNOSTICS, per_layer(partial(measures.head_diagnostics, device))),
        *(
            Method(variant_analysis(variant), partial(measures.variant_diagnostics, variant, device))
            for variant in VARIANTS
        ),
        *(
            Method(analysis, per_layer(partial(measures.lookback, int(analysis.detail))))
            for analysis in chosen
            if tables.LOOKBACK in analysis.tables
        ),
    ]


def check_lookback_widths(catalog: Catalog, widths: Sequence[int]) -> None:
    longest = max(catalog.keys.frame["n"], default=None)
    if widths and longest and 2 * max(widths) > longest:
        raise AttnlakeError(
            f"--lookback {max(widths)} needs that many nodes on each side of a boundary, and the longest "
            f"key has {longest}. Give {longest // 2} or less."
        )
