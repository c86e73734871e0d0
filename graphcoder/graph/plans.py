"""The plan: whether a task needs one, the planner's reply, and the checklist that shows it."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from graphcoder.events import PlanUpdated
from graphcoder.graph.state import Subtask, Todo, Turn, View
from graphcoder.text import ATTACHMENT, one_line

MOST_SUBTASKS = 4

_QUESTION = re.compile(
    r"(what|where|when|why|who|which|how|is|are|does|do (you|we|i)|did"
    r"|explain|describe|show|tell)\b",
    re.I,
)
_ACTION = re.compile(
    r"\b(add|build|change|convert|create|delete|document|extract|fix|implement|make|migrate|move"
    r"|port|refactor|remove|rename|replace|rewrite|set up|split|update|upgrade|write)\b",
    re.I,
)
# Also common in questions ("What does it generate?"), so they only count towards a plan.
_MAKING = re.compile(r"(?<!\bthe )\b(design|develop|generate|scaffold)\b", re.I)
_SEQUENCE = re.compile(
    r"[,;.]?\s+(?:and\s+)?(?:then|after that|afterwards|finally)\b,?\s+|[;.]\s+next,\s+", re.I
)
_LIST_ITEM = re.compile(r"^\s*(?:\d+[.)]|[-*])\s+(\S.*)$", re.M)
_NUMBERED_ITEM = re.compile(r"^\s*\d+[.)]\s+(\S.*)$", re.M)
_QUOTED = re.compile(r"```.*?```|`[^`\n]*`|\"[^\"\n]*\"", re.DOTALL)
_LONGEST_JUDGED = 5000
_MARKS = {"completed": "x", "in_progress": ">", "pending": " "}
_DONE = "it is done as the task describes"


def needs_plan(task: str) -> bool:
    """Guess whether the task has several pieces of work. A wrong guess costs little."""
    words = _own_words(task)
    if len(words) < 50 or is_question(words):
        return False
    actions = len(_ACTION.findall(words)) + len(_MAKING.findall(words))
    is_ordered = bool(_SEQUENCE.search(words)) or len(_LIST_ITEM.findall(words)) > 1
    return actions >= 3 or (actions == 2 and (is_ordered or len(words) > 200))


def is_question(task: str) -> bool:
    return bool(_QUESTION.match(task.lstrip()))


def only_asks(task: str) -> bool:
    """Guess whether the task is only a question. "Why is it slow? Fix it" is more than that."""
    words = _own_words(task)
    is_phrased_so = words.endswith("?") or words.lower().startswith(("explain", "describe"))
    return is_question(words) and is_phrased_so and not _ACTION.search(words)


def parse_plan(reply: str) -> list[Subtask]:
    """Return the subtasks in JSON or a numbered list, or none if there are fewer than two."""
    items = _json_items(reply) or _NUMBERED_ITEM.findall(reply)
    subtasks = [subtask for subtask in map(_subtask, items) if subtask["goal"]]
    return _at_most_four(subtasks) if len(subtasks) > 1 else []


def split_task(task: str) -> list[Subtask]:
    """Cut the task into subtasks at words such as "then", if it has any."""
    text = _typed(task)
    unquoted = _QUOTED.sub(lambda match: "_" * len(match[0]), text)
    edges = [0, *(edge for match in _SEQUENCE.finditer(unquoted) for edge in match.span())]
    spans = zip(edges[::2], [*edges[1::2], len(text)], strict=True)
    parts = [text[start:end] for start, end in spans if text[start:end].strip()]
    return _at_most_four([_subtask(part) for part in parts or [task]])


def has_more(turn: Turn) -> bool:
    """Return whether another subtask follows the current one."""
    return turn["subtask"] + 1 < len(turn["plan"])


def checklist(plan: Sequence[Subtask], current: int) -> str:
    states = ["finished"] * current + ["now"] + ["later"] * len(plan)
    return "\n".join(
        f"{number + 1}. ({states[number]}) {subtask['goal']} Done when: {subtask['done_when']}"
        for number, subtask in enumerate(plan)
    )


def assignment(plan: Sequence[Subtask], current: int) -> str:
    """Return what the executor is told when a subtask begins."""
    if current == len(plan) - 1:
        order = "Do this last subtask, then report on the whole task."
    else:
        order = f"Do only subtask {current + 1} now, then reply without a tool call."
    return f"The plan:\n{checklist(plan, current)}\n{order}"


def todos_of(plan: Sequence[Subtask], finished: int) -> list[Todo]:
    todos = [Todo(content=subtask["goal"], status="pending") for subtask in plan]
    for number, todo in enumerate(todos[: finished + 1]):
        todo["status"] = "completed" if number < finished else "in_progress"
    return todos


def show_todos(todos: list[Todo], position: int, emit: Callable[[PlanUpdated], None]) -> View:
    """Show the user the checklist, and return the view that has it from this position on."""
    statuses = tuple(todo["status"] for todo in todos)
    contents = tuple(todo["content"] for todo in todos)
    emit(PlanUpdated(subtasks=contents, finished=statuses.count("completed"), statuses=statuses))
    return {"todos": todos, "todos_told": position}


def open_todos(view: View) -> str:
    """Return the checklist as text, unless all of it is completed."""
    todos = view.get("todos", [])
    if all(todo["status"] == "completed" for todo in todos):
        return ""
    return "\n".join(f"[{_MARKS[todo['status']]}] {todo['content']}" for todo in todos)


def _typed(task: str) -> str:
    return task.partition(ATTACHMENT)[0][:_LONGEST_JUDGED]


def _own_words(task: str) -> str:
    return _QUOTED.sub(" ", _typed(task)).strip()


def _json_items(reply: str) -> list[Any]:
    for start in list(re.finditer(r"[\[{]", reply))[:20]:
        try:
            data, _ = json.JSONDecoder().raw_decode(reply, start.start())
        except (ValueError, RecursionError):
            continue
        items = data.get("subtasks") if isinstance(data, dict) else data
        if isinstance(items, list) and len(items) > 1:
            return items
    return []


def _subtask(item: Any) -> Subtask:
    fields = item if isinstance(item, dict) else {"goal": item}
    goal = fields.get("goal") or fields.get("description") or fields.get("title")
    done_when = fields.get("done_when")
    return {
        "goal": one_line(goal, 600) if isinstance(goal, str) else "",
        "done_when": one_line(done_when, 300) if isinstance(done_when, str) else _DONE,
    }


def _at_most_four(subtasks: list[Subtask]) -> list[Subtask]:
    """Merge what is left over into the last subtask, so that no work is dropped."""
    if len(subtasks) <= MOST_SUBTASKS:
        return subtasks
    kept, rest = subtasks[: MOST_SUBTASKS - 1], subtasks[MOST_SUBTASKS - 1 :]
    goal = " Then: ".join(subtask["goal"] for subtask in rest)
    return [*kept, {"goal": goal, "done_when": rest[-1]["done_when"]}]
