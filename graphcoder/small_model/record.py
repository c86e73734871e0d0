"""Answers questions about the work so far, from the calls and their results."""

from collections.abc import Iterator
from contextlib import suppress

from langchain_core.messages import AIMessage, ToolCall, ToolMessage

from graphcoder.errors import ActionError
from graphcoder.graph import history
from graphcoder.graph.profile import Trace
from graphcoder.policy.gate import verdict_on_reading
from graphcoder.workspace import files

LARGEST_FILE = 300_000


def was_sent_back(trace: Trace) -> bool:
    return trace.turn.get("sent_back", 0) > trace.turn["start"]


def replies(trace: Trace) -> list[AIMessage]:
    """Return the replies since the task, or since the work was last sent back."""
    start = max(trace.turn["start"], trace.turn.get("sent_back", 0))
    return [message for message in trace.messages[start:] if isinstance(message, AIMessage)]


def exchanges(trace: Trace) -> Iterator[tuple[ToolCall, ToolMessage]]:
    """Yield the turn's calls with their results."""
    calls: dict[str | None, ToolCall] = {}
    for message in trace.messages[trace.turn["start"] :]:
        if isinstance(message, AIMessage):
            calls = {call["id"]: call for call in message.tool_calls}
        elif isinstance(message, ToolMessage) and message.tool_call_id in calls:
            yield calls[message.tool_call_id], message


def failed_change(trace: Trace) -> ToolCall | None:
    """Return the last call, if it is an Edit or a Write that failed."""
    reply, results = history.last_exchange(trace.messages)
    if reply and results and results[-1].status == "error":
        return reply.tool_calls[-1] if results[-1].name in ("Edit", "Write") else None
    return None


def seen_text(trace: Trace, name: str) -> str:
    """Read a file that the model has seen and may still see. Any other counts as empty."""
    workspace = trace.policy.workspace
    sightings = filter(None, (history.facts_of(each).get("sighting") for each in trace.messages))
    with suppress(ActionError, OSError):
        path = workspace.resolve(name)
        is_seen = any(sighting["path"] == str(path) for sighting in sightings)
        if is_seen and not workspace.hidden(path) and path.stat().st_size <= LARGEST_FILE:
            return history.clean(files.read_text(path, LARGEST_FILE))
    return ""


def may_read(trace: Trace, name: str) -> bool:
    """Tell whether a file may be shown to the model without asking the user."""
    with suppress(ActionError):
        return verdict_on_reading(trace.policy, name) == "allow"
    return False
