"""Runs the batch that the gate admitted. Reads, and subagents that only read, run together."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import asdict, replace

from langchain_core.messages import ToolCall, ToolMessage

from graphcoder.events import Notice, ToolFinished, ToolStarted
from graphcoder.graph import history
from graphcoder.graph.acting import cycles, effects, talk
from graphcoder.graph.acting.calls import (
    Outcome,
    Prepared,
    arguments_of,
    caller,
    counted,
    follow_up_of,
    name_of,
    place_of,
    prepare,
)
from graphcoder.graph.control import command_owner, control, emit
from graphcoder.graph.hooking import call_hooks
from graphcoder.graph.starting.setup import settings_of
from graphcoder.graph.state import State, Ticket, Turn, applied, combined
from graphcoder.tools.base import ToolResult
from graphcoder.tools.registry import WRITING_TOOLS
from graphcoder.workspace.commands import background

Delegate = Callable[[State, ToolCall, Prepared, Ticket], Awaitable[Outcome]]

MOST_FOLLOW_UPS = 10


async def tools(state: State, delegate: Delegate | None) -> State:
    calls = {call["id"]: call for call in history.unanswered(state["messages"])}
    batch = [(calls[ticket["call_id"]], ticket) for ticket in state["loop"]["batch"]]
    outcomes = await asyncio.gather(*(_reported(state, *pair, delegate) for pair in batch))
    update: State = {"loop": {"batch": []}}
    for (call, _), outcome in zip(batch, outcomes, strict=True):
        update = combined(update, _recorded(applied(state, update), call, outcome))
    if (limitation := update.get("turn", {}).get("blind")) and not state["turn"].get("blind"):
        emit(Notice(text=limitation))
    if caller(state) == "check":
        return update
    if update.get("effects") and state["turn"]["verified"]:
        update = combined(update, {"turn": Turn(verified=False)})
    is_answered = len(update.get("messages", [])) == len(calls)
    return _watch_for_cycles(state, update) if is_answered else update


async def _reported(
    state: State, call: ToolCall, ticket: Ticket, delegate: Delegate | None
) -> Outcome:
    role, call_id, name = caller(state), ticket["call_id"], name_of(state, call)
    if "answer" not in ticket:
        emit(
            ToolStarted(role=role, call_id=call_id, tool=name, arguments=arguments_of(state, call))
        )
    outcome = _finished(state, call, ticket, await _outcome(state, call, ticket, delegate))
    if (result := outcome.result) and not result.follow_up:
        output = history.text_of(history.result_message(call, result))
        diff = history.clean(result.diff)
        emit(
            ToolFinished(
                role=role, call_id=call_id, tool=name, ok=result.ok, output=output, diff=diff
            )
        )
    return outcome


async def _outcome(
    state: State, call: ToolCall, ticket: Ticket, delegate: Delegate | None
) -> Outcome:
    if ticket["verdict"] != "allow":
        return Outcome(ToolResult(ticket["reason"], ok=False, refused=True))
    prepared = prepare(state, call)
    if not prepared.access.has_effects:
        outcome = await _without_effects(state, call, prepared, ticket, delegate)
        if outcome.result is None:
            return outcome
        result, stop = await call_hooks.after(state, call, prepared, outcome.result)
        return replace(outcome, result=result, update=combined(outcome.update, stop))
    if caller(state) != "check":
        return Outcome(*await effects.perform(state, call, prepared))
    with control().skippable() as skip:
        result, update = await effects.perform(state, call, prepared)
    return Outcome(result, combined(update, {"turn": {"skipped": True}} if skip.asked else {}))


async def _without_effects(
    state: State, call: ToolCall, prepared: Prepared, ticket: Ticket, delegate: Delegate | None
) -> Outcome:
    if prepared.access.kind == "delegate" and delegate:
        return await delegate(state, call, prepared, ticket)
    if handler := talk.HANDLERS.get(prepared.tool.name):
        return Outcome(*await handler(state, prepared.arguments))
    return Outcome(await effects.run_cancellably(prepared))


def _finished(state: State, call: ToolCall, ticket: Ticket, outcome: Outcome) -> Outcome:
    """With the result as the model will see it."""
    if (result := outcome.result) is None:
        return outcome
    earlier = follow_up_of(state, call)
    if result.follow_up and earlier and earlier["hops"] >= MOST_FOLLOW_UPS:
        result = ToolResult(f"Given up after being sent on {MOST_FOLLOW_UPS} times.", ok=False)
    if earlier and (own := earlier["extra"].get("on_accept" if result.ok else "on_reject")):
        result = replace(result, content=str(own) if result.ok else f"{result.content}\n{own}")
    if ticket["verdict"] == "allow" and ticket["reason"]:
        result = replace(result, content=f"{result.content}\n\n{ticket['reason']}")
    return replace(outcome, result=result)


def _recorded(state: State, call: ToolCall, outcome: Outcome) -> State:
    update, call_id, loop = counted(state, outcome), call["id"] or "", state["loop"]
    if outcome.question:
        ticket = Ticket(call_id=call_id, verdict="ask", reason="", inner=asdict(outcome.question))
        # One question at a time. Another subagent's comes up again when its call is admitted.
        return combined(update, {"loop": {"batch": loop["batch"] or [ticket]}})
    if (result := outcome.result) is None:
        return update
    follow_ups, place = dict(loop.get("follow_ups", {})), place_of(state, call)
    earlier = follow_ups.pop(place, None)
    if result.follow_up:
        hops = (earlier["hops"] if earlier else 0) + 1
        follow_ups[place] = history.clean_data({**result.follow_up, "hops": hops})
        return combined(update, {"loop": {"follow_ups": follow_ups}})
    if earlier:
        update = combined(update, {"loop": {"follow_ups": follow_ups}})
    if _is_failed_edit(state, call, result):
        update = combined(update, {"turn": {"owes_checks": True}})
    return combined(update, {"messages": [history.result_message(call, result)]})


def _is_failed_edit(state: State, call: ToolCall, result: ToolResult) -> bool:
    """A weak model may go on to claim that it worked. The user's checks then say otherwise."""
    if result.ok or all(tool.name != call["name"] for tool in WRITING_TOOLS):
        return False
    settings = settings_of(state)
    was_wanted = settings.permissions.default_mode != "plan"
    return was_wanted and bool(settings.checks) and not result.content.startswith(history.DENIED)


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
    return sleeps and background.running(command_owner())
