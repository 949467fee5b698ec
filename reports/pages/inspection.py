"""The page of `inspect`, which shows one prompt's attention, spectrum and surprise, token by token."""

import base64
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from attnlake.compute.inspection import LayerView, Spans, read_lead_shares, view_head, view_layer
from attnlake.compute.layouts import KAPPA
from attnlake.queries.snapshot import Snapshot
from attnlake.queries.stored import quote
from attnlake.reports.charts.characters import visible
from attnlake.reports.charts.local_paths import without_paths
from attnlake.reports.charts.notebook import in_frame
from attnlake.reports.charts.templates import render
from attnlake.store.definitions.arrays import HEAD_ROWS
from attnlake.store.definitions.records import Capture
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import Key
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner
from attnlake.store.wording import abridge

_ARRAY_BYTES = 10_400_000
"""The room for a page's arrays. In base64 they grow by a third, which leaves the page under 15 MB."""
_GRAPH_NODES = 250
"""The most dots in the page's token graph. A larger graph takes too long to lay out at every layer."""
_THUMBNAIL_SIDE = 144
"""The most blocks along the side of a head's small picture, in the explorer."""
_ROUNDING = 0.01
"""How far from 1 a row of 16-bit weights may sum in a model that has neither a lead nor a learned sink."""


@dataclass(frozen=True)
class Inspection:
    """The inspect page of one key, which shows itself in a notebook."""

    key: Key
    html: str = field(repr=False)
    """The whole page, which needs no network."""

    def _repr_html_(self) -> str:
        return in_frame(self.html)


def inspect_key(lake: Lake, key: Key, layers: Sequence[int], first: int | None, runner: Runner) -> Inspection:
    """Build a key's page, which holds `layers`, by default all, and opens at the layer `first`."""
    capture = lake.capture(key)
    held = sorted({*(layers or capture.layers), *([] if first is None else [first])})
    _require_layers(capture, held)
    heads = lake.tensors(capture).heads(capture)
    spans = _spans(key.n, len(held), heads)
    views = runner.run("layers", partial(view_layer, lake, key, heads, spans), held, len(held))
    arrays = {view.layer: _arrays(view) for view in views}
    with Snapshot(lake, lake.catalog()) as snapshot:
        page = _page(lake, key, arrays, first or held[-1], spans, snapshot.sql)
    return Inspection(key, without_paths(page, lake.catalog()))


def live_page(lake: Lake, key: Key, first: int | None, sql: Callable[[str], pl.DataFrame]) -> str:
    """Build the page for the explorer. It fetches `live_layer` and `live_head` as it needs them."""
    capture = lake.capture(key)
    _require_layers(capture, [] if first is None else [first])
    return _page(
        lake, key, dict.fromkeys(capture.layers), first or capture.layers[-1], _live_spans(key.n), sql
    )


def live_layer(lake: Lake, key: Key, layer: int) -> dict[str, Any]:
    """Return one layer's arrays in full, but each of its heads only as finely as its small picture needs."""
    capture = lake.capture(key)
    _require_layers(capture, [layer])
    return _arrays(view_layer(lake, key, lake.tensors(capture).heads(capture), _live_spans(key.n), layer))


def live_head(lake: Lake, key: Key, layer: int, head: int) -> dict[str, str]:
    """Return one head's attention in full."""
    attention, on_lead = view_head(lake, key, layer, head)
    return {"attention": _encoded(attention, "<f2"), "leadShares": _encoded(on_lead, "<f2")}


def _require_layers(capture: Capture, layers: Sequence[int]) -> None:
    if absent := set(layers) - set(capture.layers):
        captured = abridge(capture.layers, 40)
        raise AttnlakeError(f"Layer {min(absent)} was not captured. Choose from: {captured}.")


def _page(
    lake: Lake,
    key: Key,
    layers: Mapping[int, dict[str, Any] | None],
    first: int,
    spans: Spans,
    sql: Callable[[str], pl.DataFrame],
) -> str:
    """Return the page with the given layers' arrays. The page fetches those that are None."""
    capture = lake.capture(key)
    heads = lake.tensors(capture).heads(capture)
    data = {
        "tokens": _tokens(lake, key, capture, sql),
        "layers": layers,
        "spans": asdict(spans),
        "threshold": KAPPA / key.n,
        "lead": _name_of_lead(lake, key, layers),
    }
    return render(
        "pages/assets/inspect.html",
        title=f"Inside {key.family}",
        key=key,
        capture=capture,
        first=first,
        heads=heads,
        is_live=layers[first] is None,
        counts_learned_sink=HEAD_ROWS in capture.arrays,
        spans=spans,
        kappa=KAPPA,
        warnings=sql(f"select warning from lead_warnings where model = {quote(key.model)}")["warning"],
        data=data,
    )


