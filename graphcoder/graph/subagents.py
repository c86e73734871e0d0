"""Task: the agent loop as a subgraph, with a fresh context.

Every run enters the main graph at `start`, which would give a nested subgraph a new place in the
checkpoints each time. So a subagent is checkpointed under a name of its own, made from its call.
It works in *stints*: until it answers, must ask, or meets a limit. After each, the parent takes
over its effects and spending.
"""

import asyncio
import contextvars
from dataclasses import replace
from functools import cache
from typing import Any, cast

from langchain_core.messages import ToolCall
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import get_runtime
from langgraph.types import Command

from graphcoder.config.options import Options
from graphcoder.graph import history, spending
from graphcoder.graph.acting.answers import waiting_call
from graphcoder.graph.acting.calls import Outcome, Prepared, agent_of, call_key
from graphcoder.graph.acting.effects import settle
from graphcoder.graph.asking import without_thinking
from graphcoder.graph.context.system_prompt import subagent_prompt
from graphcoder.graph.control import CONFIG_KEY, THREAD_KEY, control, emit, thread_id
from graphcoder.graph.limits import limits, reached
from graphcoder.graph.loop import LIMITS, NO_RECURSION_LIMIT, Builder, add_agent_loop, branch
from graphcoder.graph.starting.setup import settings_of
from graphcoder.graph.state import Loop, State, Ticket, Turn, applied, combined, fresh_loop, rewind
from graphcoder.models.catalog import context_window
from graphcoder.models.routes import model_for
from graphcoder.text import clip_middle
from graphcoder.tools.base import ToolResult

Subgraph = CompiledStateGraph[State, Any, State, State]

_ENDS_THE_TURN = ("budget", "max_iterations", "error")
"""The parent stops too, with the call left open, so that a resume carries the subagent on."""


async def delegate(state: State, call: ToolCall, prepared: Prepared, ticket: Ticket) -> Outcome:
    key = call_key(state, call)
    graph, config = _opened(key)
    stored = await apart(graph.aget_state(config))
    before = cast(State, stored.values)
    given: Any = _entry(state, key, before)
    if not before.get("messages"):
        given = combined(await _first_entry(state, call, prepared, key), given)
    elif "answer" in ticket and stored.interrupts:
        given = Command(resume=ticket["answer"], update=given)
    try:
        child = await _stint(graph, config, given, key, state["loop"]["steps"])
    finally:
        control().tallies.pop(key, None)
    taken = replace(_taken_over(child, key), steps=child["loop"]["steps"] - state["loop"]["steps"])
    return _concluded(child, taken, prepared.context.max_chars)


async def abandon(state: State, call: ToolCall) -> Outcome:
    """What the subagent of an open call has done that its parent does not know yet."""
    key = call_key(state, call)
    graph, config = _opened(key)
    child = cast(State, (await apart(graph.aget_state(config))).values)
    if not child.get("messages"):
        return Outcome()
    child = _without_what_was_taken(state, key, child)
    return _taken_over(applied(child, await settle(child, None)), key)


@cache
def _graph() -> Subgraph:
    async def start(state: State) -> State:
        return combined(await settle(state, None), {"loop": {"batch": []}})

    async def finish(state: State) -> State:
        is_done = history.ends_with_answer(state["messages"])
        return {} if is_done else {"loop": {"stop": reached(state)}}

    def after_start(state: State) -> str:
        if history.unanswered(state["messages"]):
            return "gate"
        return "finish" if history.ends_with_answer(state["messages"]) else limits(state)

    graph: Builder = StateGraph(State, context_schema=Options)
    graph.add_node(start).add_node(finish).add_edge(START, "start").add_edge("finish", END)
    add_agent_loop(graph, lambda state: "finish")
    branch(graph, "start", after_start, "gate", *LIMITS)
    return graph.compile(name="subagent")


def _opened(key: str) -> tuple[Subgraph, RunnableConfig]:
    names = {"thread_id": f"{thread_id()}/{key}", THREAD_KEY: thread_id(), CONFIG_KEY: control()}
    graph = _graph().copy({"checkpointer": control().checkpointer})
    return graph, {"configurable": names, "recursion_limit": NO_RECURSION_LIMIT}


