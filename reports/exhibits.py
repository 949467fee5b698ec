"""Which token graphs a report shows."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from attnlake.compute.spectral.pictures import Layout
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


class _Choice:
    """The keys to draw: the first model's, and the first realization of each family."""

    def __init__(self, lake: Lake, keys: list[Key], palette: Palette) -> None:
        self._runs: dict[str, list[Key]] = defaultdict(list)
        for key in sorted(key for key in keys if key.model == keys[0].model and key.n <= _LARGEST_N):
            if not (run := self._runs[key.family]) or run[0].realization == key.realization:
                run.append(key)
        kinds = {name: lake.catalog().families[name].kind for name in palette.order(self._runs)}
        names = [name for name in kinds if kinds[name] not in ("shuffled", "three-channel")] or list(kinds)
        self._shown = [
            self._runs[name][0]._replace(n=usual_length([key.n for key in self._runs[name]]))
            for name in names[:_MOST_FAMILIES]
        ]
        followed = [k for k in self._shown if k.family in _FOLLOWED or kinds[k.family] in ("extra", "series")]
        self._followed = followed[:8] or self._shown[:3]
        layers = lake.capture(keys[0]).layers if keys else (0,)
        self.last = layers[-1]
        self.depths = list(dict.fromkeys([layers[0], layers[min(11, len(layers) // 2)], self.last]))

    def side_by_side(self, layers: list[int]) -> list[Place]:
        if len({key.n for key in self._shown}) == 1:
            return [_place(key.family, Request(key, layer), "n") for layer in layers for key in self._shown]
        return [_place(f"{k.family}, n = {k.n}", Request(k, layer)) for layer in layers for k in self._shown]

    def one_at_a_time(self) -> list[Place]:
        return [_place(key.family, Request(key, self.last), "family", "n") for key in reversed(self._shown)]

    def growing(self) -> list[Place]:
        return [
            _place(f"n = {key.n}", Request(key, self.last), "family")
            for longest in self._followed
            for key in _spaced([key for key in self._runs[longest.family] if key.n <= longest.n])
        ]

    def varying(self, setting: str) -> list[Place]:
        requests = [request for _, request, _ in self.growing()]
        requests.sort(key=lambda request: (request.key.family != _FOLLOWED[-1], abs(request.key.n - 200)))
        return [
            _place(*panel, "family", "n") for request in requests[:1] for panel in sheet(request, setting)
        ]


def _place(title: str, request: Request, *fields: str) -> Place:
    choice = {field: getattr(request.key, field) for field in ("model", *fields)}
    return title, request, choice | {"layer": request.layer}


def exhibits(lake: Lake, keys: list[Key], palette: Palette) -> list[Exhibit]:
    """A graph that is neither cached nor has tensors is left out."""
    choice = _Choice(lake, keys, palette)
    wide = partial(graphs.gallery, side=230, columns=4)
    found = [
        Exhibit(
            "gallery",
            "A graph for each family",
            "Figures 4 and 16. Circles are numbers or tokens, and triangles separators; nodes that attend "
            "to each other lie close. Coloured by state, like colours are like hidden states. By position "
            "or by high-frequency energy, the scale runs from violet (early, little) to yellow.",
            choice.side_by_side(choice.depths),
        ),
        Exhibit(
            "growth",
            "One family as the context grows",
            "Figures 2 and 20. In the paper, simple inputs draw together as n grows, and chaotic ones stay "
            "in clusters.",
            choice.growing(),
            wide,
        ),
        Exhibit(
            "growth-projections",
            "Its hidden states as the context grows",
            "Figures 2 and 20, lower rows. The same nodes at their first two SVD coordinates.",
            choice.growing(),
            graphs.projections,
        ),
        Exhibit(
            "clusters",
            "Clusters and the trajectory",
            "Figure 4. Clusters are Louvain communities of the graph. Click a node in either panel to "
            "light its cluster in both, and the background to clear it. A cluster may be a stretch of "
            "time, or a phase of a cycle.",
            choice.one_at_a_time(),
            graphs.linked,
        ),
        Exhibit(
            "attention",
            "The attention matrix",
            "Figure 10. The head mean on a log scale, floored at 0.0001. Beyond 100 nodes each cell is the "
            "mean of a square of them.",
            choice.one_at_a_time(),
            graphs.heat_map,
            "attention_maps",
        ),
        Exhibit(
            "projections",
            "Hidden states in their SVD plane",
            "Figure 11. The first two uncentred SVD coordinates, which are also red and green; the third "
            "is blue.",
            choice.side_by_side([choice.last]),
            graphs.projections,
        ),
        Exhibit(
            "sheet-iterations",
            "The layout by iteration",
            "Figure 13. Every layout starts from this spiral. Structure that settles early is the graph's "
            "own.",
            choice.varying("iterations"),
        ),
        Exhibit(
            "sheet-jitter",
            "The layout from jittered starts",
            "Figure 14. Trust what survives noise in the starting positions.",
            choice.varying("jitter"),
            wide,
        ),
        Exhibit(
            "sheet-kappa",
            "The edges above κ/n",
            "Figure 15. The threshold changes which edges are drawn, and nothing else.",
            choice.varying("kappa"),
            wide,
            "graph_edges",
        ),
    ]
    return [replace(e, places=[place for place in e.places if is_available(lake, place[1])]) for e in found]


def _spaced(keys: list[Key]) -> list[Key]:
    """Up to four, evenly spread and ending with the longest."""
    return list(dict.fromkeys(keys[-(-len(keys) * step // 4) - 1] for step in range(1, 5)))
