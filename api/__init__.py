"""Everything that the command line does, as Python calls.

Each call takes the lake first. Notes go to the logger `attnlake`. SciPy, Altair and torch are imported only
inside the calls that need them, so that a query does not wait for them.
"""

from attnlake.api.analysis import compare, compute, map_layers
from attnlake.api.detection import detect, label, vectors
from attnlake.api.drawing import chart, graph, inspect, plot, report, save_chart
from attnlake.api.exploring import explore
from attnlake.api.querying import export, schema, snapshot, sql, views
from attnlake.api.records import history, recipe, rename, tag
from attnlake.api.running import check, ingest, intervene, run
from attnlake.api.upkeep import compact, merge, prune, status, verify

__all__ = [
    "chart",
    "check",
    "compact",
    "compare",
    "compute",
    "detect",
    "explore",
    "export",
    "graph",
    "history",
    "ingest",
    "inspect",
    "intervene",
    "label",
    "map_layers",
    "merge",
    "plot",
    "prune",
    "recipe",
    "rename",
    "report",
    "run",
    "save_chart",
    "schema",
    "snapshot",
    "sql",
    "status",
    "tag",
    "vectors",
    "verify",
    "views",
]