def _name_of_lead(lake: Lake, key: Key, layers: Iterable[int]) -> str | None:
    """Return the page's word for what takes the weight that goes to no node, or None if nothing does."""
    if lake.capture(key).lead:
        return "lead"
    has_learned_sink = any(read_lead_shares(lake, key, layer).max() > _ROUNDING for layer in layers)
    return "sink" if has_learned_sink else None


def _live_spans(n: int) -> Spans:
    return Spans(
        attention=1, heads=math.ceil(n / _THUMBNAIL_SIDE), modes=1, graph=math.ceil(n / _GRAPH_NODES)
    )


def _spans(n: int, layers: int, heads: int) -> Spans:
    """Return the smallest blocks of nodes to average over with which the arrays fit the page."""
    # A cell takes 2 bytes. A node takes 12, and 4 more if it has its own dot.
    cells = (_ARRAY_BYTES / layers - 12 * n - 4 * _GRAPH_NODES) / 2

    def finest(room: float, size: Callable[[int], int]) -> int:
        return next((span for span in range(1, n) if size(math.ceil(n / span)) <= room), n)

    def triangle(side: int) -> int:
        return side * (side + 1) // 2 + side  # Each row also has the lead's share.

    return Spans(
        attention=finest(cells * (0.45 if heads else 0.9), triangle),
        heads=finest(cells * 0.45 / heads, triangle) if heads else 1,
        modes=finest(cells * 0.1, lambda side: side * side),
        graph=math.ceil(n / _GRAPH_NODES),
    )


def _tokens(lake: Lake, key: Key, capture: Capture, sql: Callable[[str], pl.DataFrame]) -> dict[str, Any]:
    # The labels go on past n, since the key may end in the middle of a character.
    labels = lake.nodes(key).sort("node")["text"].to_list()
    source = f"family = {quote(key.family)} and realization = {key.realization}"
    model = f"model = {quote(key.model)}"
    text = "".join(sql(f"select text from texts where {source}")["text"])
    scores = sql(f"from node_scores where {model} and {source} and n = {key.n} order by node")
    return {
        "labels": [visible(label) for label in labels[: key.n]],
        "breaks": [node for node, label in enumerate(labels[: key.n]) if "\n" in label],
        "parts": sorted(_parts_of_characters(labels, text)),
        "response": list(capture.response_nodes),
        "surprise": scores.select(-pl.col("logprob")).to_series().to_list(),
    }


def _parts_of_characters(labels: Sequence[str], text: str) -> set[int]:
    """Return the tokens, from 0, that hold only some of the bytes of a character.

    Each such token is labelled with the whole character, so the labels repeat it more than the text does.

    >>> sorted(_parts_of_characters(["é", "é", " 猫", "猫", "!"], "éé 猫!"))
    [2, 3]
    """
    owners = [token for token, label in enumerate(labels) for _ in label]
    parts: set[int] = set()
    done = 0
    for run in re.finditer(r"([^\x00-\x7f])\1*", "".join(labels)):  # Repeats of one non-ASCII character.
        # A chat's template may add characters that its text lacks.
        if written := re.compile(f"{run[1]}+").search(text, done):
            done = written.end()
            if len(run[0]) > len(written[0]):
                parts.update(owners[run.start() : run.end()])
    return parts


def _arrays(view: LayerView) -> dict[str, Any]:
    return {
        "attention": [_encoded(weights, "<f2") for weights in view.attention],
        "leadShares": [_encoded(shares, "<f2") for shares in view.lead_shares],
        "modes": _encoded(view.modes, "<f2"),
        "positions": _encoded(view.positions, "<f2"),
        "eigenvalues": _encoded(view.eigenvalues, "<f4"),
        "energies": _encoded(view.energies, "<f4"),
        "shares": _encoded(view.shares, "<f4"),
    }


def _encoded(values: ArrayLike, dtype: str) -> str:
    return base64.b64encode(np.asarray(values, dtype).tobytes()).decode()
