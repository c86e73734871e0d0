"""The conditional edges of the main graph, apart from `limits`."""

from typing import Literal

from graphcoder.graph import history
from graphcoder.graph.attempts.record import are_due
from graphcoder.graph.checking.changes import effects_in_scope
from graphcoder.graph.limits import halted, limits, reached
from graphcoder.graph.planning.plans import has_more
from graphcoder.graph.starting.demands import demanded
from graphcoder.graph.state import State


def after_start(
    state: State,
) -> Literal["planner", "executor", "summarizer", "gate", "checks", "reviewer", "copies", "finish"]:
    """A resumed turn carries on from wherever its history ends."""
    if demand := demanded(state):
        return "summarizer" if demand == "compact" else "reviewer"
    if state["turn"]["status"] == "done":
        return "finish"
    if are_due(state["turn"].get("attempts")):
        return "copies"
    if state["turn"]["needs_plan"]:
        return "finish" if reached(state) else "planner"
    if history.unanswered(state["messages"]):
        return "gate"
    if history.ends_with_answer(state["messages"]) or history.ends_with_check(state["messages"]):
        return after_answer(state)
    return limits(state)


def after_answer(state: State) -> Literal["summarizer", "checks", "finish"]:
    if has_more(state["turn"]):
        return "finish" if reached(state) else "summarizer"
    return "finish" if is_unchanged_answer(state) or halted(state) else "checks"


def after_checks(state: State) -> Literal["gate", "reviewer", "executor", "summarizer", "finish"]:
    if state["turn"]["checking"] or history.unanswered(state["messages"]):
        return "gate"
    if history.kind_of(state["messages"][-1]) == "note":
        return limits(state)
    return "finish" if reached(state) else "reviewer"


def is_unchanged_answer(state: State) -> bool:
    """True if the executor has finished the task, and there is nothing to check."""
    turn = state["turn"]
    is_owed = turn["blind"] or turn["watch"] or turn["owes_checks"]
    is_last = history.ends_with_answer(state["messages"]) and not has_more(turn)
    return is_last and not (is_owed or effects_in_scope(state))
