"""The SQL that gives the numbers of a chart of token graphs, for a reader to run."""

from collections.abc import Iterable

from attnlake.queries.stored import quote
from attnlake.reports.token_graphs.charts import SHORT_N
from attnlake.reports.token_graphs.panels import Panel

_QUERIES = {
    "nodes": "from panels natural join graph_nodes natural join nodes\n"
    "select panel, model, family, realization, n, layer, node, text, kind, state, x, y, red, green, blue,\n"
    "    cluster, high_frequency_share",
    "points": "from panels natural join graph_nodes natural join nodes\n"
    "select panel, model, family, realization, n, layer, node, text, kind, state, red as x, green as y,\n"
    "    red, green, blue, cluster, high_frequency_share",
    "edges": "select panel, model, family, realization, n, layer, source, target, weight\n"
    "from panels natural join graph_edges\n"
    "where weight > kappa / n\n"
    "union all\n"
    "select panel, model, family, realization, n, layer, key, query, weight / 2\n"
    "from panels natural join attention_maps\n"
    f"where key < query and n <= {SHORT_N}\n"
    "qualify weight / 2 <= kappa / n\n"
    "    and weight = max(weight) over (partition by panel, family, n, layer, query)",
    "cells": "select attention_maps.* from panels natural join attention_maps",
}


def query_of_marks(marks: str, panels: Iterable[Panel]) -> str:
    """Return the query of the `nodes`, `edges`, `cells` or projected `points` that the panels draw."""
    rows = []
    for panel in panels:
        graph, key = panel.graph, panel.graph.key
        names = ", ".join(map(quote, (panel.title, key.model, key.family)))
        numbers = f"{key.realization}, {key.n}, {graph.layer}"
        rows.append(f"    ({names}, {numbers}, '{graph.layout}', {graph.kappa})")
    columns, values = "panel, model, family, realization, n, layer, layout, kappa", ",\n".join(rows)
    return f"with panels ({columns}) as (values\n{values}\n)\n{_QUERIES[marks]}"
