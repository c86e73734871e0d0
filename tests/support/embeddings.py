"""OpenAI's and Gemini's embedding routes on loopback. A text's vector counts its words."""

import contextlib
import json
import re
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.provider import KEY

OPENAI = "openai/text-embedding-3-small"
GEMINI = "gemini/gemini-embedding-001"
_MOST_TEXTS = 100


class Embeddings:
    def __init__(self):
        # The texts of each request that was answered.
        self.batches = []
        # A status for each of the next requests. 200 answers as usual.
        self.statuses = []

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.embeddings = self
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def texts(self):
        return [text for batch in self.batches for text in batch]

    def environment(self):
        root = f"http://127.0.0.1:{self._server.server_port}"
        keys = {"OPENAI_API_KEY": KEY, "GEMINI_API_KEY": KEY}
        return keys | {"OPENAI_API_BASE": f"{root}/v1", "GEMINI_API_BASE": f"{root}/v1beta"}

    def answer(self, request):
        is_gemini = "requests" in request
        if is_gemini:
            texts = [item["content"]["parts"][0]["text"] for item in request["requests"]]
        else:
            texts = request["input"]
        status = self.statuses.pop(0) if self.statuses else 200
        if len(texts) > _MOST_TEXTS:
            return 400, {"error": {"message": "too many texts"}}
        if status != 200:
            return status, {"error": {"message": "not today"}}
        self.batches.append(texts)
        if is_gemini:
            return 200, {"embeddings": [{"values": _vector(text, 48)} for text in texts]}
        data = [{"index": n, "embedding": _vector(text, 32)} for n, text in enumerate(texts)]
        return 200, {"data": data, "model": "any", "usage": {"prompt_tokens": 1, "total_tokens": 1}}


def _vector(text, size):
    vector = [0.01] * size
    for word in re.findall(r"\w+", text):
        vector[zlib.crc32(word.encode()) % size] += 1
    return vector


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        """Keep the test output clean."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, body = self.server.embeddings.answer(request)
        data = json.dumps(body).encode()
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)
