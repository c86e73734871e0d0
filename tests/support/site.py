"""A web site on loopback, and a resolver that never asks the real one."""

import contextlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


class Site:
    def __init__(self, tls=None):
        self.pages = {}
        self.requests = []
        self.closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self._server.site = self
        self.port = self._server.server_port

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def url(self, path="", host="127.0.0.1"):
        return f"http://{host}:{self.port}{path}"

    def serve(self, path, body="", kind="text/html", status=200, stalls=False, **headers):
        """Queue a reply. The last one for a path repeats."""
        if isinstance(body, dict):
            body, kind = json.dumps(body), "application/json"
        data = body.encode() if isinstance(body, str) else body
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        reply = (status, headers | {"Content-Type": kind}, data, stalls)
        self.pages.setdefault(path, []).append(reply)
        return self.url(path)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server.site
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        site.requests.append(SimpleNamespace(path=self.path, headers=self.headers, body=sent))
        replies = site.pages[self.path.partition("?")[0]]
        status, headers, data, stalls = replies.pop(0) if len(replies) > 1 else replies[0]
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        with contextlib.suppress(OSError):
            self.end_headers()
            self.wfile.write(data)
            while stalls and not site.closing.wait(0.02):
                self.wfile.write(b".")

    do_POST = do_GET

    def log_message(self, *_):
        pass


class Resolver:
    def __init__(self, monkeypatch):
        self.names = {}
        self.asked = []
        self._real = socket.getaddrinfo
        monkeypatch.setattr(socket, "getaddrinfo", self._look_up)

    def _look_up(self, host, *rest, **options):
        if host in ("127.0.0.1", b"127.0.0.1"):
            return self._real(host, *rest, **options)
        self.asked.append(host)
        if host not in self.names:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (one, 0)) for one in self.names[host]]
