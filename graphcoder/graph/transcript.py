"""Writes messages as the records of a Claude Code transcript.

What that format has no place for goes under a key of our own, which other readers pass over.
"""

import base64
import json
import threading
import uuid
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage

from graphcoder.graph import history
from graphcoder.graph.state import Setup
from graphcoder.storage import images
from graphcoder.storage.disk import replace_privately

Record = dict[str, Any]

OWN_KEY = "graphcoder"
_IN_BLOCKS = {"type", "content", "tool_calls", "tool_call_id", "status"}
_NAMESPACE = uuid.UUID("5d0c7a0e-6f0b-4c56-9a53-0b8f1c7e2d41")

_lock = threading.Lock()
_written: dict[Path, tuple[int, str | None, int]] = {}
"""For each current file: how many messages it holds, the last one's ID, and its size."""


def records(
    thread: str,
    setup: Setup,
    messages: Sequence[AnyMessage],
    start: int = 0,
    *,
    images_from: Path | None = None,
) -> Iterator[Record]:
    """Yield a record for each message from `start` on, with images if given their folder."""
    session = uuid.uuid5(_NAMESPACE, thread)
    now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    model = setup["settings"].get("model") or "unknown"
    for index, message in enumerate(messages[start:], start):
        pictures = _pictures(images_from, message) if images_from else []
        body = _body(message, pictures, model)
        yield {
            "type": body["role"],
            "uuid": str(uuid.uuid5(session, str(index))),
            "parentUuid": str(uuid.uuid5(session, str(index - 1))) if index else None,
            "sessionId": str(session),
            "timestamp": now,
            "cwd": setup["workspace"],
            "userType": "external",
            "isSidechain": False,
            "isMeta": history.kind_of(message) == "note",
            "message": body,
            OWN_KEY: {"message": _rest(message)},
        }


def as_lines(all_records: Iterable[Record]) -> bytes:
    lines = (json.dumps(record, separators=(",", ":"), default=str) for record in all_records)
    return "".join(f"{line}\n" for line in lines).encode()


def bring_up_to_date(path: Path, thread: str, setup: Setup, messages: Sequence[AnyMessage]) -> None:
    """Append what the file lacks; after an undo, or in a new process, write it anew."""
    with _lock:
        count, last, size = _written.pop(path, (0, None, 0))
        is_start = 0 < count <= len(messages) and last and messages[count - 1].id == last
        if is_start and path.is_file() and path.stat().st_size == size:
            with path.open("ab") as file:
                file.write(as_lines(records(thread, setup, messages, count)))
        else:
            replace_privately(path, as_lines(records(thread, setup, messages)))
        if messages:
            _written[path] = (len(messages), messages[-1].id, path.stat().st_size)


def _body(message: AnyMessage, pictures: Sequence[Record], model: str) -> Record:
    text = history.text_of(message)
    blocks: list[Record] = [{"type": "text", "text": text}] if text else []
    if isinstance(message, AIMessage):
        for call in message.tool_calls:
            use = {"id": call["id"], "name": call["name"], "input": call["args"]}
            blocks.append({"type": "tool_use", **use})
        usage: Any = message.usage_metadata or {}
        return {
            "id": f"msg_{message.id}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": blocks,
            "stop_reason": "tool_use" if message.tool_calls else "end_turn",
            "stop_sequence": None,
            "usage": {key: usage.get(key, 0) for key in ("input_tokens", "output_tokens")},
        }
    content = [*blocks, *pictures] if pictures else text
    if not isinstance(message, ToolMessage):
        return {"role": "user", "content": content}
    result = {
        "type": "tool_result",
        "tool_use_id": message.tool_call_id,
        "content": content,
        "is_error": message.status == "error",
    }
    return {"role": "user", "content": [result]}


def _rest(message: AnyMessage) -> Record:
    rest = message.model_dump(exclude=_IN_BLOCKS, exclude_defaults=True)
    return rest if isinstance(message.content, str) else rest | {"content": message.content}


def _pictures(folder: Path, message: AnyMessage) -> list[Record]:
    blocks = []
    for marker in filter(None, map(images.MARKER.fullmatch, history.images_in(message))):
        if data := images.load(folder, marker["reference"]):
            source = {
                "type": "base64",
                "media_type": f"image/{marker['reference'].rpartition('.')[2]}",
                "data": base64.b64encode(data).decode(),
            }
            blocks.append({"type": "image", "source": source})
    return blocks
