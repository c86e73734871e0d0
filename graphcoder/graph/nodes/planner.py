"""Splits a complex task into subtasks."""

import asyncio
from collections.abc import Sequence

from langchain_core.messages import AnyMessage

from graphcoder.graph import history, plans
from graphcoder.graph.context.plain_text import extractive_summary
from graphcoder.graph.context.search_hits import hits_in
from graphcoder.graph.control import Cancelled
from graphcoder.graph.model_call import ask_model
from graphcoder.graph.node_state import NodeState
from graphcoder.graph.run import Run
from graphcoder.graph.spending import OutOfMoneyError
from graphcoder.models.errors import ContextOverflowError, ModelError
from graphcoder.prompts import prompt
from graphcoder.text import clip_middle
from graphcoder.workspace.walk import outline

_LONGEST_OUTLINE = 6000
_LONGEST_BACKGROUND = 2000


async def planner(state: NodeState, run: Run) -> None:
    start = state.turn["start"]
    brief = await asyncio.to_thread(_brief, run, state.messages, start)
    try:
        reply = await ask_model(
            run, state.purse(run.allowance), "planner", prompt("planner"), brief
        )
    except Cancelled:
        return
    except OutOfMoneyError as error:
        state.write(loop={"stop": error.stop})
        return
    except ContextOverflowError:
        reply = ""
    except ModelError as error:
        state.stop("error", error.cause, error.remedy)
        return

    if not (plan := plans.parse_plan(reply)):
        run.notify("The planner gave no usable plan, so the task's own wording is followed.")
        plan = plans.split_task(history.text_of(state.messages[start]))
    state.write(view=plans.show_todos(plans.todos_of(plan, 0), len(state.messages), run.emit))
    if len(plan) > 1:
        state.append(history.note(plans.assignment(plan, 0)))
    state.write(turn={"needs_plan": False, "plan": plan, "subtask_start": len(state.messages)})


def _brief(run: Run, messages: Sequence[AnyMessage], start: int) -> str:
    files = outline(run.policy.workspace, min(run.window.chars(0.1), _LONGEST_OUTLINE))
    parts = [f"The repository:\n{files}"]
    if earlier := messages[:start][-20:]:
        background = extractive_summary("", earlier, _LONGEST_BACKGROUND)
        parts.append(f"Earlier in the conversation:\n{background}")
    if found := hits_in(messages[start:]):
        parts.append(found)
    task = clip_middle(history.text_of(messages[start]), run.window.chars(0.4))
    return history.clean("\n\n".join([*parts, f"The task:\n{task}"]))
