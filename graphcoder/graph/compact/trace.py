"""What has happened in the current turn."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from langchain_core.messages import AIMessage, ToolCall, ToolMessage

from graphcoder.errors import ActionError
from graphcoder.graph import history
from graphcoder.graph.compact.intent import Intent, intent_of
from graphcoder.graph.starting.setup import policy_of, workspace_of
from graphcoder.graph.state import State
from graphcoder.policy.gate import verdict_on_reading
from graphcoder.workspace import files

VETO = "Nothing was changed, because"
_MOST_FILES = 50
_LARGEST_FILE = 300_000


def task_of(state: State) -> str:
    return history.text_of(state["messages"][state["turn"]["start"]])


def words_of_user(state: State) -> str:
    said = filter(history.is_from_user, state["messages"][state["turn"]["start"] :])
    return "\n".join(map(history.text_of, said))


def round_start(state: State) -> int:
    """Where the task is, or the note that last sent the work back."""
    return max(state["turn"]["start"], state["turn"].get("sent_back", 0))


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


def seen_files(state: State) -> list[str]:
    """The names of those that the model has read or written, the latest first."""
    sightings = (history.facts_of(m).get("sighting") for m in reversed(state["messages"]))
    paths = list(dict.fromkeys(sighting["path"] for sighting in sightings if sighting))
    workspace = workspace_of(state)
    return [workspace.name(Path(path)) for path in paths[:_MOST_FILES]]


def shown(state: State) -> dict[str, list[str]]:
    """By file, what this round's reads gave."""
    since = {message.id for message in state["messages"][round_start(state) :]}
    passages: dict[str, list[str]] = {}
    for call, result in exchanges(state):
        if call["name"] == "Read" and result.status != "error" and result.id in since:
            text = history.text_of(result).partition("\n[Lines ")[0]
            passages.setdefault(str(call["args"].get("file_path")), []).append(text)
    return passages


def seen_text(state: State, name: str) -> str:
    """A file as it is now; nothing unless the model has seen it, and still may. Blocks."""
    workspace = workspace_of(state)
    with suppress(ActionError, OSError):
        path = workspace.resolve(name)
        if workspace.name(path) in seen_files(state) and not workspace.hidden(path):
            return history.clean(files.read_text(path, _LARGEST_FILE))
    return ""


def may_show(state: State, name: str) -> bool:
    """Nobody is asked about a read that the model did not call. Blocks."""
    with suppress(ActionError):
        return verdict_on_reading(policy_of(state), name) == "allow"
    return False


def is_denied_by_user(result: ToolMessage) -> bool:
    return history.text_of(result).startswith(f"Error: {history.DENIED}")


def is_vetoed(result: ToolMessage) -> bool:
    return history.text_of(result).startswith(f"Error: {VETO}")


def has_created(state: State, name: str) -> bool:
    results = (result for call, result in exchanges(state) if call["name"] == "Write")
    return any(history.text_of(result).startswith(f"Created {name} (") for result in results)


def has_changed_files(state: State) -> bool:
    turn = state["turn"]
    effects = state.get("effects", [])[turn["scope_effects"] :]
    return bool(turn["blind"]) or any(effect["source"] != "check" for effect in effects)
