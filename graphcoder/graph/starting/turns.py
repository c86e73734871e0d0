"""The state in which a turn begins, or carries on."""

import time
from typing import Any

from graphcoder.errors import GraphcoderError
from graphcoder.graph import history
from graphcoder.graph.active_profile import profile_of
from graphcoder.graph.checking.changes import snapshots_of
from graphcoder.graph.planning.plans import is_question, needs_plan
from graphcoder.graph.starting.setup import settings_of
from graphcoder.graph.state import Mark, State, Turn, replacing

_UNWATCHED = "graphcoder was stopped while a background command was running."
_PROMPT_KEYS = ("system", "sources", "news")


def begin(before: State, state: State) -> State:
    """`state` is `before` with the task, and any news, added."""
    messages, earlier = state["messages"], before.get("turn", {})
    start = max(index for index, message in enumerate(messages) if history.is_from_user(message))
    effects = len(state.get("effects", []))
    planning = settings_of(state).planning
    task = history.text_of(messages[start])
    turn = new_turn(earlier.get("number", 0) + 1, start, effects)
    may_plan = planning == "auto" and profile_of(state).plans
    turn["needs_plan"] = planning == "on" or (may_plan and needs_plan(task))
    if unchecked := _unchecked(earlier):
        turn |= Turn(carried=unchecked) if is_question(task) else unchecked
    # The system prompt is large, and can be built again.
    view: Any = {k: v for k, v in before.get("view", {}).items() if k not in _PROMPT_KEYS}
    mark = Mark(
        workspace=state["setup"]["workspace"],
        messages=min(start, len(before.get("messages", []))),
        effects=effects,
        view=view,
        previous=earlier,
        undos=[],
    )
    marks = _without_redo(before) | {str(turn["number"]): mark}
    return {"turn": replacing(earlier, turn), "marks": marks}


def new_turn(number: int, start: int, effects: int) -> Turn:
    """`start` is the index of its task, and `effects` counts those before it."""
    return {
        "number": number,
        "start": start,
        "status": "running",
        "needs_plan": False,
        "plan": [],
        "subtask": 0,
        "subtask_start": start + 1,
        "scope_start": start,
        "scope_effects": effects,
        "scope_began": time.time(),
        "blind": "",
        "owes_checks": False,
        "watch": "",
        "checks": [],
        "checks_from": effects,
        "checking": False,
        "rechecked": False,
        "verified": False,
        "review": "skipped",
        "rounds": 0,
    }


def resume(state: State) -> State:
    """May take a snapshot."""
    turn = state["turn"]
    if turn["status"] == "done":
        return {"turn": {"verified": False}} if turn["verified"] and _is_outdated(state) else {}
    resumed: Turn = {"status": "running", "watch": "", "verified": False, "blind": _blind(turn)}
    resumed["corrected"] = turn.get("corrected", []) if turn["status"] != "error" else []
    if turn["status"] in ("checks_failed", "changes_requested"):
        resumed["rounds"] = 0
    if not history.unanswered(state["messages"]):
        # The files may have changed since, so a pass of the checks begins again.
        resumed["checking"] = False
    return {"turn": resumed, "marks": _without_redo(state)}


def has_other_checks(state: State) -> bool:
    """True if the user has named other checks than those that the turn began to run."""
    named = list(settings_of(state).checks)
    return bool(named) and named != state["turn"].get("commands", named)


def _unchecked(earlier: Turn) -> Turn:
    """What a turn that did not end well has changed is the next one's to answer for."""
    if earlier.get("carried"):
        return earlier["carried"]
    if not earlier or earlier["status"] == "done":
        return {}
    return {
        "scope_start": earlier["scope_start"],
        "scope_effects": earlier["scope_effects"],
        "scope_began": earlier["scope_began"],
        "owes_checks": earlier["owes_checks"],
        "blind": _blind(earlier),
    }


def _blind(turn: Turn) -> str:
    is_lost = turn["watch"] and turn["status"] == "running"
    return turn["blind"] or (_UNWATCHED if is_lost else "")


def _is_outdated(state: State) -> bool:
    try:
        _, change = snapshots_of(state).change_since(state["turn"]["verified_files"])
    except GraphcoderError:  # The thread has moved to a folder with other snapshots.
        return True
    return bool(change and change["count"]) or has_other_checks(state)


def _without_redo(state: State) -> Any:
    """Once the conversation goes on from here, the turns that were undone cannot come back."""
    current = state.get("turn", {}).get("number", 0)
    return {number: None for number in state.get("marks", {}) if int(number) > current}
