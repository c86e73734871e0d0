"""A model on loopback that answers at once, and notes when each request came and what it held."""

import json
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

BYTES_PER_TOKEN = 4
_SUMMARY = "The steps so far have all printed their lines. " * 20


@dataclass
class Exchange:
    is_step: bool
    """False for a summary."""
    size: int
    cacheable: int
    """The bytes of its tools and first messages that are as in the last request of its kind."""
    extends: bool
    received: float
    answered: float = 0.0


def command(step):
    """It prints 2 KB."""
    return f"seq -f 'step {step:04} line %02g: the quick brown fox jumps over the lazy dog.' 32"


class Model(ThreadingHTTPServer):
    """It calls Bash `steps` times, and then finishes."""

    def __init__(self, steps):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.exchanges = []
        self.results = 0
        """How many requests ended with the output of the command before."""
        self._steps, self._taken, self._last = steps, 0, {}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, data, received):
        body = json.loads(data)
        is_step, parts = "tools" in body, [body.get("tools"), *body["messages"]]
        last, self._last[is_step] = self._last.get(is_step, []), parts
        same = next((n for n, part in enumerate(last) if parts[n : n + 1] != [part]), len(last))
        fresh = len(json.dumps(parts[same:], separators=(",", ":"))) if same else len(data)
        self.exchanges.append(
            Exchange(is_step, len(data), len(data) - fresh, same == len(last), received)
        )
        if not is_step:
            return _stream({"content": _SUMMARY}, "stop", len(data))
        self.results += f"step {self._taken:04} line 32" in str(parts[-1]["content"])
        self._taken += 1
        if self._taken > self._steps:
            return _stream({"content": "All done."}, "stop", len(data))
        function = {"name": "Bash", "arguments": json.dumps({"command": command(self._taken)})}
        call = {"index": 0, "id": f"call_{self._taken}", "type": "function", "function": function}
        return _stream({"content": "Next.", "tool_calls": [call]}, "tool_calls", len(data))


def _stream(delta, finish, size):
    tokens = size // BYTES_PER_TOKEN
    events = [
        {"choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
        {"choices": [], "usage": {"prompt_tokens": tokens, "completion_tokens": 30}},
    ]
    about = {"id": "1", "object": "chat.completion.chunk", "created": 0, "model": "scripted"}
    lines = [json.dumps(about | event) for event in events] + ["[DONE]"]
    return "".join(f"data: {line}\n\n" for line in lines).encode()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        """Keep the output clean."""

    def do_GET(self):
        self._send(404, b"{}")

    def do_POST(self):
        data = self.rfile.read(int(self.headers["Content-Length"]))
        reply = self.server.answer(data, time.monotonic())
        self.server.exchanges[-1].answered = time.monotonic()
        self._send(200, reply)

    def _send(self, status, body):
        head = f"HTTP/1.1 {status} \r\nContent-Length: {len(body)}\r\n"
        self.wfile.write(f"{head}Content-Type: text/event-stream\r\n\r\n".encode() + body)
