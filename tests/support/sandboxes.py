"""Each kind of default sandbox, and a server of the host for commands to try."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from graphcoder.workspace.paths import find_program
from graphcoder.workspace.sandbox import landlock, self_test
from tests.support.programs import needs


def pretend_missing(monkeypatch, *programs):
    """Without bwrap the self-test chooses Landlock, and without nsenter there is no namespace."""
    monkeypatch.setattr(
        self_test, "find_program", lambda name: None if name in programs else find_program(name)
    )


@pytest.fixture(
    params=[
        pytest.param((), id="bubblewrap", marks=needs("bwrap")),
        pytest.param(("bwrap",), id="landlock"),
        pytest.param(("bwrap", "nsenter"), id="landlock-by-ports"),
    ]
)
def means(request, monkeypatch):
    """Runs a test under each default sandbox of Linux, and gives its name."""
    if request.param and landlock.version() < landlock.PORTS:
        pytest.skip("this kernel's Landlock is missing, or older than Linux 6.7")
    pretend_missing(monkeypatch, *request.param)
    name = "landlock" if request.param else "bubblewrap"
    assert self_test.self_test().means == name
    return name


@contextlib.contextmanager
def serving(text="PLOVER"):
    """A web server on this machine's loopback. Its `seen` lists each request's line and headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append(f"{self.requestline}\n{self.headers}")
            self.send_response(200)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text.encode())

        def do_CONNECT(self):
            """As a proxy, it plays the server beyond it too."""
            server.seen.append(f"{self.requestline}\n{self.headers}")
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            self.handle_one_request()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
