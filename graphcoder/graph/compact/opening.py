"""Reads for the model what its task names. The reads pass the gate like its own."""

import asyncio
from functools import partial

from langchain_core.messages import AIMessage, ToolCall

from graphcoder.graph import history
from graphcoder.graph.acting.toolbox import tools_for
from graphcoder.graph.compact import renames, trace
from graphcoder.graph.context.size import chars_for
from graphcoder.graph.starting.setup import workspace_of
from graphcoder.graph.state import State
from graphcoder.models.prompted.writing import UP_FRONT
from graphcoder.text import ATTACHMENT

_SHARE = 0.2
_MOST_CHARS = 12_000


async def opening_reads(state: State) -> State:
    """Nothing unless the executor is about to take its first step of a turn or a round."""
    is_begun = any(isinstance(m, AIMessage) for m in state["messages"][trace.round_start(state) :])
    if is_begun or state["loop"]["role"] != "executor" or "Read" not in tools_for(state):
        return {}
    if not (calls := await asyncio.to_thread(_reads, state)):
        return {}
    metadata = {UP_FRONT: True}
    reply = AIMessage("", id=history.new_id(), tool_calls=calls, response_metadata=metadata)
    return {"messages": [reply]}


def _reads(state: State) -> list[ToolCall]:
    from graphcoder.search.mentions.choosing import passages_for

    # In a later round, the files that it has made or changed count as named.
    changed = (call for call, _ in trace.exchanges(state) if call["name"] in ("Edit", "Write"))
    names = dict.fromkeys(f"`{call['args'].get('file_path')}`" for call in changed)
    words = trace.task_of(state).partition(ATTACHMENT)[0]
    if old := renames.old_name(words):
        names[f"`{old}`"] = None
    task = f"{words}\n{' '.join(names)}"
    room = min(chars_for(state, _SHARE), _MOST_CHARS)
    calls = []
    for passage in passages_for(task, workspace_of(state), room, partial(trace.may_show, state)):
        lines = {} if passage.is_whole else {"offset": passage.first, "limit": passage.lines}
        arguments = {"file_path": passage.path, **lines}
        calls.append(ToolCall(name="Read", args=arguments, id=history.new_id()[:9]))
    return calls
