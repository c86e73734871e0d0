"""The one checklist. The planner starts it, TodoWrite replaces it, and it lives in the view."""

from collections.abc import Sequence

from graphcoder.events import PlanUpdated
from graphcoder.graph.control import emit
from graphcoder.graph.state import State, Subtask, Todo

_MARKS = {"completed": "x", "in_progress": ">", "pending": " "}


def of_plan(plan: Sequence[Subtask], finished: int) -> list[Todo]:
    todos = [Todo(content=subtask["goal"], status="pending") for subtask in plan]
    for number, todo in enumerate(todos[: finished + 1]):
        todo["status"] = "completed" if number < finished else "in_progress"
    return todos


def updated(state: State, todos: list[Todo]) -> State:
    """Also tells the user."""
    statuses = tuple(todo["status"] for todo in todos)
    contents = tuple(todo["content"] for todo in todos)
    emit(PlanUpdated(subtasks=contents, finished=statuses.count("completed"), statuses=statuses))
    return {"view": {"todos": todos, "todos_told": len(state["messages"])}}


def has_open(state: State) -> bool:
    return any(todo["status"] != "completed" for todo in state["view"].get("todos", []))


def written(todos: Sequence[Todo]) -> str:
    return "\n".join(f"[{_MARKS[todo['status']]}] {todo['content']}" for todo in todos)
