"""Notes that are appended before a request. They never cause a request of their own."""

from graphcoder.graph.context.changed_files import changed_files
from graphcoder.graph.context.folder_instructions import folder_instructions
from graphcoder.graph.history import note
from graphcoder.graph.planning import todos
from graphcoder.graph.starting import modes
from graphcoder.graph.starting.setup import policy_of
from graphcoder.graph.state import State, applied, combined

TODOS_AFTER_MESSAGES = 20
_PLAN_MODE = (
    "Plan mode is on: nothing may change. Read what you need, then give your plan to ExitPlanMode."
)


async def due(state: State) -> State:
    update = modes.switched(state)
    own = (_plan_mode, _open_todos) if state["loop"]["role"] == "executor" else ()
    for reminder in (folder_instructions, changed_files, *own):
        update = combined(update, await reminder(applied(state, update)))
    return update


async def _plan_mode(state: State) -> State:
    view = state["view"]
    if policy_of(state).mode != "plan":
        if view.get("mode_told") != "plan":
            return {}
        return {"messages": [note("Plan mode is off.")], "view": {"mode_told": "default"}}
    is_known = view.get("mode_told") == "plan" and _is_recent(state, view.get("mode_told_at", 0))
    if is_known:
        return {}
    told_at = len(state["messages"])
    return {"messages": [note(_PLAN_MODE)], "view": {"mode_told": "plan", "mode_told_at": told_at}}


async def _open_todos(state: State) -> State:
    told_at, now = state["view"].get("todos_told", 0), len(state["messages"])
    is_known = told_at > state["turn"]["start"] and now - told_at < TODOS_AFTER_MESSAGES
    if is_known or not todos.has_open(state):
        return {}
    text = f"Your checklist, which TodoWrite updates:\n{todos.written(state['view']['todos'])}"
    return {"messages": [note(text)], "view": {"todos_told": now}}


def _is_recent(state: State, index: int) -> bool:
    """In this turn, and still in the request."""
    return index > state["turn"]["start"] and index >= state["view"].get("cut", 0)
