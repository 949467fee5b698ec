"""Which token graphs a report shows."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from attnlake.compute.pictures import Layout
from attnlake.queries.stored import quote
from attnlake.reports import graphs
from attnlake.reports.drawings import Drawing, Request, is_available
from attnlake.reports.graphs import Panel
from attnlake.reports.style import Chart, Palette
from attnlake.store.lake import Lake
from attnlake.store.records import Key

USUAL_N = 500
SHEETS = ("iterations", "jitter", "kappa")

_LARGEST_N = 1000
_MOST_FAMILIES = 20
_FOLLOWED = ("constant", "period-16", "logistic-4.0")

Place = tuple[str, Request, dict[str, str | int]]
"""A panel's title, its graph, and the chooser values under which it shows."""


@dataclass(frozen=True)
class Exhibit:
    name: str
    title: str
    caption: str
    places: list[Place]
    draw: Callable[[Sequence[Panel], str], Chart] = graphs.gallery
    view: str = "graph_nodes"

    def chart(self, drawings: dict[Request, Drawing]) -> Chart:
        return self.draw(
            [Panel(title, drawings[request], choice) for title, request, choice in self.places], self.title
        )

    @property
    def sql(self) -> str:
        graphs = dict.fromkeys((*request.key, request.layer) for _, request, _ in self.places)
        rows = ",\n".join(f"    ({quote(m)}, {quote(f)}, {r}, {n}, {layer})" for m, f, r, n, layer in graphs)
        return f"from {self.view}\nwhere (model, family, realization, n, layer) in (\n{rows}\n)"


def usual_length(lengths: Sequence[int]) -> int:
    return max((n for n in lengths if n <= USUAL_N), default=min(lengths))


def sheet(request: Request, setting: str) -> list[tuple[str, Request]]:
    """The graph again and again as one setting varies: Figures 13 to 15."""
    layout: Layout = request.layout
    if setting == "iterations":
        return [
            (f"{i} iterations", replace(request, layout=replace(layout, iterations=i)))
            for i in (0, 10, 30, 50, 100)
        ]
    if setting == "jitter":
        return [
            (f"σ = {s:g}", replace(request, layout=replace(layout, jitter=s))) for s in (0, 0.01, 0.05, 0.1)
        ]
    return [(f"κ = {kappa}", replace(request, kappa=kappa)) for kappa in (2, 4, 8)]


def exhibits(lake: Lake, keys: list[Key], palette: Palette) -> list[Exhibit]:
    """For the first model, and the first realization of each family. A graph that cannot be had is left out."""
    catalog = lake.catalog()
    runs: dict[str, list[Key]] = defaultdict(list)
    for key in sorted(key for key in keys if key.model == keys[0].model and key.n <= _LARGEST_N):
        if not runs[key.family] or runs[key.family][0].realization == key.realization:
            runs[key.family].append(key)
    kinds = {name: catalog.families[name].kind for name in palette.order(runs)}
    names = [name for name in kinds if kinds[name] not in ("shuffled", "three-channel")] or list(kinds)
    shown = {
        name: runs[name][0]._replace(n=usual_length([key.n for key in runs[name]]))
        for name in names[:_MOST_FAMILIES]
    }
    layers = lake.capture(keys[0]).layers if keys else (0,)
    last, model = layers[-1], {"model": keys[0].model if keys else ""}
    several = len({key.n for key in shown.values()}) > 1
    titles = {name: f"{name}, n = {key.n}" if several else name for name, key in shown.items()}
    length: dict[str, str | int] = {} if several else {"n": key.n for key in shown.values()}
    followed = [name for name in shown if name in _FOLLOWED or kinds[name] in ("extra", "series")][
        :8
    ] or list(shown)[:3]
    growth = [
        (f"n = {key.n}", Request(key, last), {**model, "family": name, "layer": last})
        for name in followed
        for key in _spaced([key for key in runs[name] if key.n <= shown[name].n])
    ]
    example = min(
        growth,
        key=lambda place: (place[1].key.family != _FOLLOWED[-1], abs(place[1].key.n - 200)),
        default=None,
    )

    def each_family(*depths: int) -> list[Place]:
        return [
            (titles[f], Request(key, d), {**model, **length, "layer": d})
            for d in depths
            for f, key in shown.items()
        ]

    def varied(setting: str) -> list[Place]:
        if example is None:
            return []
        return [
            (title, request, {**example[2], "n": request.key.n})
            for title, request in sheet(example[1], setting)
        ]

    one_family: list[Place] = [
        (f, Request(key, last), {**model, "family": f, "n": key.n, "layer": last})
        for f, key in reversed(shown.items())
    ]
    wide = partial(graphs.gallery, side=230, columns=4)
    found = [
        Exhibit(
            "gallery", "A graph for each family",
            "Figures 4 and 16. Circles are numbers or tokens, and triangles separators; nodes that attend to each "
            "other lie close. Coloured by state, like colours are like hidden states. By position or by "
            "high-frequency energy, the scale runs from violet (early, little) to yellow.",
            each_family(*dict.fromkeys([layers[0], layers[min(11, len(layers) // 2)], last])),
        ),
        Exhibit(
            "growth", "One family as the context grows",
            "Figures 2 and 20. In the paper, simple inputs draw together as n grows, and chaotic ones stay in clusters.",
            growth, wide,
        ),
        Exhibit(
            "growth-projections", "Its hidden states as the context grows",
            "Figures 2 and 20, lower rows. The same nodes at their first two SVD coordinates.",
            growth, graphs.projections,
        ),
        Exhibit(
            "clusters", "Clusters and the trajectory",
            "Figure 4. Clusters are Louvain communities of the graph. Click a node in either panel to light its "
            "cluster in both, and the background to clear it. A cluster may be a stretch of time, or a phase of a cycle.",
            one_family, graphs.linked,
        ),
        Exhibit(
            "attention", "The attention matrix",
            "Figure 10. The head mean on a log scale, floored at 0.0001. Beyond 100 nodes each cell is the mean of a "
            "square of them.",
            one_family, graphs.heat_map, "attention_maps",
        ),
        Exhibit(
            "projections", "Hidden states in their SVD plane",
            "Figure 11. The first two uncentred SVD coordinates, which are also red and green; the third is blue.",
            each_family(last), graphs.projections,
        ),
        Exhibit(
            "sheet-iterations", "The layout by iteration",
            "Figure 13. Every layout starts from this spiral. Structure that settles early is the graph's own.",
            varied("iterations"),
        ),
        Exhibit(
            "sheet-jitter", "The layout from jittered starts",
            "Figure 14. Trust what survives noise in the starting positions.",
            varied("jitter"), wide,
        ),
        Exhibit(
            "sheet-kappa", "The edges above κ/n",
            "Figure 15. The threshold changes which edges are drawn, and nothing else.",
            varied("kappa"), wide, "graph_edges",
        ),
    ]  # fmt: skip
    return [replace(e, places=[place for place in e.places if is_available(lake, place[1])]) for e in found]


def _spaced(keys: list[Key]) -> list[Key]:
    """Up to four, evenly spread and ending with the longest."""
    return list(dict.fromkeys(keys[-(-len(keys) * step // 4) - 1] for step in range(1, 5)))
