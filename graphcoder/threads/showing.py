"""A stored thread as plain data, for people and scripts to read."""

import json
import re
import textwrap
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage

from graphcoder.graph.history import is_check, is_from_user, text_of
from graphcoder.graph.state import State
from graphcoder.threads import attempts
from graphcoder.threads.opening import status_of


def describe(thread: str, state: State) -> dict[str, Any]:
    settings, turn = state["setup"]["settings"], state.get("turn", {})
    tried = attempts.described(state)
    return {
        "id": thread,
        "workspace": state["setup"]["workspace"],
        "model": settings.get("model", ""),
        "status": status_of(state),
        "turns": turn.get("number", 0),
        "messages": _entries(state),
    } | ({"attempts": tried} if tried else {})


def _entries(state: State) -> list[dict[str, Any]]:
    """The first message of each turn says which turn it begins."""
    entries = [_entry(message) for message in state["messages"]]
    for number in range(1, state.get("turn", {}).get("number", 0) + 1):
        first = state["marks"][str(number)]["messages"]
        next(entry for entry in entries[first:] if entry["role"] == "user")["turn"] = number
    return entries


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
    """A description of a thread as a document."""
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
