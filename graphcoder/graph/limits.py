"""The conditional edge that every model call passes."""

from typing import Literal

from graphcoder.graph.acting.cycles import STOP_AT, repeats
from graphcoder.graph.context.compaction import is_due
from graphcoder.graph.control import control
from graphcoder.graph.spending import over_budget
from graphcoder.graph.state import State, Stop
from graphcoder.text import count

MAX_FAULTS = 4


def limits(state: State) -> Literal["executor", "summarizer", "finish"]:
    if reached(state):
        return "finish"
    return "summarizer" if is_due(state) else "executor"


def halted(state: State) -> Stop | None:
    """Why nothing more may be done in this run."""
    if control().cancelled:
        return Stop(status="cancelled", cause="Cancelled.", remedy="")
    if control().skipping:
        return Stop(status="done", cause="Skipped.", remedy="")
    return state["loop"].get("stop")


def reached(state: State) -> Stop | None:
    """Why no model may be called again in this run."""
    loop = state["loop"]
    if stop := halted(state):
        return stop
    if repeats(loop["trail"]) >= STOP_AT:
        return Stop(
            status="cycle",
            cause="The model made the same calls three times, with the same results.",
            remedy="Resume with a hint.",
        )
    if loop["faults"] >= MAX_FAULTS:
        return Stop(
            status="error",
            cause=f"The model's last {MAX_FAULTS} replies were empty, malformed or cut off.",
            remedy="Resume with another model, or raise sampler.max_new_tokens.",
        )
    if shared := control().allowance if control().attempt else None:
        if stop := over_budget(state | State(spent={}), shared.cost):
            return stop
        if shared.requests >= shared.most_requests:
            return _out_of_steps(shared.most_requests)
    siblings = [tally for key, tally in control().tallies.items() if key != loop.get("task")]
    elsewhere = loop.get("spent_elsewhere", 0.0) + sum(cost for _, cost in siblings)
    if stop := over_budget(state, elsewhere):
        return stop
    if loop["steps"] + sum(steps for steps, _ in siblings) >= loop["last_step"]:
        return _out_of_steps(loop["last_step"])
    return None


def _out_of_steps(most: int) -> Stop:
    return Stop(
        status="max_iterations",
        cause=f"Reached the limit of {count(most, 'model call')}.",
        remedy="Resuming starts the count again; --max-iterations raises it.",
    )
