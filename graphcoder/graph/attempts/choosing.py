"""Picks the attempt to apply: passing checks decide, then the reviewer, then the smaller diff."""

import asyncio
import re

from graphcoder.events import Notice
from graphcoder.graph import history
from graphcoder.graph.asking import ask_once
from graphcoder.graph.attempts import places
from graphcoder.graph.attempts.record import Attempt, Attempts
from graphcoder.graph.checking.changes import snapshots_of
from graphcoder.graph.context.size import chars_for
from graphcoder.graph.control import Cancelled, control, emit
from graphcoder.graph.limits import reached
from graphcoder.graph.starting.setup import settings_of, workspace_of
from graphcoder.graph.state import CheckRun, State, Stop, combined, stopped
from graphcoder.models.errors import ModelError
from graphcoder.prompts import prompt
from graphcoder.text import clip_middle, one_line

_LONGEST_DIFFS = 120_000
_BEST = re.compile(r"\bbest\W{0,6}(?:attempt\W{0,3})?(\d{1,3})\b", re.IGNORECASE)
_FAILURES = ("changes_requested", "checks_failed")


async def choose(state: State) -> State:
    record = state["turn"]["attempts"]
    if not (best := _best(record["each"])):
        return await _none_passed(state)
    diffs = await asyncio.to_thread(_distinct_diffs, state, best)
    winner, counted = min(diffs, key=lambda number: len(diffs[number])), State()
    if len(diffs) > 1 and settings_of(state).review and not reached(state):
        try:
            preferred, counted = await _preferred(state, diffs)
        except Cancelled:
            return {"loop": stopped("cancelled", "Cancelled.")}
        winner = preferred or winner
    return combined(counted, {"turn": {"attempts": record | Attempts(winner=winner)}})


def _best(each: list[Attempt]) -> list[int]:
    """The numbers of those that passed, and that neither checks nor review tell apart."""
    passed = {number: one for number, one in enumerate(each, 1) if _has_passed(one, each)}

    def rank(one: Attempt) -> tuple[bool, bool, bool]:
        return one["verified"], one["review"] == "approved", bool(one["files"])

    top = max(map(rank, passed.values()), default=None)
    return [number for number, one in passed.items() if rank(one) == top]


def _has_passed(attempt: Attempt, each: list[Attempt]) -> bool:
    """Giving up, or escaping the checks that the others faced, is no way to pass."""
    if attempt["status"] != "done" or attempt["checks"]:
        return attempt["status"] == "done"
    if any(other["checks"] for other in each):
        return False
    is_needless = all(other["is_over"] and not other["files"] for other in each)
    return bool(attempt["files"]) or is_needless


def _distinct_diffs(state: State, numbers: list[int]) -> dict[int, str]:
    snapshots, workspace = snapshots_of(state), workspace_of(state)
    first_with: dict[str, int] = {}
    for number in numbers:
        change = state["turn"]["attempts"]["each"][number - 1]["change"]
        parts = [
            f"{file.path} changed. Reading it is denied.\n"
            if workspace.hidden(workspace.root / file.path)
            else snapshots.diff([file])
            for file in (snapshots.files(change) if change else [])
        ]
        first_with.setdefault("".join(parts), number)
    return {number: diff for diff, number in first_with.items()}


async def _preferred(state: State, diffs: dict[int, str]) -> tuple[int, State]:
    """The reviewer's choice, or 0 if it made none. Raises Cancelled."""
    asked = state["messages"][state["turn"]["scope_start"] :]
    task = "\n\n".join(history.text_of(m) for m in asked if history.is_from_user(m))
    room = min(chars_for(state, 0.55), _LONGEST_DIFFS) // len(diffs)
    parts = [f"The task:\n{clip_middle(task, chars_for(state, 0.12))}"]
    parts += [f"Attempt {number}:\n{clip_middle(diff, room)}" for number, diff in diffs.items()]
    brief = history.clean("\n\n".join(parts))
    try:
        reply, counted = await ask_once(state, "reviewer", prompt("comparer"), brief)
    except ModelError as error:
        emit(Notice(text=f"The reviewer could not compare the attempts. {error.cause}"))
        return 0, {}
    named = [int(number) for number in _BEST.findall(reply)]
    return named[-1] if named and named[-1] in diffs else 0, counted


async def _none_passed(state: State) -> State:
    record = state["turn"]["attempts"]
    each = record["each"]
    if unfinished := [one for one in each if not one["is_over"]]:
        first = unfinished[0]
        return {"loop": stopped(first["status"], first["cause"], first["remedy"])}
    failed = [one for status in _FAILURES for one in each if one["status"] == status]
    closest = next(iter(failed + [one for one in each if one["status"] != "done"]), each[0])
    stop = Stop(
        status="checks_failed" if closest["status"] == "done" else closest["status"],
        cause=f"No attempt passed, so nothing was applied. {closest['cause']}".strip(),
        remedy="`diff --attempt K` shows what one did. Resuming begins new attempts.",
    )
    await asyncio.to_thread(places.remove_copies, control().folder)
    lines = [
        f"{number}. {one['status']}. {one_line(one['cause'], 300)} {one_line(one['text'], 300)}"
        for number, one in enumerate(each, 1)
    ]
    told = "\n".join(["These attempts at the task were discarded; no file has changed:", *lines])
    checks = [CheckRun(command=c["command"], outcome=c["outcome"]) for c in closest["checks"]]
    return {
        "messages": [history.note(told)],
        "turn": {
            "attempts": record | Attempts(closed=True),
            "checks": checks if stop["status"] == "checks_failed" else [],
            "review": closest["review"],
        },
        "loop": {"stop": stop},
    }
