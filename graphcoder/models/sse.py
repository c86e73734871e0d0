"""Reads the body of a chat completion: server-sent events, or one JSON document."""

import asyncio
import codecs
import contextlib
import json
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

import httpx

from graphcoder.models import failures
from graphcoder.models.spec import ModelSpec

LONGEST_EVENT = 16_000_000
_DRAIN_SECONDS = 1
# A line with the empty name is a comment.
_STREAM_FIELDS = (b"", b"data", b"event", b"id", b"retry")


async def read_events(
    spec: ModelSpec, body: AsyncIterator[bytes]
) -> AsyncGenerator[dict[str, Any], None]:
    """Yield stream events. The Content-Type is not trusted: servers get it wrong."""
    data, document = bytearray(), bytearray()
    finished = False
    async for line in _lines(spec, body):
        field, _, value = line.partition(b":")
        value = value.strip()
        done = field == b"data" and value == b"[DONE]"
        if data and (done or not line):
            # Going on without the unreadable event could lose the middle of a file.
            raise failures.dropped(spec)
        if done:
            await _drain(body)
            return
        if field in (b"data", b"error") and (data or value.startswith(b"{")):
            # One event may span several lines, and some servers put no blank line between two.
            data += value
            if (event := _parsed(data)) is not None:
                data.clear()
                finished = finished or _finishes(event)
                # Older llama.cpp servers report a failure in a field of its own.
                yield event if field == b"data" else {"error": event}
        elif field not in _STREAM_FIELDS:
            document += line
        if len(data) + len(document) > LONGEST_EVENT:
            raise _too_long(spec)
    if not finished:
        yield _as_event(spec, document)


async def _lines(spec: ModelSpec, body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Split bytes, not text: `str.splitlines` would also split at a U+2028 within the JSON."""
    pending = bytearray()
    async for piece in body:
        pending += piece
        if b"\n" in piece:
            *lines, pending = pending.split(b"\n")
            for line in lines:
                yield bytes(line).removeprefix(codecs.BOM_UTF8).removesuffix(b"\r")
        if len(pending) > LONGEST_EVENT:
            raise _too_long(spec)
    yield bytes(pending).removeprefix(codecs.BOM_UTF8)


async def _drain(body: AsyncIterator[bytes]) -> None:
    """Only a response that was read to its end leaves the connection fit for reuse."""
    with contextlib.suppress(TimeoutError, httpx.HTTPError):
        async with asyncio.timeout(_DRAIN_SECONDS):
            async for _ in body:
                pass


def _parsed(data: bytearray) -> dict[str, Any] | None:
    if not data.endswith(b"}"):
        return None
    try:
        event = json.loads(data.decode(errors="replace"), strict=False)
    except (ValueError, RecursionError):
        return None
    return event if isinstance(event, dict) else None


def _finishes(event: dict[str, Any]) -> bool:
    choices = event.get("choices")
    if not isinstance(choices, list):
        return False
    return any(isinstance(choice, dict) and choice.get("finish_reason") for choice in choices)


def _as_event(spec: ModelSpec, document: bytearray) -> dict[str, Any]:
    """Restate an answer that was not streamed as a stream's one event."""
    document = document.strip()
    answer = _parsed(document) or {}
    if not document or (document.startswith(b"{") and not answer):
        raise failures.dropped(spec)
    if answer.get("error"):
        return answer
    try:
        choice = answer["choices"][0]
        choice["delta"] = choice["message"]
        for index, call in enumerate(choice["delta"].get("tool_calls") or []):
            call["index"] = index
    except (AttributeError, LookupError, TypeError) as error:
        raise failures.garbled(spec, document.decode(errors="replace")) from error
    return answer


def _too_long(spec: ModelSpec) -> Exception:
    return failures.garbled(spec, f"an event of over {LONGEST_EVENT:,} bytes")
