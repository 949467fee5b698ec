"""A server on loopback that plays the hub, and commands that are pointed at it."""

import hashlib
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c0" * 20
REFUSALS = {"gated": (401, "GatedRepo"), "unknown": (404, "RepoNotFound"), "old": (404, "RevisionNotFound")}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        parts = self.path.split("/")
        folder, data = self.server.folders.get(parts[2]), b""
        if folder and (folder / parts[-1]).is_file():
            data = (folder / parts[-1]).read_bytes()
            self.send_response(200)
            self.send_header("ETag", hashlib.sha256(data).hexdigest())
        else:
            status, code = REFUSALS.get(parts[2], (404, "EntryNotFound"))
            self.send_response(status)
            self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        return data

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@contextmanager
def serving(folders):
    """Each folder is the model `someone/NAME`. Yields the port."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folders = folders
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def run(port, cache, *arguments):
    settings = {
        "HF_ENDPOINT": f"http://127.0.0.1:{port}",
        "HF_HOME": str(cache),
        "HF_HUB_OFFLINE": "0",
        "NO_PROXY": "127.0.0.1",
    }
    command = [sys.executable, "-m", "attnlake.cli", *arguments]
    return subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
