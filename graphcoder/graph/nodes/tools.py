"""Runs the batch that the gate admitted. Reads run together."""

import asyncio
from dataclasses import replace

from langchain_core.messages import ToolCall, ToolMessage

from graphcoder.events import Notice, ToolFinished, ToolStarted
from graphcoder.graph import cycles, effects, history
from graphcoder.graph.calls import arguments_of, caller, prepare
from graphcoder.graph.control import control, emit, thread_id
from graphcoder.graph.setup import settings_of
from graphcoder.graph.state import State, Ticket, Turn, applied, combined
from graphcoder.tools.base import ToolResult
from graphcoder.tools.registry import WRITING_TOOLS
from graphcoder.workspace import background


async def tools(state: State) -> State:
    calls = {call["id"]: call for call in history.unanswered(state["messages"])}
    batch = state["loop"]["batch"]
    updates = await asyncio.gather(*(_answer(state, calls[t["call_id"]], t) for t in batch))
    update = combined(*updates, {"loop": {"batch": []}})
    if limitation := update.get("turn", {}).get("blind"):
        emit(Notice(text=limitation))
    if caller(state) == "check":
        return update
    if update.get("effects") and state["turn"]["verified"]:
        update = combined(update, {"turn": Turn(verified=False)})
    return update if len(batch) < len(calls) else _watch_for_cycles(state, update)


async def _answer(state: State, call: ToolCall, ticket: Ticket) -> State:
    role, call_id, name = caller(state), ticket["call_id"], call["name"]
    emit(ToolStarted(role=role, call_id=call_id, tool=name, arguments=arguments_of(state, call)))
    result, update = await _outcome(state, call, ticket)
    message = history.result_message(call, result)
    output, diff = history.text_of(message), history.clean(result.diff)
    emit(
        ToolFinished(role=role, call_id=call_id, tool=name, ok=result.ok, output=output, diff=diff)
    )
    if _is_failed_edit(state, call, result):
        update = combined(update, {"turn": {"owes_checks": True}})
    return combined(update, {"messages": [message]})


def _is_failed_edit(state: State, call: ToolCall, result: ToolResult) -> bool:
    """A weak model may go on to claim that it worked. The user's checks then say otherwise."""
    is_edit = not result.ok and any(tool.name == call["name"] for tool in WRITING_TOOLS)
    return is_edit and not result.content.startswith("The user") and bool(settings_of(state).checks)


async def _outcome(state: State, call: ToolCall, ticket: Ticket) -> tuple[ToolResult, State]:
    if ticket["verdict"] != "allow":
        return ToolResult(ticket["reason"], ok=False, refused=True), {}
    prepared = prepare(state, call)
    if not prepared.access.has_effects:
        result, update = await effects.run_cancellably(prepared), State()
    elif caller(state) == "check":
        with control().skippable() as skip:
            result, update = await effects.perform(state, call, prepared)
        update = combined(update, {"turn": {"skipped": True}} if skip.asked else {})
    else:
        result, update = await effects.perform(state, call, prepared)
    if ticket["reason"]:
        result = replace(result, content=f"{result.content}\n\n{ticket['reason']}")
    return result, update


def _watch_for_cycles(state: State, update: State) -> State:
    """Called when the reply's last call has its result."""
    reply, results = history.last_exchange(applied(state, update)["messages"])
    calls = reply.tool_calls if reply else []
    if _is_waiting(calls, results):
        return combined(update, {"loop": {"trail": []}})
    trail = cycles.extended(state["loop"]["trail"], calls, results)
    if cycles.repeats(trail) == cycles.WARN_AT:
        results[-1].content = f"{history.text_of(results[-1])}\n\n{cycles.WARNING}"
    return combined(update, {"loop": {"trail": trail}})


def _is_waiting(calls: list[ToolCall], results: list[ToolMessage]) -> bool:
    if any(history.facts_of(result).get("waiting") for result in results):
        return True
    sleeps = any("sleep" in str(call["args"].get("command", "")).split() for call in calls)
    return sleeps and background.running(thread_id())
