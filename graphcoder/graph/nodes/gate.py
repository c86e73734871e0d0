"""Admits calls. It takes the next batch of the last reply: a run of reads, or one other call."""

from dataclasses import replace

from langchain_core.messages import ToolCall
from langgraph.runtime import Runtime

from graphcoder.config.markdown import READ_ONLY_TOOLS
from graphcoder.config.options import Options
from graphcoder.errors import ActionError
from graphcoder.graph import history
from graphcoder.graph.acting.calls import Prepared, agent_of, call_key, prepare
from graphcoder.graph.acting.effects import NOT_RUN
from graphcoder.graph.control import Cancelled, control
from graphcoder.graph.hooking import call_hooks
from graphcoder.graph.limits import halted
from graphcoder.graph.spending import affordable_requests
from graphcoder.graph.starting import modes
from graphcoder.graph.starting.setup import policy_of
from graphcoder.graph.state import Ruling, State, Ticket, applied, combined
from graphcoder.policy.gate import Decision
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
    rulings: dict[str, Ruling] = {}
    for call in calls[:MOST_READS_AT_ONCE]:
        try:
            prepared = prepare(state, call)
            only_reads = _only_reads(state, call, prepared)
            # A later call may depend on the batch's results, so it is judged after them.
            if batch and not only_reads:
                break
            # A subagent that has begun was approved then.
            has_begun = call_key(state, call) in state["loop"].get("stints", {})
            if ruling := await call_hooks.before(state, call, prepared):
                rulings[call_key(state, call)] = ruling
            if ruling and ruling.get("stops"):
                return _stopped_by_hook(calls, ruling["reason"])
            ticket = await _judge(state, call, prepared, ruling, yes or has_begun)
        except Cancelled:
            return {"loop": {"batch": [_refused(call, NOT_RUN) for call in calls]}}
        except ActionError as error:
            batch.append(_refused(call, str(error)))
            continue
        # What a hook has rewritten may no longer be a mere read.
        runs_alone = not only_reads or ticket["verdict"] == "ask" or "arguments" in ticket
        if not (runs_alone and batch):
            batch.append(ticket)
        if runs_alone:
            break
    return combined({"loop": {"batch": batch}}, _kept(state, calls, rulings))


def _kept(state: State, calls: list[ToolCall], new: dict[str, Ruling]) -> State:
    """The hooks' rulings on the calls that are still open."""
    if not (rulings := state["loop"].get("rulings", {}) | new):
        return {}
    kept: dict[str, Ruling] = {}
    for call in calls:
        kept |= call_hooks.rulings_on(state, call, rulings)
    return {"loop": {"rulings": kept}}


def _stopped_by_hook(calls: list[ToolCall], reason: str) -> State:
    batch = [_refused(call, f"Not run: a hook stopped the turn. {reason}") for call in calls]
    return combined({"loop": {"batch": batch}}, call_hooks.stopping(reason))


def _only_reads(state: State, call: ToolCall, prepared: Prepared) -> bool:
    if prepared.access.kind != "delegate":
        return prepared.access.kind in ("read", "fetch")
    names = agent_of(state, call, prepared)["tools"]
    # Each would have a request on its way when a limit is reached, so near one they take turns.
    loop, calls = state["loop"], len(history.unanswered(state["messages"]))
    if calls > min(affordable_requests(state), loop["last_step"] - loop["steps"]):
        return False
    return names is not None and set(names) <= {*READ_ONLY_TOOLS, "WebFetch", "WebSearch"}


async def _judge(
    state: State, call: ToolCall, prepared: Prepared, ruling: Ruling | None, yes: bool
) -> Ticket:
    ticket = Ticket(call_id=call["id"] or "", verdict="allow", reason="")
    hook = Decision(ruling["verdict"], ruling["reason"]) if ruling and ruling["verdict"] else None
    if hook and hook.verdict == "deny":
        raise ActionError(f"A hook blocked this call: {hook.reason}")
    if ruling and "arguments" in ruling:
        ticket["arguments"] = ruling["arguments"]
        prepared = prepare(applied(state, {"loop": {"batch": [ticket]}}), call)
    decision = await prepared.judge(policy_of(state), yes=yes, hook=hook)
    if decision.verdict == "allow" and call["id"] in control().answered:
        decision = replace(decision, verdict="ask", reason="It was waiting for your answer.")
    ticket["verdict"], ticket["reason"] = decision.verdict, history.clean(decision.reason)
    if decision.addresses:
        ticket["addresses"] = decision.addresses
    if decision.outside:
        ticket["outside"] = storable(str(decision.outside))
    if decision.verdict == "ask":
        # This raises for an edit that cannot work, so that nobody is asked about it.
        ticket["preview"] = history.clean(await prepared.admitting(decision.outside).preview())
    return ticket


def _refused(call: ToolCall, reason: str) -> Ticket:
    return Ticket(call_id=call["id"] or "", verdict="deny", reason=history.clean(reason))
