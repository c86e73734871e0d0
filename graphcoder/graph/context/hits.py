"""Attaches the best search hits to a new task, where the executor and the planner see them."""

import asyncio
import re
from dataclasses import replace

from graphcoder.errors import GraphcoderError
from graphcoder.events import Notice
from graphcoder.graph import history
from graphcoder.graph.acting.searching import search
from graphcoder.graph.acting.toolbox import tools_for
from graphcoder.graph.context.size import chars_for
from graphcoder.graph.control import Cancelled, control, emit
from graphcoder.graph.starting.setup import policy_of
from graphcoder.graph.state import State
from graphcoder.policy.gate import decide
from graphcoder.text import ATTACHMENT
from graphcoder.tools.search import SEARCH_CODE, SearchArguments

MOST_ATTACHED = 5

_SHARE = 0.05
_LONGEST_QUERY = 1000
_HEADING = "A code search for the task found these. They may be beside the point."
_ASKS_ABOUT_CODE = re.compile(
    r"(^|[.?!:,]\s+|\n)\s*(where\b|how (is|are|does|do|did|was|were)\b(?! you\b)|locate\b"
    r"|(which|what) (file|module|function|class|method|code|part)|find the (code|function|class))"
    r"|\b(explain|show( me)?|tell me|find( out)?|describe|know|understand) (where|how)\b",
    re.I,
)


def asks_about_code(task: str) -> bool:
    return _ASKS_ABOUT_CODE.search(task) is not None


async def attach(state: State) -> State:
    """`state` is that of a turn that has just begun."""
    task = history.text_of(state["messages"][state["turn"]["start"]])
    query = task.partition(ATTACHMENT)[0][:_LONGEST_QUERY]
    is_always = policy_of(state).settings.search == "on"
    if not (is_always or asks_about_code(query)) or not await _is_allowed(state, query):
        return {}
    try:
        with control().cancellable():
            found = await search(state, query, quick=not is_always)
    except Cancelled:
        return {}
    except GraphcoderError as error:
        emit(Notice(text=f"The code was not searched. {error.cause}"))
        return {}
    for note in found.notes:
        emit(Notice(text=f"Code search: {note}"))
    if not found.hits:
        return {}
    best = replace(found, hits=found.hits[:MOST_ATTACHED], notes=[])
    return {"messages": [history.note(f"{_HEADING}\n{best.text(chars_for(state, _SHARE))}")]}


def attached(state: State) -> str:
    """The hits of the current turn, with their heading; nothing if it has none."""
    for message in state["messages"][state["turn"]["start"] + 1 :]:
        _, heading, hits = history.text_of(message).partition(_HEADING)
        if heading and history.kind_of(message) == "note":
            return heading + hits
    return ""


async def _is_allowed(state: State, query: str) -> bool:
    """Nobody is asked about a search that the model did not call, so one that would ask is off."""
    if SEARCH_CODE.name not in tools_for(state):
        return False
    access = SEARCH_CODE.access(SearchArguments.model_construct(query=query))
    call = (policy_of(state), SEARCH_CODE.name, access, {"query": query})
    return (await asyncio.to_thread(decide, *call, yes=False)).verdict == "allow"
