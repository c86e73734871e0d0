"""Whether a turn is done in attempts, and in how many."""

from typing import Any

from graphcoder.config.options import Options
from graphcoder.events import Notice
from graphcoder.graph import history
from graphcoder.graph.attempts.record import Attempts, are_due, is_open
from graphcoder.graph.control import emit
from graphcoder.graph.planning.plans import only_asks
from graphcoder.graph.starting.setup import settings_of
from graphcoder.graph.state import State


def for_new_turn(state: State) -> State:
    settings = settings_of(state)
    if (count := settings.attempts) == 1:
        return {}
    if settings.permissions.default_mode == "plan":
        emit(Notice(text="In plan mode there is one plan to accept, so there are no attempts."))
        return {}
    if only_asks(history.text_of(state["messages"][state["turn"]["start"]])):
        # Still in a copy, in case the guess is wrong.
        emit(Notice(text="No check can choose between answers, so a question gets one attempt."))
        count = 1
    return {"turn": {"attempts": Attempts(count=count)}}


def for_resumed_turn(state: State, options: Options) -> State:
    """Attempts that are under way keep their number. New ones take that of this run, if any."""
    named = settings_of(state).attempts if options.attempts else 0
    if (
        not named
        or not are_due(state["turn"].get("attempts"))
        or is_open(record := state["turn"]["attempts"])
    ):
        return {}
    changed: Any = record | Attempts(count=named) if named > 1 else None
    return {"turn": {"attempts": changed}}
