"""What the server answers at each address."""

import functools
from collections.abc import Callable

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Mount, Route

from attnlake.reports.charts.local_paths import chart_without_paths
from attnlake.reports.charts.saving import picture
from attnlake.reports.charts.templates import render, vega_script
from attnlake.reports.explorer import heads, overview, prompt, prompts, typed_query
from attnlake.reports.explorer.address import Address, sql_address
from attnlake.reports.explorer.live_lake import LiveLake, Moment
from attnlake.reports.explorer.page import Page
from attnlake.store.errors import AttnlakeError

_Responder = Callable[[Moment, Address], Response]

_PAGES = {
    "overview": overview.page,
    "prompts": prompts.page,
    "prompt": prompt.page,
    "heads": heads.page,
    "sql": typed_query.page,
}
_PICTURES = {"svg": "image/svg+xml", "png": "image/png", "pdf": "application/pdf"}
_DOWNLOADS = {"csv": "text/csv", "json": "application/json", "parquet": "application/vnd.apache.parquet"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self' 'unsafe-inline' 'unsafe-eval'; style-src 'unsafe-inline'; "
        "img-src data: blob:; connect-src 'self'; frame-src 'self'; frame-ancestors 'self'; "
        "form-action 'self'; base-uri 'none'"
    ),
    "Referrer-Policy": "no-referrer",  # The address holds the token.
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def application(live: LiveLake, token: str) -> Starlette:
    """Return the application, all of whose addresses begin with the token."""
    responders: dict[str, _Responder] = {
        **dict.fromkeys(_PAGES, _page),
        **{f"{name}.{suffix}": _picture for name in ("prompts", "heads", "sql") for suffix in _PICTURES},
        **{f"sql.{suffix}": _download for suffix in _DOWNLOADS},
        "inspect": lambda moment, address: HTMLResponse(prompt.inspect_view(moment, address)),
        "inspect-layer": lambda moment, address: JSONResponse(prompt.inspect_layer(moment, address)),
        "inspect-head": lambda moment, address: JSONResponse(prompt.inspect_head(moment, address)),
        "commits": lambda *_: JSONResponse(live.refresh().catalog.position.commits),
    }
    routes = [
        Route(f"/{name}", functools.partial(_respond, live, name, responder))
        for name, responder in responders.items()
    ]
    routes += [Route("/", functools.partial(_respond, live, "overview", _page)), Route("/vega.js", _vega)]
    return Starlette(routes=[Mount(f"/{token}", routes=routes)])


def _respond(live: LiveLake, name: str, responder: _Responder, request: Request) -> Response:
    address = Address(name, tuple(request.query_params.multi_items()))
    # A click in an open page does not wait for a newer moment, since that page is watching for one.
    is_from_open_page = "x-explorer" in request.headers
    moment = live.moment
    try:
        try:
            moment = moment if is_from_open_page else live.refresh()
            response = responder(moment, address)
        except AttnlakeError:
            if live.refresh() is moment:
                raise
            response = responder(live.moment, address)  # A job may have replaced the older moment's files.
    except AttnlakeError as error:
        template = "frame-error" if name == "inspect" else "layout"
        response = _html(template, Page("This cannot be shown", {}, error=str(error)), moment, address)
    response.headers.update(_HEADERS)
    return response


def _page(moment: Moment, address: Address) -> Response:
    return _html(address.page, _PAGES[address.page](moment, address), moment, address)


def _html(template: str, page: Page, moment: Moment, address: Address) -> Response:
    common = {"title": page.title, "page": page, "moment": moment, "here": address, "in_sql": sql_address}
    text = render(f"explorer/assets/{template}.html", **common, **page.values)
    return HTMLResponse(text, 400 if page.error else 200)


def _picture(moment: Moment, address: Address) -> Response:
    name, _, suffix = address.page.partition(".")
    page = _PAGES[name](moment, Address(name, address.settings))
    if page.figure is None:
        raise AttnlakeError(page.error or "This page has no chart to save. Choose its columns first.")
    chart = chart_without_paths(page.figure.chart, moment.catalog)
    return _attachment(picture(chart, f".{suffix}"), address.page, _PICTURES[suffix])


def _download(moment: Moment, address: Address) -> Response:
    suffix = address.page.partition(".")[2]
    return _attachment(typed_query.download(moment, address, suffix), address.page, _DOWNLOADS[suffix])


def _attachment(content: bytes, name: str, media_type: str) -> Response:
    return Response(content, 200, {"Content-Disposition": f'attachment; filename="{name}"'}, media_type)


def _vega(_: Request) -> Response:
    return Response(str(vega_script()), 200, {"Cache-Control": "private, max-age=86400"}, "text/javascript")
