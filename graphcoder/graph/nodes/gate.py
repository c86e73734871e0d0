"""Admits calls. It takes the next batch of the last reply: a run of reads, or one other call."""

from dataclasses import replace

from langchain_core.messages import ToolCall
from langgraph.runtime import Runtime

from graphcoder.config.agents import READING
from graphcoder.config.options import Options
from graphcoder.errors import ActionError
from graphcoder.graph import history, modes
from graphcoder.graph.calls import Prepared, agent_of, call_key, prepare
from graphcoder.graph.control import control
from graphcoder.graph.effects import NOT_RUN
from graphcoder.graph.limits import halted
from graphcoder.graph.setup import policy_of
from graphcoder.graph.state import State, Ticket, applied
from graphcoder.policy.policy import Policy
from graphcoder.text import storable

MOST_READS_AT_ONCE = 16


async def gate(state: State, runtime: Runtime[Options]) -> State:
    switched = modes.switched(state)
    return switched | await _next_batch(applied(state, switched), runtime)


async def _next_batch(state: State, runtime: Runtime[Options]) -> State:
    reply, _ = history.last_exchange(state["messages"])
    # Naming a check is the user's approval of it.
    is_named_check = reply is not None and history.kind_of(reply) == "named_check"
    yes = is_named_check or (runtime.context is not None and runtime.context.yes is True)
    calls = history.unanswered(state["messages"])
    if halted(state):
        return {"loop": {"batch": [_refused(call, NOT_RUN) for call in calls]}}

    batch: list[Ticket] = []
    for call in calls[:MOST_READS_AT_ONCE]:
        try:
            prepared = prepare(state, call)
            only_reads = _only_reads(state, call, prepared)
            # A later call may depend on the batch's results, so it is judged after them.
            if batch and not only_reads:
                break
            # A subagent that has begun was approved then.
            has_begun = call_key(state, call) in state["loop"].get("stints", {})
            ticket = await _judge(call, prepared, policy_of(state), yes or has_begun)
        except ActionError as error:
            batch.append(_refused(call, str(error)))
            continue
        runs_alone = not only_reads or ticket["verdict"] == "ask"
        if not (runs_alone and batch):
            batch.append(ticket)
        if runs_alone:
            break
    return {"loop": {"batch": batch}}


def _only_reads(state: State, call: ToolCall, prepared: Prepared) -> bool:
    if prepared.access.kind != "delegate":
        return prepared.access.kind in ("read", "fetch")
    names = agent_of(state, call, prepared)["tools"]
    return names is not None and set(names) <= {*READING, "WebFetch", "WebSearch"}


async def _judge(call: ToolCall, prepared: Prepared, policy: Policy, yes: bool) -> Ticket:
    decision = await prepared.judge(policy, yes=yes)
    if decision.verdict == "allow" and call["id"] in control().answered:
        decision = replace(decision, verdict="ask", reason="It was waiting for your answer.")
    reason = history.clean(decision.reason)
    ticket = Ticket(call_id=call["id"] or "", verdict=decision.verdict, reason=reason)
    if decision.outside:
        ticket["outside"] = storable(str(decision.outside))
    if decision.verdict == "ask":
        # This raises for an edit that cannot work, so that nobody is asked about it.
        ticket["preview"] = history.clean(await prepared.admitting(decision.outside).preview())
    return ticket


def _refused(call: ToolCall, reason: str) -> Ticket:
    return Ticket(call_id=call["id"] or "", verdict="deny", reason=history.clean(reason))
