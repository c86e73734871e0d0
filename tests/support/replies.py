"""What a scripted model can answer, in no particular wire format."""

import json
import threading
from dataclasses import dataclass


@dataclass(frozen=True)
class Call:
    name: str
    arguments: str


@dataclass(frozen=True)
class Answer:
    text: str = ""
    calls: tuple[Call, ...] = ()
    reasoning: str | None = None
    finish: str | None = None
    pause: threading.Event | None = None
    dropped: bool = False
    cached_tokens: int = 0


@dataclass(frozen=True)
class Failure:
    status: int
    message: str = ""
    retry_after: float | str | None = None


@dataclass(frozen=True)
class Verbatim:
    pieces: tuple[bytes, ...]
    status: int = 200
    content_type: str = "text/event-stream"
    pause: threading.Event | None = None


class HangUp:
    """The server resets the connection without answering."""


def say(text, reasoning=None, finish=None, pause=None, cached_tokens=0):
    """Answer in words. `finish` is in OpenAI's terms; the stream waits on `pause` after `text`."""
    return Answer(text, (), reasoning, finish, pause, cached_tokens=cached_tokens)


def call(name, /, **arguments):
    return raw_call(name, json.dumps(arguments))


def raw_call(name, raw_arguments, finish=None):
    return Answer(calls=(Call(name, raw_arguments),), finish=finish)


def calls(*answers, text="", reasoning=None):
    """Several calls in one reply, which finishes as the last of them does."""
    made = tuple(made for answer in answers for made in answer.calls)
    return Answer(text, made, reasoning, answers[-1].finish)


def fail(status, message="", retry_after=None):
    return Failure(status, message, retry_after)


def drop(after_text=""):
    """Break the connection in the middle of the stream."""
    return Answer(after_text, dropped=True)


def verbatim(*pieces, status=200, content_type="text/event-stream", pause=None):
    """Send exactly these pieces of text or bytes, then wait on `pause`."""
    encoded = tuple(piece.encode() if isinstance(piece, str) else piece for piece in pieces)
    return Verbatim(encoded, status, content_type, pause)


def hang_up():
    return HangUp()
