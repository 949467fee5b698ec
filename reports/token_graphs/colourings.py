"""The ways to colour a token graph's nodes, with their legends. One scale serves all a chart's panels.

A menu can change the colouring, so every `colouring` here is a Vega expression that gives its name.
"""

import colorsys
import math
from collections.abc import Iterable
from typing import Any

import altair as alt
import numpy as np
import polars as pl

from attnlake.reports.charts.style import INK, Chart

_VIRIDIS = "440154 481f70 443983 3b528b 31688e 287c8e 21918c 20a486 35b779 5ec962 90d743 c8e020".split()
_CLUSTERS = "#0072b2 #e69f00 #009e73 #cc79a7 #56b4e9 #d55e00 #332288 #999933 #882255 #777777".split()
_SHADES = 60
_GOLDEN_TURN = (3 - math.sqrt(5)) / 2


def scales(nodes: pl.DataFrame) -> alt.Parameter:
    """Return a Vega parameter with every colouring's scale and legend, for the nodes of all the panels."""
    powers = _powers_of_ten(nodes)
    scale = {"shades": _viridis(_SHADES + 1), "lowest": powers[0], "decades": len(powers) - 1}
    return alt.param("colourings", _legends(nodes) | scale)


def colour(colouring: str) -> str:
    """Return a Vega expression for a node's colour."""
    position = "(datum.node - 1) / (datum.n - 1)"
    energy = "clamp((log(datum.share) / LN10 - colourings.lowest) / colourings.decades, 0, 1)"
    return (
        f"{colouring} === 'state' ? datum.rgb : "
        f"{colouring} === 'cluster' ? colourings.cluster.colours[datum.cluster - 1] : "
        f"colourings.shades[round({_SHADES} * ({colouring} === 'position' ? {position} : {energy}))]"
    )


def caption(colouring: str) -> list[str]:
    """Return Vega expressions for the lines of the heading that say what the colours mean."""
    return [f"'Coloured by ' + colourings[{colouring}].meaning", f"colourings[{colouring}].reading"]


def legend_layer(colouring: str, nodes: pl.DataFrame) -> Chart:
    """Return a layer that draws only the legend. The chart's parameter `clusters` limits its entries."""
    own = f"colourings[{colouring}]"
    entries = range(max(len(each["labels"]) for each in _legends(nodes).values()))
    scale = alt.Scale(domain=list(entries), range=[alt.ExprRef(f"{own}.colours[{e}]") for e in entries])
    legend = alt.Legend(
        title=None,
        values=alt.ExprRef(f"sequence({colouring} === 'cluster' ? clusters : length({own}.labels))"),
        labelExpr=f"{own}.labels[datum.value]",
        symbolType="square",
        symbolStrokeColor=INK,
        symbolStrokeWidth=0.5,
    )
    nothing = alt.Chart().transform_filter("false").mark_text(aria=False)
    return nothing.encode(fill=alt.Fill("entry:O", scale=scale, legend=legend))


def as_hex(levels: Iterable[float]) -> str:
    """Write levels of red, green and blue, each from 0 to 1, as a CSS colour.

    >>> as_hex([1, 0.5, 0])
    '#ff8000'
    """
    return "#" + "".join(f"{round(255 * level):02x}" for level in levels)


def _legends(nodes: pl.DataFrame) -> dict[str, dict[str, Any]]:
    powers = _powers_of_ten(nodes)
    clusters = range(nodes["cluster"].n_unique())
    return {
        "state": {
            "meaning": "hidden state",
            "reading": "Within a panel, like colours are like states",
            "labels": [f"{place} SVD coordinate" for place in ("first", "second", "third")],
            "colours": ["#ff0000", "#00ff00", "#0000ff"],
        },
        "position": {
            "meaning": "position",
            "reading": "The prompt runs from violet to yellow",
            "labels": ["first node", "middle", "last node"],
            "colours": _viridis(3),
        },
        "cluster": {
            "meaning": "cluster",
            "reading": "A cluster's nodes attend mostly to each other",
            "labels": [f"cluster {index + 1}" for index in clusters],
            "colours": [_cluster_colour(index) for index in clusters],
        },
        "energy": {
            "meaning": "high-frequency energy: each node's part of hfer",
            "reading": "Yellow nodes hold most and violet least, on one log scale",
            "labels": [f"1e{powers[0]} or less", *(f"1e{power}" for power in powers[1:])],
            "colours": _viridis(len(powers)),
        },
    }


def _powers_of_ten(nodes: pl.DataFrame) -> range:
    """Return the exponents that the logarithmic scale of high-frequency shares spans."""
    shares = nodes["high_frequency_share"].filter(nodes["high_frequency_share"] > 0).to_numpy()
    # The lowest few are rounding errors, which would stretch the scale over many empty decades.
    low, high = np.log10(np.quantile(shares, [0.05, 1])) if len(shares) else (-1, 0)
    return range(math.floor(low), math.floor(high) + 2)


def _viridis(count: int) -> list[str]:
    anchors = np.array([list(bytes.fromhex(each)) for each in _VIRIDIS]) / 255
    places, known = np.linspace(0, 1, count), np.linspace(0, 1, len(anchors))
    return [as_hex(np.interp(place, known, levels) for levels in anchors.T) for place in places]


def _cluster_colour(index: int) -> str:
    """Return a listed colour, or after those a hue that turns by the golden angle and so never repeats."""
    if index < len(_CLUSTERS):
        return _CLUSTERS[index]
    return as_hex(colorsys.hls_to_rgb(index * _GOLDEN_TURN % 1, (0.25, 0.8, 0.55)[index % 3], 0.85))
