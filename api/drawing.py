"""The public calls that draw charts and write pages.

Only `report` and `graph` write to the lake, where they keep their layouts. Each call imports its own part of
`reports`, so that no other command waits for Altair.
"""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

from attnlake.api.arguments import AnyLake, File, OnProgress, Partial, Query, Workers, public
from attnlake.api.lakes import open_lake, writing
from attnlake.api.querying import narrowed, sql
from attnlake.api.recording import recorded
from attnlake.compute.runners import local
from attnlake.ingest.study.filters import Families, Models, Where, select_keys
from attnlake.ingest.study.option import Option
from attnlake.ingest.study.ranges import Numbers, parse_numbers
from attnlake.queries.output import refuse_inputs
from attnlake.reports.charts.suffixes import check_page_name
from attnlake.reports.token_graphs.choices import Colouring, LayoutMethod, Sheet
from attnlake.reports.token_graphs.default_key import choose_key
from attnlake.store.lake import Lake, Location

if TYPE_CHECKING:
    from attnlake.reports.charts.style import Chart
    from attnlake.reports.pages.inspection import Inspection

OneModel = Annotated[str | None, Option("The key's model.", otherwise="the only one")]
OneFamily = Annotated[str | None, Option("The key's family.", otherwise="the only one")]
OneRealization = Annotated[int, Option("The key's realization.")]
OneLength = Annotated[int | None, Option("The key's length.", otherwise="the longest up to 500")]
OneLayer = Annotated[int | None, Option("The layer to show.", otherwise="the last")]


@recorded()
@public
def report(
    lake: AnyLake,
    output: Annotated[
        File | None, Option("The file to write.", otherwise="report.html in the lake", metavar="FILE")
    ] = None,
    *,
    model: Models = None,
    family: Families = None,
    where: Where = None,
    partial: Partial = False,
    prompts: Annotated[bool, Option("Quote your prompts and text, and their fields' values.")] = True,
    workers: Workers = None,
    progress: OnProgress = None,
) -> str:
    """Write the report as one HTML file, and return where it is.

    A chart of a table with pending rows is left out, unless `partial`.
    """
    from attnlake.reports.figures.drawing import Scope
    from attnlake.reports.pages.report import render_report, save_report

    check_page_name(output, "A browser prints it as a PDF, and --chart NAME saves one chart as a picture.")
    with writing(lake, progress) as lake, local(workers, progress) as runner:
        scope = Scope(narrowed(lake, select_keys(model, family), where, partial), partial, prompts, where)
        refuse_inputs(lake.catalog(), output)
        page = lake.retry_if_changed(functools.partial(render_report, lake, scope, runner))
        return save_report(lake, page, output)


@public
def chart(
    lake: AnyLake,
    name: Annotated[str, Option("The chart's name, as `attnlake report --help` lists it.", has_flag=False)],
    *,
    model: Models = None,
    family: Families = None,
    where: Where = None,
    layer: Annotated[int | None, Option("Show the chart at this layer.")] = None,
    n: Annotated[int | None, Option("Show the chart at this length.")] = None,
    diagnostic: Annotated[
        str | None, Option("Keep only fiedler, hfer or effective_support in the chart.", metavar="NAME")
    ] = None,
    choose: Annotated[
        Mapping[str, object] | None,
        Option("Set any of the chart's menus.", metavar="MENU=VALUE", repeats="as a list"),
    ] = None,
    partial: Partial = False,
) -> "Chart":
    """Return one chart of the report, as an Altair object. Nothing is written to the lake."""
    from attnlake.reports.charts.menus import set_menus
    from attnlake.reports.figures.drawing import Scope, draw_figure

    lake = open_lake(lake)
    scope = Scope(narrowed(lake, select_keys(model, family), where, partial), partial, where=where)
    with local(None, None) as runner:
        drawn = lake.retry_if_changed(functools.partial(draw_figure, lake, name, scope, diagnostic, runner))
    chosen = {menu: value for menu, value in (("layer", layer), ("n", n)) if value is not None}
    return _ready_to_show(set_menus(drawn, {**(choose or {}), **chosen}), lake)


