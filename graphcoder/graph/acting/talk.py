"""The work of the tools that act on the conversation, apart from Task."""

from collections.abc import Awaitable, Callable
from typing import Any

from graphcoder.events import ModeChanged
from graphcoder.graph.control import Cancelled, control, emit
from graphcoder.graph.history import clean
from graphcoder.graph.planning import todos
from graphcoder.graph.starting import modes
from graphcoder.graph.starting.setup import policy_of
from graphcoder.graph.state import State, Todo, combined
from graphcoder.text import one_line
from graphcoder.tools.base import ToolResult
from graphcoder.tools.conversation import AskUserQuestion, ExitPlanMode, TodoWrite

Done = tuple[ToolResult, State]


async def _write_todos(state: State, arguments: TodoWrite) -> Done:
    items = [
        Todo(content=one_line(clean(t.content), 300), status=t.status) for t in arguments.todos
    ]
    # From here on the model keeps the list, and the planner's subtasks are not handed out any more.
    turn = state["turn"]
    plan = turn["plan"][: turn["subtask"]]
    update = combined(todos.updated(state, items), {"turn": {"plan": plan}})
    left = sum(item["status"] != "completed" for item in items)
    return ToolResult(f"Saved. {left} of {len(items)} still open."), update


async def _exit_plan_mode(state: State, arguments: ExitPlanMode) -> Done:
    """It runs only once the user has accepted the plan."""
    result = ToolResult("The user accepted the plan. Plan mode is over: carry it out.")
    if policy_of(state).mode != "plan":
        return result, {}
    control().mode = None
    emit(ModeChanged(mode="default"))
    return result, combined(modes.in_mode(state, "default"), {"view": {"mode_told": "default"}})


async def _ask_user(state: State, arguments: AskUserQuestion) -> Done:
    if (ask := control().ask_user) is None:
        return ToolResult("Nobody is there to ask. Decide, and say what you chose.", ok=False), {}
    answers = []
    try:
        with control().cancellable():
            for question in arguments.questions:
                answers.append(f"{question.question}\nThe user: {await ask(question)}")
    except Cancelled:
        return ToolResult("Cancelled by the user before they had answered.", ok=False), {}
    return ToolResult("\n\n".join(answers)), {}


HANDLERS: dict[str, Callable[[State, Any], Awaitable[Done]]] = {
    "TodoWrite": _write_todos,
    "ExitPlanMode": _exit_plan_mode,
    "AskUserQuestion": _ask_user,
}
