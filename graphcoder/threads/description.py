"""Describes a stored thread as plain data or Markdown, for people and scripts to read."""

import json
import re
import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage

from graphcoder.graph.history import is_check, is_from_user, text_of
from graphcoder.graph.nodes.finish import reported_attempts
from graphcoder.storage.store import ThreadStore
from graphcoder.threads.thread import read_state, status_of
from graphcoder.threads.turns import StoredTurn, turns_of


async def describe(store: ThreadStore, thread: str) -> dict[str, Any]:
    state = await read_state(store, thread)
    turns, entries = turns_of(state), [_entry(message) for message in state["messages"]]
    for turn in turns:
        # The first message of the user in each turn says which turn it begins.
        rest = entries[turn.mark["messages"] :]
        next(entry for entry in rest if entry["role"] == "user")["turn"] = turn.number
    attempts = [attempt for turn in turns for attempt in _attempts(turn)]
    return {
        "id": thread,
        "workspace": state["setup"]["workspace"],
        "model": state["setup"]["settings"].get("model", ""),
        "status": status_of(state),
        "turns": len(turns),
        "messages": entries,
    } | ({"attempts": attempts} if attempts else {})


def _attempts(turn: StoredTurn) -> Iterator[dict[str, Any]]:
    record = turn.record.get("attempts", {})
    for attempt in reported_attempts(record):
        status = "running" if attempt.number in record["due"] else attempt.status
        yield {"turn": turn.number, **asdict(attempt), "status": status}


def _entry(message: AnyMessage) -> dict[str, Any]:
    text = text_of(message)
    if isinstance(message, ToolMessage):
        ok = message.status == "success"
        return {"role": "tool", "text": text, "call_id": message.tool_call_id, "ok": ok}
    if isinstance(message, AIMessage):
        calls = [
            {"call_id": call["id"], "tool": call["name"], "arguments": call["args"]}
            for call in message.tool_calls
        ]
        return {"role": "check" if is_check(message) else "assistant", "text": text, "calls": calls}
    return {"role": "user" if is_from_user(message) else "note", "text": text}


def as_markdown(thread: dict[str, Any]) -> str:
    """Write what `describe` gave as a document."""
    parts = [f"# Thread {thread['id']}"]
    for entry in thread["messages"]:
        if entry["role"] == "user":
            heading = f"## Turn {entry['turn']}" if "turn" in entry else "### You"
            parts += [heading, textwrap.indent(entry["text"], "> ", lambda line: True)]
        elif entry["role"] in ("tool", "note"):
            parts.append(_fenced(entry["text"]))
        elif entry["text"]:
            parts.append(entry["text"])
        for call in entry.get("calls", []):
            label = "Check" if entry["role"] == "check" else call["tool"]
            arguments = json.dumps(call["arguments"], ensure_ascii=False)
            parts += [f"**{label}**", _fenced(arguments, "json")]
    return "\n\n".join(parts) + "\n"


def _fenced(text: str, language: str = "") -> str:
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(longest + 1, 3)
    return f"{fence}{language}\n{text}\n{fence}"
