"""Sends failed checks and the reviewer's findings back to the executor, a few times at most."""

from graphcoder.events import Status
from graphcoder.graph.compact.profile import is_compact
from graphcoder.graph.compact.retrying import afresh
from graphcoder.graph.history import note
from graphcoder.graph.state import State, combined, stopped

MAX_ROUNDS = 3


def send_back(state: State, text: str, status: Status, cause: str) -> State:
    """Once the rounds are used up, the turn stops with `status` instead."""
    rounds = state["turn"]["rounds"]
    if rounds < MAX_ROUNDS:
        sent: State = {
            "messages": [note(text)],
            "turn": {"rounds": rounds + 1, "owes_checks": True},
        }
        if not is_compact(state):
            return sent
        return combined(sent, afresh(state), {"turn": {"sent_back": len(state["messages"])}})
    remedy = f"The executor had {MAX_ROUNDS} rounds to mend this. Resuming gives it more."
    return {"loop": stopped(status, cause, remedy)}
