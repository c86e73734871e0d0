"""What has happened in the current turn."""

from collections.abc import Iterator

from langchain_core.messages import AIMessage, ToolCall, ToolMessage

from graphcoder.graph import history
from graphcoder.graph.compact.intent import Intent, intent_of
from graphcoder.graph.starting.setup import policy_of
from graphcoder.graph.state import State


def task_of(state: State) -> str:
    return history.text_of(state["messages"][state["turn"]["start"]])


def words_of_user(state: State) -> str:
    said = filter(history.is_from_user, state["messages"][state["turn"]["start"] :])
    return "\n".join(map(history.text_of, said))


def intent(state: State) -> Intent:
    """Unclear once the user has said more, and in plan mode, where a change is only planned."""
    later = state["messages"][state["turn"]["start"] + 1 :]
    if policy_of(state).mode == "plan" or any(map(history.is_from_user, later)):
        return "unclear"
    return intent_of(task_of(state))


def exchanges(state: State) -> Iterator[tuple[ToolCall, ToolMessage]]:
    """The calls with their results, without the checks."""
    calls: dict[str | None, ToolCall] = {}
    for message in state["messages"][state["turn"]["start"] :]:
        if isinstance(message, AIMessage):
            calls = {} if history.is_check(message) else {c["id"]: c for c in message.tool_calls}
        elif isinstance(message, ToolMessage) and message.tool_call_id in calls:
            yield calls[message.tool_call_id], message


def has_changed_files(state: State) -> bool:
    turn = state["turn"]
    effects = state.get("effects", [])[turn["scope_effects"] :]
    return bool(turn["blind"]) or any(effect["source"] != "check" for effect in effects)
