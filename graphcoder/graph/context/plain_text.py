"""Writes messages as plain text: for the summarizer to read, or in place of its summary."""

import json
import re
from collections.abc import Sequence

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage

from graphcoder.graph.history import is_from_user, text_of
from graphcoder.text import clip, clip_middle, one_line

_CODE_BLOCK = re.compile(r"(```.*?```)", re.DOTALL)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s")


def transcript(messages: Sequence[AnyMessage], limit: int) -> str:
    """Write the messages in about `limit` characters. Results and arguments give way first."""
    for detail in (4000, 1000, 300, 80):
        text = "\n".join(_written(message, detail) for message in messages)
        if len(text) <= limit:
            break
    return clip_middle(text, limit)


def extractive_summary(earlier: str, messages: Sequence[AnyMessage], limit: int) -> str:
    """Summarise without a model: keep code, condense prose, and take the latest that fits."""
    entries = [clip_middle(earlier, limit // 3), *map(_extract, messages)]
    kept: list[str] = []
    for entry in reversed(entries):
        if entry and len(entry) < limit:
            kept.append(entry)
            limit -= len(entry) + 1
    return "\n".join(reversed(kept)) or "(nothing could be kept)"


def _written(message: AnyMessage, detail: int) -> str:
    if isinstance(message, ToolMessage):
        return f"Result: {clip_middle(text_of(message), detail)}"
    text = clip_middle(text_of(message), detail * 8)
    lines = [f"{_speaker(message)}: {text}"] if text else []
    return "\n".join(lines + _calls(message, detail))


def _extract(message: AnyMessage) -> str:
    text = text_of(message)
    if isinstance(message, ToolMessage):
        return f"  failed: {one_line(text, 160)}" if message.status == "error" else ""
    parts = [
        part if part.startswith("```") else one_line(_SENTENCE_END.split(part.strip())[0], 200)
        for part in _CODE_BLOCK.split(text)
    ]
    said = "\n".join(filter(None, parts))
    return "\n".join(([f"{_speaker(message)}: {said}"] if said else []) + _calls(message, 80))


def _speaker(message: AnyMessage) -> str:
    if isinstance(message, AIMessage):
        return "Agent"
    return "User" if is_from_user(message) else "Note"


def _calls(message: AnyMessage, detail: int) -> list[str]:
    lines = []
    for call in message.tool_calls if isinstance(message, AIMessage) else ():
        arguments = {name: clip(str(value), detail) for name, value in call["args"].items()}
        lines.append(f"Call: {call['name']} {json.dumps(arguments, ensure_ascii=False)}")
    return lines
