"""A Hugging Face hub on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

REVISION = "a" * 40


class Hub:
    def __init__(self):
        self.repositories = {}
        # The name and the first byte of each download.
        self.downloads = []
        # By name, the byte after which a download breaks off, or the content that is sent instead.
        self.breaks, self.damaged = {}, {}
        self.takes_ranges = True
        self.claimed_size = None

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        if (data := self._file()[1]) is not None:
            size = self.server.hub.claimed_size or len(data)
            self._start(200, size, ETag=f'"{hashlib.sha256(data).hexdigest()}"')

    def do_GET(self):
        hub, path = self.server.hub, urlsplit(self.path).path
        if path.startswith("/api/models/"):
            return self._list(path.removeprefix("/api/models/"))
        name, data = self._file()
        if data is None:
            return None
        data = hub.damaged.get(name, data)
        asked = self.headers.get("Range") if hub.takes_ranges else None
        start = int(asked.removeprefix("bytes=").rstrip("-")) if asked else 0
        hub.downloads.append((name, start))
        self._start(206 if asked else 200, len(data) - start)
        return self.wfile.write(data[start : hub.breaks.get(name)])

    def _list(self, repository):
        if (files := self.server.hub.repositories.get(repository)) is None:
            return self._start(403, 0)
        siblings = [{"rfilename": name} for name in files]
        body = json.dumps({"id": repository, "sha": REVISION, "siblings": siblings}).encode()
        self._start(200, len(body))
        return self.wfile.write(body)

    def _file(self):
        repository, _, name = unquote(self.path)[1:].partition(f"/resolve/{REVISION}/")
        data = self.server.hub.repositories.get(repository, {}).get(name)
        if data is None:
            self._start(404, 0)
        return name, data

    def _start(self, status, length, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": length, "X-Repo-Commit": REVISION, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
