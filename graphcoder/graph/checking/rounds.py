"""Sends failed checks and the reviewer's findings back to the executor, a few times at most."""

from graphcoder.events import Status
from graphcoder.graph.history import note
from graphcoder.graph.state import State, stopped

MAX_ROUNDS = 3


def send_back(state: State, text: str, status: Status, cause: str) -> State:
    """Once the rounds are used up, the turn stops with `status` instead."""
    rounds = state["turn"]["rounds"]
    if rounds < MAX_ROUNDS:
        return {"messages": [note(text)], "turn": {"rounds": rounds + 1, "owes_checks": True}}
    remedy = f"The executor had {MAX_ROUNDS} rounds to mend this. Resuming gives it more."
    return {"loop": stopped(status, cause, remedy)}
