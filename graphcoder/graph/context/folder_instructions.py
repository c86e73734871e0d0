"""Gives the model a subfolder's AGENTS.md when it first touches that folder."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage

from graphcoder.errors import ActionError
from graphcoder.graph import history
from graphcoder.graph.context.size import chars_for
from graphcoder.graph.starting.setup import workspace_of
from graphcoder.graph.state import State
from graphcoder.text import storable
from graphcoder.workspace.files import digest
from graphcoder.workspace.instructions import nested_instructions

_TOLD = "graphcoder_instructions"
"""In a note's metadata: the digest of the instructions that it holds, and of their name."""
_SHARE = 0.1
_LISTING_TOOLS = ("LS", "Glob", "Grep")


async def folder_instructions(state: State) -> State:
    paths = list(dict.fromkeys(_touched(state["messages"])))
    notes = await asyncio.to_thread(_notes, state, paths) if paths else []
    return {"messages": notes} if notes else {}


def _touched(messages: Sequence[AnyMessage]) -> Iterator[str]:
    """The paths of the last reply's calls that succeeded."""
    succeeded = set()
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            for call in message.tool_calls:
                if call["id"] in succeeded and call["name"] in _LISTING_TOOLS:
                    yield str(call["args"].get("path") or ".")
            return
        if isinstance(message, ToolMessage) and message.status == "success":
            succeeded.add(message.tool_call_id)
            if sighting := history.facts_of(message).get("sighting"):
                yield sighting["path"]


def _notes(state: State, paths: list[str]) -> list[AnyMessage]:
    workspace, room = workspace_of(state), chars_for(state, _SHARE)
    found: dict[str, str] = {}
    for path in paths:
        with suppress(ActionError):
            found |= nested_instructions(workspace, workspace.locate(path), room)
    told = _told(state) if found else set()
    notes: list[AnyMessage] = []
    for name, text in found.items():
        folder = name.rpartition("/")[0]
        words = storable(f"The project's instructions for {folder}/, from {name}:\n{text}")
        if (mark := digest(words.encode())[:16]) not in told:
            notes.append(history.note(words))
            notes[-1].response_metadata[_TOLD] = mark
    return notes


def _told(state: State) -> set[str | None]:
    """What a summary has replaced is told again."""
    messages, view = state["messages"], state["view"]
    folded = {index for f in view.get("folds", []) for index in range(f["start"], f["end"])}
    shown = set(range(view.get("cut", 0), len(messages))) - folded
    return {messages[index].response_metadata.get(_TOLD) for index in shown}
