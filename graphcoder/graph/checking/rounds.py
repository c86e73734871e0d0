"""Sends failed checks and the reviewer's findings back to the executor, a few times at most."""

from graphcoder.events import Status
from graphcoder.graph.active_profile import profile_of
from graphcoder.graph.history import is_from_user, note
from graphcoder.graph.state import Fold, State, combined, stopped

MAX_ROUNDS = 3


def send_back(state: State, text: str, status: Status, cause: str) -> State:
    """Once the rounds are used up, the turn stops with `status` instead."""
    rounds = state["turn"]["rounds"]
    if rounds < MAX_ROUNDS:
        sent: State = {
            "messages": [note(text)],
            "turn": {"rounds": rounds + 1, "owes_checks": True},
        }
        if not profile_of(state).fresh_rounds:
            return sent
        return combined(sent, _afresh(state), {"turn": {"sent_back": len(state["messages"])}})
    remedy = f"The executor had {MAX_ROUNDS} rounds to mend this. Resuming gives it more."
    return {"loop": stopped(status, cause, remedy)}


def _afresh(state: State) -> State:
    """Leave the turn's steps out of the request. What remains is the task, and the code anew."""
    fold = Fold(start=state["turn"]["start"] + 1, end=len(state["messages"]), text="")
    span = state["messages"][fold["start"] :]
    if state["turn"]["plan"] or any(map(is_from_user, span)):
        return {}
    if state["view"].get("cut", 0) >= fold["start"]:
        return {}
    earlier = [each for each in state["view"].get("folds", []) if each["end"] <= fold["start"]]
    return {"view": {"folds": [*earlier, fold]}}
