"""The panels of a chart of token graphs, and sheets, which repeat one graph as a setting varies."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from attnlake.compute.layouts import KAPPA, Drawing, TokenGraph
from attnlake.reports.token_graphs.choices import Sheet


@dataclass(frozen=True)
class Panel:
    """One token graph in a chart."""

    title: str
    graph: TokenGraph
    menus: tuple[str, ...] = ()
    """The fields of the key that the chart has menus for, besides the model and the layer."""

    @property
    def choice(self) -> dict[str, str | int]:
        """The value of each menu under which the panel is shown."""
        key = self.graph.key
        return {field: getattr(key, field) for field in ("model", *self.menus)} | {"layer": self.graph.layer}


Drawings = Mapping[Panel, Drawing]
"""A chart's panels in order, each with its graph as it was laid out."""


def sheet(graph: TokenGraph, setting: Sheet, menus: tuple[str, ...]) -> list[Panel]:
    """Return a panel for each usual value of one setting, and for the graph's own value: Figures 13 to 15."""
    layout = graph.layout
    if setting == "kappa":
        kappas = sorted({2, 4, 8} if graph.kappa == KAPPA else {2, 4, 8, graph.kappa})
        graphs = {f"κ = {kappa:g}": replace(graph, kappa=kappa) for kappa in kappas}
    elif setting == "jitter":
        jitters = sorted({0, 0.01, 0.05, 0.1, layout.jitter})
        graphs = {f"σ = {j:g}": replace(graph, layout=replace(layout, jitter=j)) for j in jitters}
    else:
        counts = sorted({0, 10, 30, 50, 100, layout.iterations})
        graphs = {f"{c} iterations": replace(graph, layout=replace(layout, iterations=c)) for c in counts}
    return [Panel(title, varied, menus) for title, varied in graphs.items()]


def shared_settings(panels: Iterable[Panel]) -> str:
    """Describe the layout settings that are the same in all the panels."""
    graphs = [panel.graph for panel in panels]
    settings = (
        {f"Spring layout ({graph.layout.method} method)" for graph in graphs},
        {f"{graph.layout.iterations} iterations" for graph in graphs},
        {f"jitter {graph.layout.jitter:g}" for graph in graphs},
        {f"κ = {graph.kappa:g}" for graph in graphs},
    )
    return " · ".join(values.pop() for values in settings if len(values) == 1)