@recorded()
@public
def graph(
    lake: AnyLake,
    output: Annotated[
        File | None, Option("An .html, .png, .svg, .pdf or .graphml file.", has_flag=False)
    ] = None,
    *,
    model: OneModel = None,
    family: OneFamily = None,
    realization: OneRealization = 0,
    n: OneLength = None,
    layer: OneLayer = None,
    kappa: Annotated[float, Option("Draw the edges whose weight is above κ/n.")] = 2.5,
    iterations: Annotated[int, Option("The steps that the layout takes.")] = 100,
    jitter: Annotated[float, Option("Noise added to the starting spiral.")] = 0.0,
    method: Annotated[LayoutMethod, Option("How the nodes are laid out.")] = "energy",
    color: Annotated[Colouring, Option("What the nodes' colours show.")] = "state",
    sheet: Annotated[Sheet | None, Option("Draw the graph several times as this setting varies.")] = None,
) -> "Chart":
    """Draw the token graph of one key and layer, and save it if an `output` is given."""
    from attnlake.compute.layouts import TokenGraph
    from attnlake.compute.spectral.pictures import Layout
    from attnlake.reports.token_graphs.single import draw_graph

    with writing(lake) as lake, local(None, None) as runner:
        refuse_inputs(lake.catalog(), output)
        key = choose_key(lake, model, family, realization, n)
        layer = lake.capture(key).layers[-1] if layer is None else layer
        wanted = TokenGraph(key, layer, Layout(method, iterations, jitter), kappa)
        drawn = lake.retry_if_changed(
            functools.partial(draw_graph, lake, wanted, color, sheet, output, runner)
        )
    return _ready_to_show(drawn, lake)


@public
def inspect(
    lake: AnyLake,
    output: Annotated[File | None, Option("An .html file to save the page in.", has_flag=False)] = None,
    *,
    model: OneModel = None,
    family: OneFamily = None,
    realization: OneRealization = 0,
    n: OneLength = None,
    layer: OneLayer = None,
    layers: Annotated[
        Numbers | None,
        Option(
            "Show only these layers, in finer detail: 12 or 1:30:5.", otherwise="all", repeats="with commas"
        ),
    ] = None,
    workers: Workers = None,
    progress: OnProgress = None,
) -> "Inspection":
    """Make a page that shows which tokens of one key attend to which. A notebook displays the result."""
    from attnlake.reports.charts.saving import save_page
    from attnlake.reports.pages.inspection import inspect_key

    check_page_name(output, "`attnlake graph` saves pictures.")
    lake, held = open_lake(lake), () if layers is None else parse_numbers(layers, "--layers", least=1)
    refuse_inputs(lake.catalog(), output)
    key = choose_key(lake, model, family, realization, n)
    with local(workers, progress) as runner:
        page = lake.retry_if_changed(functools.partial(inspect_key, lake, key, held, layer, runner))
    if output is not None:
        save_page(page.html, output)
    return page


@public
def plot(
    lake: AnyLake,
    query: Query,
    *,
    x: Annotated[str, Option("Chart the result, with this column along the x axis.", metavar="COLUMN")],
    y: Annotated[str, Option("The column along the y axis.", metavar="COLUMN")],
    color: Annotated[str | None, Option("The column that sets the colours.", metavar="COLUMN")] = None,
    low: Annotated[str | None, Option("Draw a band from this column to --high.", metavar="COLUMN")] = None,
    high: Annotated[str | None, Option("The upper edge of that band.", metavar="COLUMN")] = None,
    error: Annotated[
        str | None, Option("Draw a band of --y plus and minus this column.", metavar="COLUMN")
    ] = None,
    x_title: Annotated[str | None, Option("The title of the x axis.", otherwise="the column's name")] = None,
    y_title: Annotated[str | None, Option("The title of the y axis.", otherwise="the column's name")] = None,
    title: Annotated[str | None, Option("The title of the chart.")] = None,
    where: Where = None,
    partial: Partial = False,
) -> "Chart":
    """Return a chart of a query's result."""
    from attnlake.reports.charts.plot import Plot

    lake, wanted = open_lake(lake), Plot(x, y, color, low, high, error, x_title, y_title, title)
    return _ready_to_show(wanted.draw(sql(lake, query, where=where, partial=partial), lake.catalog()), lake)


@public
def save_chart(
    chart: Annotated["Chart", Option("An Altair chart.")],
    output: Annotated[File, Option("An .html, .svg, .png or .pdf file.")],
    *,
    lake: Annotated[
        Lake | Location | None, Option("A lake whose input files must not be overwritten.")
    ] = None,
) -> None:
    """Save a chart. No format needs a browser or a network."""
    from attnlake.reports.charts import saving

    if lake is not None:
        refuse_inputs(open_lake(lake).catalog(), output)
    saving.save_chart(chart, output)


def _ready_to_show(chart: "Chart", lake: Lake) -> "Chart":
    """Hide this machine's paths in a chart, and let a notebook show it with no network."""
    from attnlake.reports.charts.local_paths import chart_without_paths
    from attnlake.reports.charts.notebook import show_charts_offline

    show_charts_offline()
    return chart_without_paths(chart, lake.catalog())
