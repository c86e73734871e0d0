"""The values with which a turn begins, or carries on."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from graphcoder.config.settings import Settings
from graphcoder.errors import UsageError
from graphcoder.graph.plans import is_question
from graphcoder.graph.state import Mark, Setup, Turn, Update, View, replacing
from graphcoder.verify.changes import Effect

_UNWATCHED = "graphcoder was stopped while a background command was running."
_PROMPT_KEYS = ("system", "sources", "news")


def mark(setup: Setup, messages: int, effects: int, view: View, previous: Turn) -> Mark:
    """Return the place that undo goes back to, after so many messages and effects."""
    # The system prompt is large, and can be built again.
    kept: Any = {key: value for key, value in view.items() if key not in _PROMPT_KEYS}
    return Mark(
        workspace=setup["workspace"],
        messages=messages,
        effects=effects,
        view=kept,
        previous=previous,
        undos=[],
    )


def begin(
    task: str, start: int, mark: Mark, marks: Mapping[str, Mark], *, must_prove: bool
) -> Update:
    """Return the update that begins a turn at the mark. `start` is the index of its task."""
    earlier = mark["previous"]
    turn = new_turn(earlier.get("number", 0) + 1, start, mark["effects"])
    if unchecked := _unchecked(earlier, must_prove):
        turn |= Turn(carried=unchecked) if is_question(task) else unchecked
    new_marks = _without_redo(earlier, marks) | {str(turn["number"]): mark}
    return {"turn": replacing(earlier, turn), "marks": new_marks}


def new_turn(number: int, start: int, effects: int) -> Turn:
    """Return a fresh turn. `start` is the index of its task, and `effects` counts those before."""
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


def resume(turn: Turn, marks: Mapping[str, Mark], *, has_open_calls: bool) -> Update:
    """Return the update that carries an unfinished turn on."""
    resumed: Turn = {"status": "running", "watch": "", "verified": False, "blind": _blind(turn)}
    resumed["corrected"] = turn.get("corrected", []) if turn["status"] != "error" else []
    if turn["status"] in ("checks_failed", "changes_requested", "inconclusive", "done"):
        # The user may have mended what no snapshot shows.
        resumed |= Turn(rounds=0, checked=None)
    if not has_open_calls:
        # The files may have changed since, so a pass of the checks begins again.
        resumed["checking"] = False
    return {"turn": resumed, "marks": _without_redo(turn, marks)}


def review_scope(turn: Turn, marks: Mapping[str, Mark], effects: Sequence[Effect]) -> Turn:
    """Widen the scope to the last turn that changed a file, for a review that the user asks for."""
    if not (changing := [effect["turn"] for effect in effects if effect["change"]["count"]]):
        raise UsageError(
            "No turn of this thread has changed a file.", "There is nothing to review."
        )
    mark = marks[str(changing[-1])]
    return {
        "status": "running",
        "scope_start": min(mark["messages"], turn["scope_start"]),
        "scope_effects": min(mark["effects"], turn["scope_effects"]),
    }


def why_checks_are_obsolete(turn: Turn, settings: Settings, is_waiting: bool) -> str | None:
    """Return why the check that an earlier run left open should not run, if there is a reason."""
    if has_other_checks(turn, settings):
        return "Not run: the user named other checks."
    if turn["checking"] and turn["checks"] and not is_waiting:
        return "Not run: the files may have changed since the other checks, so all begin again."
    return None


def has_other_checks(turn: Turn, settings: Settings) -> bool:
    named = list(settings.checks)
    return bool(named) and named != turn.get("commands", named)


def _unchecked(earlier: Turn, must_prove: bool) -> Turn:
    """Return the scope of a turn that did not end well, which the next one has to answer for."""
    if earlier.get("carried"):
        return earlier["carried"]
    findings = earlier.get("findings")
    is_unproved = (
        findings and (findings["has_code"] or findings["weakened"]) and not earlier["verified"]
    )
    if not earlier or (earlier["status"] == "done" and not (must_prove and is_unproved)):
        return {}
    return {
        "scope_start": earlier["scope_start"],
        "scope_effects": earlier["scope_effects"],
        "scope_began": earlier["scope_began"],
        "owes_checks": earlier["owes_checks"],
        "blind": _blind(earlier),
        "failures": earlier.get("failures", []),
    }


def _blind(turn: Turn) -> str:
    is_lost = turn["watch"] and turn["status"] == "running"
    return turn["blind"] or (_UNWATCHED if is_lost else "")


def _without_redo(turn: Turn, marks: Mapping[str, Mark]) -> Any:
    """Drop the marks of undone turns, which cannot come back once the conversation goes on."""
    return {number: None for number in marks if int(number) > turn.get("number", 0)}
