"""The explorer's server, which listens on this machine alone and answers only those who know its token."""

import os
import re
import secrets
import socket
import threading
import webbrowser

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from attnlake.queries.confined import Limits
from attnlake.reports.explorer.live_lake import LiveLake
from attnlake.reports.explorer.routes import application
from attnlake.store.errors import AttnlakeError
from attnlake.store.lake import Lake

_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
"""Any port will do, since an SSH tunnel may have another at the browser's end."""
_LONGEST_REQUEST = 2**21
"""A query travels in the URL."""


class Explorer:
    """A running explorer. Close it when you are done, or use it in a `with` block."""

    def __init__(self, lake: Lake, port: int, limits: Limits) -> None:
        self._live = LiveLake(lake, limits)
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except (OSError, OverflowError) as error:
            self._live.close()
            reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
            raise AttnlakeError(
                f"Port {port} cannot be used: {reason}. Give another --port, or 0 for any free one."
            ) from error
        token = secrets.token_urlsafe(24)
        self._origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.url = f"{self._origin}/{token}/"
        """The address of the first page. Any user of this machine who has it can read the lake."""
        self._guard = _Guard(application(self._live, token), token)
        config = uvicorn.Config(
            self._guard,
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            h11_max_incomplete_event_size=_LONGEST_REQUEST,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()

    def open_in_browser(self) -> None:
        """Open the first page by a link that works once: other users can read a browser's command line."""
        link = self._origin + self._guard.new_single_use_path()
        threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()

    def wait(self) -> None:
        """Return only once the explorer has been closed."""
        while self._thread.is_alive():
            self._thread.join(0.5)  # On Windows, Ctrl-C does not interrupt a wait with no end.

    def close(self) -> None:
        self._server.should_exit = True
        self._live.close()
        self._thread.join()

    def __enter__(self) -> "Explorer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Explorer({self.url!r})"


class _Guard:
    """The check that every request passes before the application sees it."""

    def __init__(self, guarded: ASGIApp, token: str) -> None:
        self._guarded, self._token = guarded, token
        self._single_use_paths: set[str] = set()

    def new_single_use_path(self) -> str:
        self._single_use_paths.add(path := f"/open-{secrets.token_urlsafe(24)}")
        return path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._choose(Headers(scope=scope), scope["path"])(scope, receive, send)

    def _choose(self, headers: Headers, path: str) -> ASGIApp:
        host = headers.get("host", "")
        if not _OWN_HOST.fullmatch(host) or headers.get("origin") not in (None, f"http://{host}"):
            return PlainTextResponse("The explorer answers only its own pages, at 127.0.0.1.", 403)
        if path in self._single_use_paths:
            self._single_use_paths.remove(path)
            return RedirectResponse(f"/{self._token}/")
        given = path.removeprefix("/").partition("/")[0]
        if not secrets.compare_digest(given.encode(), self._token.encode()):
            return PlainTextResponse(
                "This address lacks the explorer's token, which is new each time that it starts. "
                "Open the address that `attnlake explore` printed.",
                403,
            )
        return self._guarded
