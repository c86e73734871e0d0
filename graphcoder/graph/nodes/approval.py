"""Asks a person. Resuming runs a node again from its start, so this one has no effects."""

import json
from dataclasses import asdict

from langchain_core.messages import ToolCall
from langgraph.types import interrupt

from graphcoder.config.rules import parse_rule
from graphcoder.errors import ActionError
from graphcoder.events import Notice
from graphcoder.graph.acting.answers import Answer, waiting_call
from graphcoder.graph.acting.calls import arguments_of, caller, prepare, ticket_of
from graphcoder.graph.control import emit
from graphcoder.graph.history import DENIED, clean, unanswered
from graphcoder.graph.starting.setup import policy_of
from graphcoder.graph.state import Loop, State, Ticket, applied, stopped
from graphcoder.text import clip_middle, storable, storable_data

_LONGEST_EDIT = 4000


async def approval(state: State) -> State:
    question = waiting_call(state)
    if question is None:
        return {}
    answer = Answer.read(interrupt(asdict(question)))
    if "inner" in (asked := state["loop"]["batch"][0]):
        passed_on = Ticket(
            call_id=asked["call_id"], verdict="allow", reason="", answer=asdict(answer)
        )
        return {"loop": {"batch": [passed_on]}}
    said = f" The user says: {clean(answer.message)}" if answer.message else ""
    if answer.decision == "approve":
        call = next(c for c in unanswered(state["messages"]) if c["id"] == question.call_id)
        ticket = await _approved(state, call, answer)
        ticket["reason"] = f"{ticket['reason']}{said}".strip()
        return granted(state, answer.grant) | State(loop={"batch": [ticket]})
    reason = DENIED + said
    loop: Loop = {"batch": [Ticket(call_id=question.call_id, verdict="deny", reason=reason)]}
    if answer.decision == "stop":
        loop |= stopped("cancelled", "Stopped at your denial.")
    return {"loop": loop}


async def _approved(state: State, call: ToolCall, answer: Answer) -> Ticket:
    """The call is judged again: the user may have edited it, or a link may lead elsewhere now."""
    ticket = Ticket(call_id=call["id"] or "", verdict="allow", reason="")
    asked = ticket_of(state, call)
    if asked and "arguments" in asked:
        ticket["arguments"] = asked["arguments"]
    if answer.arguments is not None and answer.arguments != arguments_of(state, call):
        ticket["arguments"] = storable_data(answer.arguments)
        shown = clip_middle(json.dumps(answer.arguments, ensure_ascii=False), _LONGEST_EDIT)
        ticket["reason"] = clean(f"The user edited this call. Its arguments became: {shown}")
    try:
        outside = await _judge_again(applied(state, {"loop": {"batch": [ticket]}}), call, ticket)
    except ActionError as error:
        ticket["verdict"] = "deny"
        ticket["reason"] = clean(f"{ticket['reason']}\nIt did not run. {error}")
        return ticket
    if "arguments" not in ticket:
        outside = asked.get("outside", "") if asked else ""
        # The user approved these addresses, whatever the name leads to by now.
        ticket["addresses"] = asked.get("addresses", {}) if asked else {}
    if outside:
        ticket["outside"] = outside
    return ticket


async def _judge_again(state: State, call: ToolCall, ticket: Ticket) -> str:
    """Returns the path outside the workspace that it needs. Raises ActionError if it is denied."""
    if "arguments" in ticket and caller(state) == "check":
        # Another command's success would be reported as this check's.
        raise ActionError("A check cannot be edited. Name another with --check.")
    decision = await prepare(state, call).judge(policy_of(state), yes=True)
    if decision.verdict == "deny":
        raise ActionError(decision.reason)
    ticket["addresses"] = decision.addresses
    return storable(str(decision.outside or ""))


def granted(state: State, grant: str) -> State:
    if not grant:
        return {}
    try:
        rule = storable(str(parse_rule(grant, "allow")))
    except ValueError as error:
        emit(Notice(text=clean(f"Nothing more was allowed: {error}.")))
        return {}
    setup = state["setup"].copy()
    setup["grants"] = list(dict.fromkeys([*setup.get("grants", []), rule]))
    return {"setup": setup}
