"""What a thread has cost, and the cap on that."""

import math
from dataclasses import asdict, replace

from graphcoder.events import Usage
from graphcoder.graph.state import Spending, State, Stop
from graphcoder.models.spec import ModelInfo

_UNPRICED = " (price unknown)"


def priced(usage: Usage, info: ModelInfo | None) -> Usage:
    """The reply's own figure wins: a listed price is only that of the cheapest host."""
    if usage.cost_usd is not None or info is None:
        return usage
    cost = info.cost(usage.input_tokens, usage.output_tokens, usage.cached_tokens)
    return replace(usage, cost_usd=cost)


def added(spent: Spending, account: str, usage: Usage) -> Spending:
    """Known and unknown costs go to separate accounts, because their sum would be unknown."""
    spent = dict(spent)
    if account in spent and (spent[account]["cost_usd"] is None) != (usage.cost_usd is None):
        if usage.cost_usd is None:
            account += _UNPRICED
        else:
            spent[account + _UNPRICED] = spent.pop(account)
    return spent | {account: asdict(Usage(**spent.get(account, {})) + usage)}


def summed(spent: Spending, more: Spending) -> Spending:
    for account, usage in more.items():
        spent = added(spent, account, Usage(**usage))
    return spent


def known_cost(spent: Spending) -> float:
    return sum(account["cost_usd"] or 0.0 for account in spent.values())


def over_budget(state: State, elsewhere: float = 0.0) -> Stop | None:
    cap = state["setup"]["settings"].get("max_cost")
    cost = known_cost(state.get("spent", {})) + elsewhere
    # Ten times $0.10 must reach a cap of $1.
    if cap is None or round(cost, 10) < cap:
        return None
    return Stop(
        status="budget",
        cause=f"This thread has cost {dollars(cost)}, and its cap is {dollars(cap)}.",
        remedy="Resume with a higher --max-cost, or raise it in the shell with /cost USD.",
    )


def affordable_requests(state: State) -> float:
    """How many more requests the cap allows, at the average cost so far."""
    cap, spent = state["setup"]["settings"].get("max_cost"), state.get("spent", {})
    if cap is None or not (cost := known_cost(spent)):
        return math.inf
    requests: int = sum(account["requests"] for account in spent.values())
    return float(cap - cost) / (cost / requests)


def unenforceable(cap: float, models: list[str]) -> str:
    names = " and ".join(dict.fromkeys(models))
    return (
        f"The cap of {dollars(cap)} cannot be enforced: the price of {names} "
        "is unknown. Only replies that state their own cost will count."
    )


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 else f"${amount:.6f}".rstrip("0").ljust(5, "0")
