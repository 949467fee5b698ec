"""A proxy on loopback in front of the tests' S3 server, through which a test makes that server misbehave."""

from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Answer(NamedTuple):
    status: int
    headers: list[tuple[str, str]]
    body: bytes


def refusal(status, code):
    """Return an error as S3 words it."""
    body = f"<Error><Code>{code}</Code><Message>The proxy says no.</Message></Error>".encode()
    return Answer(status, [("Content-Length", str(len(body)))], body)


@dataclass
class Request:
    target_port: int
    method: str
    path: str
    headers: dict[str, str]
    body: bytes

    @property
    def is_conditional_write(self):
        return self.method == "PUT" and "If-None-Match" in self.headers

    def forward(self):
        """Return the real server's answer."""
        with closing(HTTPConnection("127.0.0.1", self.target_port)) as connection:
            connection.request(self.method, self.path, self.body, self.headers)
            response = connection.getresponse()
            body = response.read()
        headers = dict(response.getheaders())
        if headers.pop("Transfer-Encoding", None):
            headers["Content-Length"] = str(len(body))
        return Answer(response.status, list(headers.items()), body)


class Proxy(ThreadingHTTPServer):
    """Its `answer` takes a request and returns the answer to send, or None to drop the connection."""

    request_queue_size = 128
    target_port = None

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.mend()

    def mend(self):
        self.answer = Request.forward


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.server.target_port, self.command, self.path, dict(self.headers), body)
        if (answer := self.server.answer(request)) is None:
            self.close_connection = True
            return
        self.send_response_only(answer.status)
        for name, value in answer.headers:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(answer.body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay
