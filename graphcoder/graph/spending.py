"""What a thread has cost, and the caps on money and on model calls."""

import math
from dataclasses import asdict, dataclass, replace

from graphcoder.events import Usage
from graphcoder.graph.state import Loop, Spending, Stop
from graphcoder.models.spec import ModelInfo

_UNPRICED = " (price unknown)"


@dataclass
class Allowance:
    """The model calls that loops running side by side may make between them, and their cost.

    A request counts when it sets out, or every loop would take the last one.
    """

    most_requests: int
    requests: int
    cost: float

    @classmethod
    def of(cls, loop: Loop, spent: Spending) -> "Allowance":
        return cls(loop["last_step"], loop["steps"], known_cost(spent))

    @property
    def is_used_up(self) -> bool:
        return self.requests >= self.most_requests


def priced(usage: Usage, info: ModelInfo | None) -> Usage:
    """Add a cost, unless the reply stated its own. A listed price is only the cheapest host's."""
    if usage.cost_usd is not None or info is None:
        return usage
    cost = info.cost(usage.input_tokens, usage.output_tokens, usage.cached_tokens)
    return replace(usage, cost_usd=cost)


def summed(spent: Spending, more: Spending) -> Spending:
    """Add up by account. Known and unknown costs stay apart, because their sum would be unknown."""
    spent = dict(spent)
    for account, usage in more.items():
        if account in spent and (spent[account]["cost_usd"] is None) != (usage["cost_usd"] is None):
            if usage["cost_usd"] is None:
                account += _UNPRICED
            else:
                spent[account + _UNPRICED] = spent.pop(account)
        spent[account] = asdict(Usage(**spent.get(account, {})) + Usage(**usage))
    return spent


def known_cost(spent: Spending) -> float:
    return sum(account["cost_usd"] or 0.0 for account in spent.values())


def over_budget(cost: float, cap: float | None) -> Stop | None:
    # Ten times $0.10 must reach a cap of $1.
    if cap is None or round(cost, 10) < cap:
        return None
    return Stop(
        status="budget",
        cause=f"This thread has cost {_dollars(cost)}, and its cap is {_dollars(cap)}.",
        remedy="Resume with a higher --max-cost, or raise it in the shell with /cost USD.",
    )


def affordable_requests(spent: Spending, cap: float | None) -> float:
    """Return how many more requests the cap allows, at the average cost so far."""
    if cap is None or not (cost := known_cost(spent)):
        return math.inf
    requests: int = sum(account["requests"] for account in spent.values())
    return (cap - cost) / (cost / requests)


def unenforceable(cap: float, models: list[str]) -> str:
    names = " and ".join(dict.fromkeys(models))
    return (
        f"The cap of {_dollars(cap)} cannot be enforced: the price of {names} "
        "is unknown. Only replies that state their own cost will count."
    )


def _dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 else f"${amount:.6f}".rstrip("0").ljust(5, "0")
