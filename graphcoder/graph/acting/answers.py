"""The two sides of an approval: the call that waits, and a person's answer."""

from dataclasses import dataclass
from typing import Any, Literal

from graphcoder.events import ApprovalNeeded
from graphcoder.graph.acting.calls import arguments_of, name_of
from graphcoder.graph.attempts import record
from graphcoder.graph.history import unanswered
from graphcoder.graph.state import State

_YES = ("approve", "approved", "accept", "y", "yes", "true")
_NO = ("deny", "denied", "reject", "n", "no", "false", "")


@dataclass(frozen=True)
class Answer:
    decision: Literal["approve", "deny", "stop"]
    """`deny` lets the turn go on; `stop` denies the call and ends the turn."""
    message: str = ""
    """Passed on to the model."""
    grant: str = ""
    """With an approval: an allow rule for the rest of the thread."""
    arguments: dict[str, Any] | None = None
    """With an approval: what to run the call with, in place of the model's arguments."""

    @classmethod
    def read(cls, value: Any) -> "Answer":
        """From an interrupt's resume value. Whatever is not a clear yes is a denial."""
        fields = value if isinstance(value, dict) else {"decision": value}
        word = str(fields.get("decision", "")).strip()
        message = str(fields.get("message") or "")
        if word.lower() in _YES:
            arguments = fields.get("arguments")
            if not isinstance(arguments, dict | None):
                return cls("deny", "The edited arguments were not an object.")
            return cls("approve", message, str(fields.get("grant") or ""), arguments)
        if word == "stop":
            return cls("stop", message)
        return cls("deny", message or ("" if word.lower() in _NO else word))


def waiting_call(state: State) -> ApprovalNeeded | None:
    if asked := record.waiting(state.get("turn", {}).get("attempts")):
        return ApprovalNeeded(**asked)
    calls = {call["id"]: call for call in unanswered(state.get("messages", []))}
    for ticket in state.get("loop", {}).get("batch", []):
        if ticket["verdict"] == "ask" and (call := calls.get(ticket["call_id"])):
            if "inner" in ticket:
                return ApprovalNeeded(**ticket["inner"])
            return ApprovalNeeded(
                call_id=ticket["call_id"],
                tool=name_of(state, call),
                arguments=arguments_of(state, call),
                preview=ticket.get("preview", ""),
                reason=ticket["reason"],
            )
    return None
