"""What a user is told when the hub says no. A server on loopback plays the hub."""

import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import lakes

ANSWERS = {"gated": (401, "GatedRepo"), "unknown": (404, "RepoNotFound"), "old": (404, "RevisionNotFound")}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        status, code = ANSWERS.get(self.path.split("/")[2], (404, "EntryNotFound"))
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_HEAD

    def log_message(self, *_):
        pass


def ingest(lake, name, port):
    settings = {
        "HF_ENDPOINT": f"http://127.0.0.1:{port}",
        "HF_HOME": str(lake.parent / "hub"),
        "HF_HUB_OFFLINE": "0",
        "NO_PROXY": "127.0.0.1",
    }
    before = lakes.contents(lake / "catalog")
    command = [sys.executable, "-m", "attnlake.cli", "ingest", "--lake", lake, "--model", f"someone/{name}"]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert (done.returncode, lakes.contents(lake / "catalog")) == (1, before)
    assert "Traceback" not in done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("name", "message"),
    [("gated", "Accept its terms"), ("unknown", "Check the spelling"), ("old", "no such revision")],
)
def test_a_refusal_by_the_hub_is_explained(lake, name, message):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            assert message in ingest(lake, name, server.server_port)
        finally:
            server.shutdown()


def test_no_network_is_explained(lake):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        assert "the hub cannot be reached" in ingest(lake, "model", silent.getsockname()[1])
