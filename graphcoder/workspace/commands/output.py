"""Turns what a command prints into plain text of bounded size."""

import codecs
import re
import threading
from collections.abc import Callable
from contextvars import ContextVar

from graphcoder.redaction import redact
from graphcoder.redaction.door import unfinished
from graphcoder.text import clip_middle

STREAM_CHARS = 10_000
WHOLE_CHARS = 600_000
"""More than is ever kept of one stream."""
# Far more than is shown, because colour codes and progress bars shrink when they are cleaned.
_KEPT_BYTES = 256 * 1024

_TO_FIRST_COLUMN = re.compile(r"\x1b\[[01]?G")
_ESCAPE = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]"  # colours and cursor movement
    r"|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # titles and links
    r"|\x1b[ -/]*[0-~]"
)
_UNFINISHED_ESCAPE = re.compile(rb"\x1b(?:\[[0-?]{0,64})?\Z")
_CONTROL = re.compile(r"[\x00-\x07\x0b\x0c\x0e-\x1f\x7f-\x9f]")

screen: ContextVar[Callable[[str], str]] = ContextVar("screen", default=str)
"""Takes out of a command's output what the call that shows it may not read."""


class Capture:
    """The head and tail of one stream. One thread may add while another takes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0

    def add(self, data: bytes) -> None:
        with self._lock:
            room = _KEPT_BYTES - len(self._head)
            self._head += data[:room]
            self._tail += data[room:]
            excess = max(len(self._tail) - _KEPT_BYTES, 0)
            del self._tail[:excess]
            self._dropped += excess

    def peek(self) -> str:
        """Return all that `take` could, and leave it there."""
        with self._lock:
            head, tail, dropped = bytes(self._head), bytes(self._tail), self._dropped
        return _shown(head, dropped, tail, WHOLE_CHARS)

    def take(self, limit: int = STREAM_CHARS, *, more_to_come: bool = False) -> str:
        """Return what was added since the last call, cleaned and cut to `limit` characters."""
        with self._lock:
            head, tail, dropped = bytes(self._head), bytes(self._tail), self._dropped
            if not dropped:
                head, tail = b"", head + tail
            end = _complete_length(tail) if more_to_come else len(tail)
            self._head, self._tail, self._dropped = bytearray(tail[end:]), bytearray(), 0
        return _shown(head, dropped, tail[:end], limit)


def clean(data: bytes) -> str:
    """Return what a terminal would be left showing, without colours, control codes or secrets."""
    text = _TO_FIRST_COLUMN.sub("\r", data.decode(errors="replace"))
    text = _CONTROL.sub("", _ESCAPE.sub("", text))
    if "\r" in text or "\b" in text:
        text = "\n".join(map(_last_version, text.split("\n")))
    # Before any cut, which could leave half of a secret that nothing would recognise.
    return redact(screen.get()(text))


def combine(stdout: str, stderr: str) -> str:
    """Join both streams into one text."""
    parts = [stdout.rstrip("\n")] if stdout.strip() else []
    if stderr.strip():
        parts += ["[stderr]", stderr.rstrip("\n")]
    return "\n".join(parts)


def _last_version(line: str) -> str:
    line = line.rstrip("\r").rpartition("\r")[2]
    if "\b" not in line:
        return line
    shown: list[str] = []
    for character in line:
        if character != "\b":
            shown.append(character)
        elif shown:
            shown.pop()
    return "".join(shown)


def _complete_length(data: bytes) -> int:
    """Return where a secret, character or colour code starts whose remainder is yet to come."""
    if start := unfinished(data[-4096:].decode("latin-1")):
        return len(data) - len(start)
    if escape := _UNFINISHED_ESCAPE.search(data, max(len(data) - 80, 0)):
        return escape.start()
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    decoder.decode(data[-4:])
    return len(data) - len(decoder.getstate()[0])


def _shown(first: bytes, dropped: int, last: bytes, limit: int) -> str:
    if not dropped:
        return clip_middle(clean(first + last), limit)
    head, tail = clean(first), clean(last)
    start = head[: limit // 2]
    end = tail[max(len(tail) - (limit - len(start)), 0) :]
    cut = len(head) + dropped + len(tail) - len(start) - len(end)
    return f"{start}\n[… about {cut:,} characters cut …]\n{end}"
