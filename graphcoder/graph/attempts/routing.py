"""The conditional edges between the nodes of attempts."""

from dataclasses import astuple
from typing import Any, Literal

from langgraph.types import Send

from graphcoder.graph import spending
from graphcoder.graph.attempts.record import waiting
from graphcoder.graph.attempts.working import Order
from graphcoder.graph.control import Allowance
from graphcoder.graph.limits import halted
from graphcoder.graph.state import State

_SHARED_VIEW = ("system", "sources", "text_only", "compact")
_OWN_COUNTERS = ("stints", "rulings", "follow_ups", "trail", "batch")


def fan_out(state: State) -> list[Send] | Literal["question", "choose", "apply", "finish"]:
    record = state["turn"]["attempts"]
    if halted(state) or record.get("closed"):
        return "finish"
    if record["due"]:
        return [Send("attempt", _order(state, number)) for number in record["due"]]
    if record["winner"]:
        return "apply"
    return "question" if waiting(record) else "choose"


def after_choice(state: State) -> Literal["apply", "finish"]:
    return "finish" if halted(state) else "apply"


def after_applying(state: State) -> Literal["gate", "checks", "finish"]:
    if state["loop"]["stop"]:
        return "finish"
    return "gate" if state["turn"]["checking"] else "checks"


def _order(state: State, number: int) -> Order:
    attempt, loop = state["turn"]["attempts"]["each"][number - 1], state["loop"]
    left = Allowance(loop["last_step"], loop["steps"], spending.known_cost(state.get("spent", {})))
    order = Order(
        number=number, key=attempt["key"], entry=_entry(state), allowance=list(astuple(left))
    )
    return order | {"answer": attempt["answer"]} if "answer" in attempt else order


def _entry(state: State) -> State:
    """What an attempt takes from the main graph, each time that it is taken up."""
    setup: Any = {k: v for k, v in state["setup"].items() if k not in ("workspace", "mcp")}
    loop: Any = {k: v for k, v in state["loop"].items() if k not in _OWN_COUNTERS}
    view: Any = {k: v for k, v in state["view"].items() if k in _SHARED_VIEW}
    # Several attempts would each put the same question to the user.
    return {"setup": setup | {"attended": False}, "loop": loop | {"steps": 0}, "view": view}
