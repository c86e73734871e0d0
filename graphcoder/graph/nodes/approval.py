"""Asks a person. Resuming runs a node again from its start, so this one does nothing else."""

from dataclasses import asdict

from langgraph.types import interrupt

from graphcoder.graph.answers import Answer, waiting_call
from graphcoder.graph.history import clean
from graphcoder.graph.state import Loop, State, Ticket, stopped


async def approval(state: State) -> State:
    question = waiting_call(state)
    if question is None:
        return {}
    answer = Answer.read(interrupt(asdict(question)))
    said = f" The user says: {clean(answer.message)}" if answer.message else ""
    if answer.decision == "approve":
        ticket = Ticket(call_id=question.call_id, verdict="allow", reason=said.strip())
    else:
        reason = f"The user denied this call, so it did not run.{said}"
        ticket = Ticket(call_id=question.call_id, verdict="deny", reason=reason)
    loop: Loop = {"batch": [ticket]}
    if answer.decision == "stop":
        loop |= stopped("cancelled", "Stopped at your denial.")
    return {"loop": loop}
