"""Which calls make sense at this step. A small model takes whatever it is offered."""

import asyncio
import re
from contextlib import suppress
from pathlib import Path

from langchain_core.messages import ToolMessage

from graphcoder.graph import history
from graphcoder.graph.acting import cycles
from graphcoder.graph.compact import trace
from graphcoder.graph.starting.setup import workspace_of
from graphcoder.graph.state import State
from graphcoder.models.prompted.menu import FINISH, Menu

VERDICTS = ("VERDICT: APPROVE", "VERDICT: REQUEST_CHANGES")
SHORT_FILE = 1200
"""In bytes."""
_MOST_FILES = 50
_GUIDED_STEPS = 2
"""After these, it may have found that the work lies elsewhere, or that there is none."""
_NEEDS_A_COMMAND = re.compile(r"\b(delete|remove|move|install|chmod|executable|git)\b", re.I)


async def menu_for(state: State) -> Menu:
    if state["loop"]["role"] == "reviewer":
        return Menu(verdicts=VERDICTS)
    intent, long_files = trace.intent(state), await asyncio.to_thread(_long_files, state)
    withheld = set() if long_files else {"Edit"}
    if intent == "answer":
        withheld |= {"Edit", "Write"}
    elif intent == "change":
        withheld |= _before_any_change(state)
    if cycles.repeats(state["loop"]["trail"]) >= cycles.WARN_AT:
        reply, _ = history.last_exchange(state["messages"])
        withheld |= {call["name"] for call in reply.tool_calls} if reply else set()
    return Menu(frozenset(withheld), {("Edit", "file_path"): long_files})


def _before_any_change(state: State) -> set[str]:
    names = [call["name"] for call, _ in trace.exchanges(state)]
    if trace.has_changed_files(state) or "Bash" in names or state["loop"]["steps"] >= _GUIDED_STEPS:
        return set()
    withheld = {FINISH} if _NEEDS_A_COMMAND.search(trace.task_of(state)) else {FINISH, "Bash"}
    has_the_code = names and state["loop"]["steps"] == 0
    return withheld | ({"Grep"} if has_the_code else set())


def _long_files(state: State) -> list[str]:
    """Of those that it has seen. A short one it writes anew more surely than it edits it."""
    results = (m for m in reversed(state["messages"]) if isinstance(m, ToolMessage))
    paths = dict.fromkeys(history.facts_of(m).get("sighting", {}).get("path") for m in results)
    names = []
    for path in [Path(path) for path in paths if path][:_MOST_FILES]:
        with suppress(OSError):
            if path.stat().st_size > SHORT_FILE:
                names.append(workspace_of(state).name(path))
    return names
