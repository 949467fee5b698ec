"""The public call that opens a lake in a browser."""

from typing import TYPE_CHECKING, Annotated

from attnlake.api.arguments import AnyLake, public
from attnlake.api.lakes import open_lake
from attnlake.ingest.study.option import Option

if TYPE_CHECKING:
    from attnlake.reports.explorer.server import Explorer


@public
def explore(
    lake: AnyLake,
    *,
    port: Annotated[int, Option("The port to listen on, at 127.0.0.1.", otherwise="0, for any free one")] = 0,
    browser: Annotated[bool, Option("Open the explorer in your browser.")] = True,
    time_limit: Annotated[float, Option("Stop a typed query after this long.", metavar="SECONDS")] = 30,
    memory_limit: Annotated[float, Option("Stop a typed query at this much memory.", metavar="GB")] = 4,
) -> "Explorer":
    """Start the explorer in the background. It only reads, and serves at its `url` until it is closed."""
    from attnlake.queries.confined import Limits
    from attnlake.reports.explorer.server import Explorer

    explorer = Explorer(open_lake(lake), port, Limits(time_limit, memory_limit))
    if browser:
        explorer.open_in_browser()
    return explorer
