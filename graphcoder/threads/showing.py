"""A stored thread as plain data, for people and scripts to read."""

from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage

from graphcoder.graph.history import is_check, is_from_user, text_of
from graphcoder.graph.state import State
from graphcoder.threads.opening import status_of


def describe(thread: str, state: State) -> dict[str, Any]:
    settings, turn = state["setup"]["settings"], state.get("turn", {})
    return {
        "id": thread,
        "workspace": state["setup"]["workspace"],
        "model": settings["model"],
        "status": status_of(state),
        "turns": turn.get("number", 0),
        "messages": [_entry(message) for message in state["messages"]],
    }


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
