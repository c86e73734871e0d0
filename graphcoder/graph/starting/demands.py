"""Runs that do one thing for the user instead of a turn: a compaction, or a review."""

from graphcoder.errors import UsageError
from graphcoder.graph.attempts.record import is_open
from graphcoder.graph.spending import over_budget
from graphcoder.graph.state import State, Turn, stopped


def demanded(state: State) -> str:
    demand = state.get("demand")
    return demand["name"] if demand else ""


def prepare(state: State) -> State:
    """What `start` sets for the demand, in place of resuming the turn."""
    if is_open(state["turn"].get("attempts")):
        raise UsageError("This turn's attempts are unfinished.", "Resume it, or give a new task.")
    if stop := over_budget(state):
        raise UsageError(stop["cause"], stop["remedy"])
    if demanded(state) == "compact":
        status = state["turn"]["status"]
        return {"loop": stopped("cancelled" if status == "running" else status, "")}
    effects = state.get("effects", [])
    if not (changing := [effect["turn"] for effect in effects if effect["change"]["count"]]):
        raise UsageError(
            "No turn of this thread has changed a file.", "There is nothing to review."
        )
    mark, turn = state["marks"][str(changing[-1])], state["turn"]
    scope: Turn = {
        "status": "running",
        "scope_start": min(mark["messages"], turn["scope_start"]),
        "scope_effects": min(mark["effects"], turn["scope_effects"]),
    }
    return {"turn": scope}
