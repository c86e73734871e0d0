"""Holds a small model to "and run it". Otherwise it says what the program ought to print."""

import re

from graphcoder.graph import history
from graphcoder.graph.acting.toolbox import tools_for
from graphcoder.graph.compact import trace
from graphcoder.graph.state import State

_ASKS = re.compile(r"\b(and|then),? (run|execute) (it|them|that|the \w+)\b", re.I)
_MOST_FAILURES = 2


def is_owed(state: State) -> bool:
    """The task asks for a run, one can be made, and none was tried since the last change."""
    return _steps(state)[-1:] == ["changed"] and "Bash" in tools_for(state)


def has_just_failed(state: State) -> bool:
    """After a few failures, the model may say that it cannot be done."""
    steps = _steps(state)
    return steps[-1:] == ["failed"] and steps.count("failed") <= _MOST_FAILURES


def _steps(state: State) -> list[str]:
    if trace.intent(state) != "change" or not _ASKS.search(trace.task_of(state)):
        return []
    steps = []
    for call, result in trace.exchanges(state):
        if call["name"] == "Bash":
            steps.append("failed" if history.facts_of(result).get("exit_code") else "tried")
        elif call["name"] in ("Edit", "Write") and result.status != "error":
            steps.append("changed")
    return steps
