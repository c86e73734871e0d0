"""The part of the `tools` node that runs the tools which act on the conversation itself."""

from collections.abc import Awaitable, Callable

from graphcoder.events import ModeChanged
from graphcoder.graph import plans
from graphcoder.graph.control import Cancelled
from graphcoder.graph.history import clean
from graphcoder.graph.node_state import NodeState
from graphcoder.graph.nodes.helper import run_subagent
from graphcoder.graph.state import Todo
from graphcoder.graph.sticky_settings import in_mode
from graphcoder.graph.tool_call import PreparedCall
from graphcoder.text import one_line
from graphcoder.tools.base import ToolResult


async def _write_todos(state: NodeState, prepared: PreparedCall) -> ToolResult:
    given = prepared.arguments.todos
    todos = [Todo(content=one_line(clean(todo.content), 300), status=todo.status) for todo in given]
    state.write(view=plans.show_todos(todos, len(state.messages), prepared.run.emit))
    # From here on the model keeps the list, and the planner's subtasks are not handed out.
    state.write(turn={"plan": state.turn["plan"][: state.turn["subtask"]]})
    left = sum(todo["status"] != "completed" for todo in todos)
    return ToolResult(f"Saved. {left} of {len(todos)} still open.")


async def _exit_plan_mode(state: NodeState, prepared: PreparedCall) -> ToolResult:
    """End plan mode. The gate admits this call only once the user has accepted the plan."""
    run = prepared.run
    if run.policy.mode == "plan":
        run.control.mode = None
        run.emit(ModeChanged(mode="default"))
        state.write(setup=in_mode(run.setup, "default"), view={"mode_told": "default"})
    said = f"I accept this plan:\n{prepared.arguments.plan}"
    return ToolResult("The user accepted the plan. Plan mode is over: carry it out.", said=said)


async def _ask_user(state: NodeState, prepared: PreparedCall) -> ToolResult:
    control, answers = prepared.run.control, []
    if control.ask_user is None:
        return ToolResult("Nobody is there to ask. Decide, and say what you chose.", ok=False)
    try:
        with control.cancellable():
            for question in prepared.arguments.questions:
                answers.append(f"{question.question}\nThe user: {await control.ask_user(question)}")
    except Cancelled:
        return ToolResult("Cancelled by the user before they had answered.", ok=False)
    return ToolResult(said := "\n\n".join(answers), said=said)


CONVERSATION_TOOLS: dict[str, Callable[[NodeState, PreparedCall], Awaitable[ToolResult | None]]] = {
    "Task": run_subagent,
    "TodoWrite": _write_todos,
    "ExitPlanMode": _exit_plan_mode,
    "AskUserQuestion": _ask_user,
}