async def apart(work: Any) -> Any:
    """Out of the running node's reach, or LangGraph would file the work under that node."""
    context = contextvars.copy_context()
    context.run(var_child_runnable_config.set, None)
    return await asyncio.create_task(work, context=context)


async def _stint(
    graph: Subgraph, config: RunnableConfig, given: Any, key: str, steps: int
) -> State:
    parent, live, options = contextvars.copy_context(), control(), get_runtime(Options).context

    async def run() -> State:
        child: State = {}
        chunks: Any = graph.astream(
            given, config, context=options, stream_mode=["custom", "values"], durability="sync"
        )
        async for mode, chunk in chunks:
            if mode == "custom":
                parent.run(emit, chunk)
            else:
                child = chunk
                cost = spending.known_cost(child.get("spent", {}))
                live.tallies[key] = (child["loop"]["steps"] - steps, cost)
        return child

    return cast(State, await apart(run()))


async def _first_entry(state: State, call: ToolCall, prepared: Prepared, key: str) -> State:
    agent, loop = agent_of(state, call, prepared), state["loop"]
    settings = settings_of(state)
    spec = model_for("subagent", settings)
    is_own_model = spec.name != model_for("executor", settings).name
    window = (await context_window(spec) if is_own_model else None) or loop["window"]
    own = fresh_loop("subagent", loop["last_step"], window, loop["chars_per_token"])
    own |= Loop(agent=prepared.access.target, task=key, tools=agent["tools"])
    system = await asyncio.to_thread(subagent_prompt, state, agent["prompt"])
    return {
        # Not a task of the user's, so that no marker in it can stand for an image.
        "messages": [history.note(f"Your task:\n{prepared.arguments.prompt}")],
        "view": {"system": system, "text_only": state["view"].get("text_only", False)},
        "turn": {"start": 0, "scope_start": 0, "plan": [], "subtask": 0, "verified": False},
        "loop": own,
    }


def _entry(state: State, key: str, child: State) -> State:
    """What a stint takes from the parent: its rules and settings, and the rest of its limits."""
    loop, turn = state["loop"], state["turn"]
    limits_left: Loop = {
        "stint": history.new_id(),
        "steps": loop["steps"],
        "last_step": loop["last_step"],
        "spent_elsewhere": spending.known_cost(state.get("spent", {})),
        "faults": 0,
        "stop": None,
    }
    shared = Turn(number=turn["number"], blind=turn["blind"], watch=turn["watch"])
    entry: State = {"setup": state["setup"], "loop": limits_left, "turn": shared}
    if child.get("messages") and _was_taken(state, key, child):
        entry |= State(effects=[rewind(0)], spent={})
    return entry


def _was_taken(state: State, key: str, child: State) -> bool:
    """False if the process died between the child's checkpoint and the parent's."""
    return state["loop"].get("stints", {}).get(key) == child["loop"]["stint"]


def _without_what_was_taken(state: State, key: str, child: State) -> State:
    return child | State(effects=[], spent={}) if _was_taken(state, key, child) else child


def _taken_over(child: State, key: str) -> Outcome:
    turn = child["turn"]
    shared = Turn(watch=turn["watch"]) | (Turn(blind=turn["blind"]) if turn["blind"] else {})
    return Outcome(
        update={"effects": child.get("effects", []), "turn": shared},
        spent=child.get("spent", {}),
        grants=child["setup"].get("grants", []),
        stint=(key, child["loop"]["stint"]),
    )


def _concluded(child: State, taken: Outcome, max_chars: int) -> Outcome:
    if question := waiting_call(child):
        reason = f"Subagent {child['loop']['agent']}: {question.reason}"
        return replace(taken, question=replace(question, reason=reason))
    words = clip_middle(without_thinking(history.last_words(child["messages"])), max_chars)
    if (stop := child["loop"]["stop"]) is None:
        return replace(taken, result=ToolResult(words))
    if stop["status"] in (*_ENDS_THE_TURN, "cancelled"):
        taken = replace(taken, update=combined(taken.update, {"loop": {"stop": stop}}))
    if stop["status"] in _ENDS_THE_TURN:
        return taken
    text = f"The subagent did not finish. {stop['cause']} Its last words: {words or 'none'}"
    return replace(taken, result=ToolResult(text, ok=False))
