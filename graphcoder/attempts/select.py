"""Picks the attempt to apply: passing checks decide, then the reviewer, then the smaller diff."""

import asyncio
import re

from graphcoder.attempts.files import remove_copies
from graphcoder.graph import history
from graphcoder.graph.control import Cancelled
from graphcoder.graph.model_call import ask_model
from graphcoder.graph.node_state import NodeState
from graphcoder.graph.nodes.limits import CANCELLED, stop_reason
from graphcoder.graph.run import Run
from graphcoder.graph.state import Attempt, Attempts, Update, stopped
from graphcoder.models.errors import ModelError
from graphcoder.prompts import prompt
from graphcoder.text import clip_middle, one_line
from graphcoder.verify.changes import diff_for_model

_LONGEST_DIFFS = 120_000
_BEST = re.compile(r"\bbest\W{0,6}(?:attempt\W{0,3})?(\d{1,3})\b", re.IGNORECASE)
_FAILURES = ("changes_requested", "checks_failed")


async def choose(state: NodeState, run: Run) -> None:
    record = state.turn["attempts"]
    if not (best := _best(record["each"])):
        state.write(**await _give_up(run, record))
        return
    diffs = await asyncio.to_thread(_distinct_diffs, run, best)
    winner = min(diffs, key=lambda number: len(diffs[number]))
    if len(diffs) > 1 and run.settings.review and not stop_reason(run, state.loop, state.spent):
        brief = _brief(
            run, history.words_of_user(state.messages[state.turn["scope_start"] :]), diffs
        )
        try:
            reply, spent = await ask_model(run, "reviewer", prompt("comparer"), brief)
        except Cancelled:
            state.write(loop={"stop": CANCELLED})
            return
        except ModelError as error:
            run.notify(f"The reviewer could not compare the attempts. {error.cause}")
        else:
            state.spend(spent)
            named = [int(number) for number in _BEST.findall(reply)]
            winner = named[-1] if named and named[-1] in diffs else winner
    state.write(turn={"attempts": record | Attempts(winner=winner)})


def _best(each: list[Attempt]) -> dict[int, Attempt]:
    """Return, by number, those that passed and that neither checks nor review tell apart."""
    passed = {number: one for number, one in enumerate(each, 1) if _has_passed(one, each)}

    def rank(one: Attempt) -> tuple[bool, bool, bool]:
        return one["verified"], one["review"] == "approved", bool(one["files"])

    top = max(map(rank, passed.values()), default=None)
    return {number: one for number, one in passed.items() if rank(one) == top}


def _has_passed(attempt: Attempt, each: list[Attempt]) -> bool:
    """Giving up, or escaping the checks that the others faced, is no way to pass."""
    if attempt["status"] != "done" or attempt["checks"]:
        return attempt["status"] == "done"
    if any(other["checks"] for other in each):
        return False
    is_needless = all(other["is_over"] and not other["files"] for other in each)
    return bool(attempt["files"]) or is_needless


def _distinct_diffs(run: Run, attempts: dict[int, Attempt]) -> dict[int, str]:
    snapshots, first_with = run.snapshots, dict[str, int]()
    for number, attempt in attempts.items():
        files = snapshots.files(attempt["change"]) if attempt["change"] else []
        diff = "".join(diff_for_model(file, snapshots, run.policy.workspace) for file in files)
        first_with.setdefault(diff, number)
    return {number: diff for diff, number in first_with.items()}


def _brief(run: Run, task: str, diffs: dict[int, str]) -> str:
    room = min(run.window.chars(0.55), _LONGEST_DIFFS) // len(diffs)
    parts = [f"The task:\n{clip_middle(task, run.window.chars(0.12))}"]
    parts += [f"Attempt {number}:\n{clip_middle(diff, room)}" for number, diff in diffs.items()]
    return history.clean("\n\n".join(parts))


async def _give_up(run: Run, record: Attempts) -> Update:
    """Stop the run, since none has passed. Unfinished attempts are kept for a resume."""
    each = record["each"]
    if first := next((one for one in each if not one["is_over"]), None):
        return {"loop": stopped(first["status"], first["cause"], first["remedy"])}
    failed = [one for status in _FAILURES for one in each if one["status"] == status]
    closest = next(iter(failed + [one for one in each if one["status"] != "done"]), each[0])
    status = "checks_failed" if closest["status"] == "done" else closest["status"]
    stop = stopped(
        status,
        f"No attempt passed, so nothing was applied. {closest['cause']}".strip(),
        "`diff --attempt K` shows what one did. Resuming begins new attempts.",
    )
    await asyncio.to_thread(remove_copies, run.control.folder)
    lines = [
        f"{number}. {one['status']}. {one_line(one['cause'], 300)} {one_line(one['text'], 300)}"
        for number, one in enumerate(each, 1)
    ]
    told = "\n".join(["These attempts at the task were discarded; no file has changed:", *lines])
    return {
        "messages": [history.note(told)],
        "turn": {
            "attempts": record | Attempts(closed=True),
            "checks": closest["checks"] if status == "checks_failed" else [],
            "review": closest["review"],
        },
        "loop": stop,
    }
