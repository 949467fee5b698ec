"""Which token graphs the report shows, and in which panels."""

import math
from collections import defaultdict

from attnlake.compute.layouts import TokenGraph
from attnlake.reports.charts.palette import Palette
from attnlake.reports.token_graphs.choices import Sheet
from attnlake.reports.token_graphs.default_key import usual_length
from attnlake.reports.token_graphs.panels import Panel, sheet
from attnlake.store.definitions import kinds
from attnlake.store.keys import Key
from attnlake.store.lake import Lake

_LARGEST_N = 1000
_MOST_FAMILIES = 20
_CHAOTIC = "logistic-4.0"
_GROWING = ("constant", "period-16", _CHAOTIC)
"""The paper's families that are drawn at several lengths. Extra families and users' series are too."""


class Arrangements:
    """Lists of panels for the report, drawn from the first model and the first realization of each family."""

    def __init__(self, lake: Lake, keys: list[Key], palette: Palette) -> None:
        self._runs: dict[str, list[Key]] = defaultdict(list)
        for key in sorted(key for key in keys if key.model == keys[0].model and key.n <= _LARGEST_N):
            if not (run := self._runs[key.family]) or run[0].realization == key.realization:
                run.append(key)
        kind_of = {name: family.kind for name, family in lake.catalog().families.items()}
        names = palette.order(self._runs)
        names = [name for name in names if not kind_of[name].is_control] or names
        runs = [self._runs[name] for name in names[:_MOST_FAMILIES]]
        self._shown = [run[0]._replace(n=usual_length([key.n for key in run])) for run in runs]
        own_kinds = (kinds.EXTRA, kinds.SERIES)
        preferred = [key for key in self._shown if key.family in _GROWING or kind_of[key.family] in own_kinds]
        self._growing = preferred[:8] or [key for key in self._shown if not kind_of[key.family].is_whole][:3]
        layers = lake.capture(keys[0]).layers if keys else (0,)
        self._last = layers[-1]
        self._depths = list(dict.fromkeys([layers[0], layers[min(11, len(layers) // 2)], self._last]))

    def at_three_depths(self) -> list[Panel]:
        """Return a panel for each family, in the first layer, a middle layer and the last."""
        return [panel for layer in self._depths for panel in self.side_by_side(layer)]

    def side_by_side(self, layer: int | None = None) -> list[Panel]:
        """Return a panel for each family, by default in the last layer."""
        graphs = [TokenGraph(key, self._last if layer is None else layer) for key in self._shown]
        if len({key.n for key in self._shown}) == 1:
            return [Panel(graph.key.family, graph, ("n",)) for graph in graphs]
        return [Panel(f"{graph.key.family}, n = {graph.key.n}", graph) for graph in graphs]

    def one_at_a_time(self) -> list[Panel]:
        """Return a panel for each family in the last layer, of which a menu shows one."""
        return [Panel(k.family, TokenGraph(k, self._last), ("family", "n")) for k in reversed(self._shown)]

    def growing(self) -> list[Panel]:
        """Return panels of a few families at up to four lengths. A menu chooses the family."""
        return [
            Panel(f"n = {key.n}", TokenGraph(key, self._last), ("family",))
            for longest in self._growing
            for key in _quartiles([key for key in self._runs[longest.family] if key.n <= longest.n])
        ]

    def sheet_of(self, setting: Sheet) -> list[Panel]:
        """Return panels of one graph as a setting varies, preferring a chaotic input of about 200 nodes."""
        graphs = [panel.graph for panel in self.growing()]
        best = min(graphs, key=lambda g: (g.key.family != _CHAOTIC, abs(g.key.n - 200)), default=None)
        return sheet(best, setting, ("family", "n")) if best else []


def _quartiles(keys: list[Key]) -> list[Key]:
    """Return up to four keys, evenly spread and ending with the last."""
    return list(dict.fromkeys(keys[math.ceil(len(keys) * quarter / 4) - 1] for quarter in range(1, 5)))
