"""Splits a complex task into subtasks."""

import asyncio

from graphcoder.events import Notice
from graphcoder.graph import history
from graphcoder.graph.asking import ask_once
from graphcoder.graph.context import hits
from graphcoder.graph.context.condense import extractive_summary
from graphcoder.graph.context.size import chars_for
from graphcoder.graph.control import Cancelled, emit
from graphcoder.graph.planning import plans, todos
from graphcoder.graph.starting.setup import workspace_of
from graphcoder.graph.state import State, combined, stopped
from graphcoder.models.errors import ContextOverflowError, ModelError
from graphcoder.prompts import prompt
from graphcoder.text import clip_middle
from graphcoder.workspace.walk import outline

_LONGEST_OUTLINE = 6000
_LONGEST_BACKGROUND = 2000


async def planner(state: State) -> State:
    task = history.text_of(state["messages"][state["turn"]["start"]])
    brief = await asyncio.to_thread(_brief, state, task)
    try:
        reply, counted = await ask_once(state, "planner", prompt("planner"), brief)
    except Cancelled:
        return {}
    except ContextOverflowError:
        reply, counted = "", {}
    except ModelError as error:
        return {"loop": stopped("error", error.cause, error.remedy)}

    plan = plans.parse_plan(reply)
    if not plan:
        emit(Notice(text="The planner gave no usable plan, so the task's own wording is followed."))
        plan = plans.split_task(task)
    notes = [history.note(plans.assignment(plan, 0))] if len(plan) > 1 else []
    first = len(state["messages"]) + len(notes)
    planned: State = {"turn": {"needs_plan": False, "plan": plan, "subtask_start": first}}
    return combined(
        counted, planned, todos.updated(state, todos.of_plan(plan, 0)), {"messages": [*notes]}
    )


def _brief(state: State, task: str) -> str:
    files = outline(workspace_of(state), min(chars_for(state, 0.1), _LONGEST_OUTLINE))
    parts = [f"The repository:\n{files}"]
    if earlier := state["messages"][: state["turn"]["start"]][-20:]:
        background = extractive_summary("", earlier, _LONGEST_BACKGROUND)
        parts.append(f"Earlier in the conversation:\n{background}")
    if found := hits.attached(state):
        parts.append(found)
    parts.append(f"The task:\n{clip_middle(task, chars_for(state, 0.4))}")
    return history.clean("\n\n".join(parts))
