"""Which token graphs a report shows, and in which panels."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from attnlake.compute.layouts import KAPPA, TokenGraph
from attnlake.reports.choices import Sheet
from attnlake.reports.style import Palette
from attnlake.store.definitions import kinds
from attnlake.store.keys import Key
from attnlake.store.lake import Lake

USUAL_N = 500

_LARGEST_N = 1000
_MOST_FAMILIES = 20
_FOLLOWED = ("constant", "period-16", "logistic-4.0")


@dataclass(frozen=True)
class Place:
    title: str
    graph: TokenGraph
    choice: dict[str, str | int]
    """The chooser values under which it shows."""


def usual_length(lengths: Sequence[int]) -> int:
    return max((n for n in lengths if n <= USUAL_N), default=min(lengths))


def sheet(graph: TokenGraph, setting: Sheet) -> dict[str, TokenGraph]:
    """The graph again and again as one setting varies, under their titles: Figures 13 to 15.

    A value of the graph's own joins the usual ones.
    """
    layout = graph.layout
    if setting == "kappa":
        kappas = sorted({2, 4, 8, *({graph.kappa} - {KAPPA})})
        return {f"κ = {kappa:g}": replace(graph, kappa=kappa) for kappa in kappas}
    if setting == "jitter":
        jitters = sorted({0, 0.01, 0.05, 0.1, layout.jitter})
        layouts = {f"σ = {jitter:g}": replace(layout, jitter=jitter) for jitter in jitters}
    else:
        counts = sorted({0, 10, 30, 50, 100, layout.iterations})
        layouts = {f"{count} iterations": replace(layout, iterations=count) for count in counts}
    return {title: replace(graph, layout=layout) for title, layout in layouts.items()}


def shared_settings(graphs: Iterable[TokenGraph]) -> str:
    """In words, those that are the same in all the graphs."""
    words = [
        (
            f"Spring layout ({graph.layout.method} method)",
            f"{graph.layout.iterations} iterations",
            f"jitter {graph.layout.jitter:g}",
            f"κ = {graph.kappa:g}",
        )
        for graph in graphs
    ]
    return " · ".join(each[0] for each in zip(*words, strict=True) if len(set(each)) == 1)


class Places:
    """Arrangements of the keys to draw: the first model's, and the first realization of each family."""

    def __init__(self, lake: Lake, keys: list[Key], palette: Palette) -> None:
        self._runs: dict[str, list[Key]] = defaultdict(list)
        for key in sorted(key for key in keys if key.model == keys[0].model and key.n <= _LARGEST_N):
            if not (run := self._runs[key.family]) or run[0].realization == key.realization:
                run.append(key)
        families = lake.catalog().families
        names = palette.order(self._runs)
        names = [name for name in names if not families[name].kind.is_control] or names
        self._shown = [
            self._runs[name][0]._replace(n=usual_length([key.n for key in self._runs[name]]))
            for name in names[:_MOST_FAMILIES]
        ]
        followed = [
            key
            for key in self._shown
            if key.family in _FOLLOWED or families[key.family].kind in (kinds.EXTRA, kinds.SERIES)
        ]
        growing = [key for key in self._shown if not families[key.family].kind.is_whole]
        self._followed = followed[:8] or growing[:3]
        layers = lake.capture(keys[0]).layers if keys else (0,)
        self._last = layers[-1]
        self._depths = list(dict.fromkeys([layers[0], layers[min(11, len(layers) // 2)], self._last]))

    def at_three_depths(self) -> list[Place]:
        return [place for layer in self._depths for place in self._side_by_side(layer)]

    def side_by_side(self) -> list[Place]:
        return self._side_by_side(self._last)

    def one_at_a_time(self) -> list[Place]:
        return [_place(k.family, TokenGraph(k, self._last), "family", "n") for k in reversed(self._shown)]

    def growing(self) -> list[Place]:
        return [
            _place(f"n = {key.n}", TokenGraph(key, self._last), "family")
            for longest in self._followed
            for key in _spaced([key for key in self._runs[longest.family] if key.n <= longest.n])
        ]

    def varying(self, setting: Sheet) -> list[Place]:
        """A chaotic input of about 200 nodes, if there is one."""
        graphs = [place.graph for place in self.growing()]
        if not graphs:
            return []
        best = min(graphs, key=lambda graph: (graph.key.family != _FOLLOWED[-1], abs(graph.key.n - 200)))
        return [_place(title, graph, "family", "n") for title, graph in sheet(best, setting).items()]

    def _side_by_side(self, layer: int) -> list[Place]:
        if len({key.n for key in self._shown}) == 1:
            return [_place(key.family, TokenGraph(key, layer), "n") for key in self._shown]
        return [_place(f"{key.family}, n = {key.n}", TokenGraph(key, layer)) for key in self._shown]


def _place(title: str, graph: TokenGraph, *fields: str) -> Place:
    choice = {field: getattr(graph.key, field) for field in ("model", *fields)}
    return Place(title, graph, choice | {"layer": graph.layer})


def _spaced(keys: list[Key]) -> list[Key]:
    """Up to four, evenly spread and ending with the longest."""
    counts = [math.ceil(len(keys) * quarter / 4) for quarter in range(1, 5)]
    return list(dict.fromkeys(keys[count - 1] for count in counts))
