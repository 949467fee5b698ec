"""The page for looking inside one key."""

import base64
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from attnlake.compute.inspection import LayerView, Spans, view_layer
from attnlake.compute.layouts import KAPPA, stored_nodes
from attnlake.compute.spectral.graph import Doubles
from attnlake.queries.snapshot import Snapshot
from attnlake.queries.stored import quote
from attnlake.reports import export, notebook
from attnlake.reports.rewriting import without_paths
from attnlake.reports.tokens import parts_of_characters, visible
from attnlake.store.definitions.records import Capture
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import Key
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner
from attnlake.store.wording import abridge

_ARRAY_BYTES = 10_400_000
"""In base64 they grow by a third, which leaves the page under 15 MB."""
_GRAPH_NODES = 250
"""A larger graph takes too long to lay out at every layer."""


@dataclass(frozen=True)
class Inspection:
    key: Key
    html: str = field(repr=False)
    """The whole page, which needs no network."""

    def _repr_html_(self) -> str:
        return notebook.framed(self.html)


def inspect(lake: Lake, key: Key, layers: Sequence[int], first: int | None, runner: Runner) -> Inspection:
    """It holds `layers`, by default all, and opens at `first`."""
    capture = lake.capture(key)
    held = sorted({*(layers or capture.layers), *([] if first is None else [first])})
    if absent := set(held) - set(capture.layers):
        raise AttnlakeError(
            f"Layer {min(absent)} was not captured. Choose from: {abridge(capture.layers, 40)}."
        )
    heads = lake.tensors(capture).heads(capture)
    spans = _spans(key.n, len(held), heads)
    tokens, warnings = _tokens_and_warnings(lake, key, capture)
    views = runner.run("layers", partial(view_layer, lake, key, heads, spans), held, len(held))
    data = {
        "tokens": tokens,
        "layers": {view.layer: _arrays(view) for view in views},
        "spans": asdict(spans),
        "threshold": KAPPA / key.n,
    }
    page = export.render(
        "inspect.html",
        title=f"Inside {key.family}",
        key=key,
        capture=capture,
        first=first or held[-1],
        heads=heads,
        spans=spans,
        kappa=KAPPA,
        warnings=warnings,
        data=data,
    )
    return Inspection(key, without_paths(page, lake.catalog()))


def _spans(n: int, layers: int, heads: int) -> Spans:
    """The finest that fit. A cell takes 2 bytes; a node takes 12, and 4 more if it has its own dot."""
    cells = (_ARRAY_BYTES / layers - 12 * n - 4 * _GRAPH_NODES) / 2

    def finest(room: float, size: Callable[[int], int]) -> int:
        return next((span for span in range(1, n) if size(math.ceil(n / span)) <= room), n)

    def triangle(side: int) -> int:
        return side * (side + 1) // 2

    return Spans(
        attention=finest(cells * (0.45 if heads else 0.9), triangle),
        heads=finest(cells * 0.45 / heads, triangle) if heads else 1,
        modes=finest(cells * 0.1, lambda side: side * side),
        graph=math.ceil(n / _GRAPH_NODES),
    )


def _tokens_and_warnings(lake: Lake, key: Key, capture: Capture) -> tuple[dict[str, Any], list[str]]:
    # Past n too, which may split a character.
    labels = stored_nodes(lake, key).sort("node")["text"].to_list()
    source = f"family = {quote(key.family)} and realization = {key.realization}"
    model = f"model = {quote(key.model)}"
    with Snapshot(lake, lake.catalog()) as snapshot:
        text = "".join(snapshot.sql(f"select text from texts where {source}")["text"])
        scores = snapshot.sql(f"from node_scores where {model} and {source} and n = {key.n} order by node")
        warnings = snapshot.sql(f"select warning from lead_warnings where {model}")["warning"].to_list()
    tokens = {
        "labels": [visible(label) for label in labels[: key.n]],
        "breaks": [node for node, label in enumerate(labels[: key.n]) if "\n" in label],
        "parts": sorted(parts_of_characters(labels, text)),
        "response": list(capture.response_nodes),
        "surprise": scores.select(-pl.col("logprob")).to_series().to_list(),
    }
    return tokens, warnings


def _arrays(view: LayerView) -> dict[str, Any]:
    return {
        "attention": [_encoded(weights, "<f2") for weights in view.attention],
        "modes": _encoded(view.modes, "<f2"),
        "positions": _encoded(view.positions, "<f2"),
        "eigenvalues": _encoded(view.eigenvalues, "<f4"),
        "energies": _encoded(view.energies, "<f4"),
        "shares": _encoded(view.shares, "<f4"),
    }


def _encoded(values: Doubles, dtype: str) -> str:
    return base64.b64encode(np.asarray(values, dtype).tobytes()).decode()
