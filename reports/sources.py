"""The SQL that gives what a chart draws.

Where the chart has menus, the page puts their values before it, as `with chosen as (select … as model),`.
"""

from collections.abc import Sequence

from attnlake.queries.stored import quote
from attnlake.reports.graphs import SHORT
from attnlake.reports.places import Place

NODES = {
    "The nodes": "from panels natural join graph_nodes natural join nodes\n"
    "select panel, model, family, realization, n, layer, node, text, kind, state, x, y, red, green, blue,\n"
    "    cluster, high_frequency_share"
}
NODES_AND_EDGES = NODES | {
    "The edges": "select panel, model, family, realization, n, layer, source, target, weight\n"
    "from panels natural join graph_edges\n"
    "where weight > kappa / n\n"
    "union all\n"
    "select panel, model, family, realization, n, layer, key, query, weight / 2\n"
    "from panels natural join attention_maps\n"
    f"where key < query and n <= {SHORT}\n"
    "qualify weight / 2 <= kappa / n\n"
    "    and weight = max(weight) over (partition by panel, family, n, layer, query)"
}
CELLS = {"The cells": "select attention_maps.* from panels natural join attention_maps"}


def of_panels(places: Sequence[Place], sql: str) -> str:
    """One of the above, for these graphs."""
    rows = []
    for place in places:
        graph, key = place.graph, place.graph.key
        names = ", ".join(map(quote, (place.title, key.model, key.family)))
        rows.append(
            f"    ({names}, {key.realization}, {key.n}, {graph.layer}, '{graph.layout}', {graph.kappa})"
        )
    columns, values = "panel, model, family, realization, n, layer, layout, kappa", ",\n".join(rows)
    return f"with panels ({columns}) as (values\n{values}\n)\n{sql}"


def as_chosen(sql: str, choosers: Sequence[str], last_step: str = "") -> str:
    if not choosers:
        return sql
    last_step = last_step or f"from charted semi join chosen using ({', '.join(choosers)})"
    return f"charted as (\n{sql}\n)\n{last_step}\norder by all"
