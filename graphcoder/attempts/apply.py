"""Makes the winner's work the turn's own: its files, as one effect, and its conversation."""

import asyncio
from pathlib import Path
from typing import Any, cast

from graphcoder.attempts.files import relocated, remove_copies
from graphcoder.attempts.record import are_due, is_open, unasked
from graphcoder.attempts.running import child_of, delete_checkpoints, read_back
from graphcoder.graph.effects import EffectRecorder
from graphcoder.graph.node_state import NodeState
from graphcoder.graph.nodes.checks import begin_checks, next_check
from graphcoder.graph.nodes.limits import CANCELLED
from graphcoder.graph.run import Run
from graphcoder.graph.state import Attempt, Attempts, replacing
from graphcoder.text import one_line, storable
from graphcoder.tools.mcp import pool
from graphcoder.workspace.commands import background
from graphcoder.workspace.files import remove_temporaries
from graphcoder.workspace.snapshots.compare import FileChange
from graphcoder.workspace.snapshots.history import Change, Snapshots
from graphcoder.workspace.undo import Plan, plan_revert, restore

_ADOPTED = ("needs_plan", "plan", "subtask", "subtask_start", "review")


async def apply(state: NodeState, run: Run) -> None:
    if run.control.cancelled:
        state.write(loop={"stop": CANCELLED})
        return
    record = state.turn["attempts"]
    number, root = record["winner"], Path(record["origin"])
    winner = record["each"][number - 1]
    has_earlier_work = run.changes(state.turn, state.effects).effects or state.turn["blind"]
    await _clear_away(run, record)
    begun = await _half_applied(run, record)
    plan, change = await asyncio.to_thread(_plan, run.snapshots, root, winner, begun)
    if problems := plan.conflicts | plan.blocked:
        state.stop("error", *_conflict(number, list(problems), is_begun=begun is not None))
        return
    # After a kill from here on, the journal knows how the files were.
    async with run.control.journal.running(_journal_key(record), {"change": change}):
        await asyncio.to_thread(restore, run.snapshots, root, plan.files, winner["folders"])
    if change:
        run.notify(f"Attempt {number} is applied.")
    if unstored := ", ".join(winner["unstored"]):
        run.notify(f"Left out, as ignored or over 10 MB: {unstored}")

    child = (await child_of(run, winner["key"]).load()).state
    own, setup = child["messages"][len(state.messages) :], child["setup"]
    adopted: Any = {key: value for key, value in child["turn"].items() if key in _ADOPTED}
    state.write(
        messages=relocated(own, setup["workspace"], setup["copy"]["origin"]),
        view=replacing(state.view, child["view"]),
        turn=adopted | {"attempts": record | Attempts(applied=True, closed=True)},
    )
    state.write(**EffectRecorder(run, state.turn).record("call", change))

    # Only checks that ran in the workspace verify it. Those in the copy may have rested on what is
    # not applied, such as a build's output, or been run by a daemon that sees the original.
    commands, named = [check["command"] for check in winner["checks"]], list(run.settings.checks)
    if has_earlier_work or (named and named != commands):
        return  # There is more to answer for than the attempt knew of, so `checks` begins anew.
    if commands:
        run.notify("Checking it again, in the workspace.")
        state.write(**begin_checks(commands, len(state.effects), chosen=True))
        state.append(next_check(run, state.turn))
    else:
        state.stop("done")


async def abandon(state: NodeState, run: Run) -> None:
    """Give up unfinished attempts. What they spent counts, and their diffs can still be shown."""
    if not is_open(earlier := state.turn.get("attempts")):
        if are_due(earlier):  # A kill may have come while the copies were being made.
            await asyncio.to_thread(remove_copies, run.control.folder)
        return
    await read_back(state, run)
    record = state.turn["attempts"]
    await _clear_away(run, record)
    each = list(map(unasked, record["each"]))
    closed = record | Attempts(each=each, closed=True, asking=0, due=[])
    await delete_checkpoints(run, closed)
    state.write(**EffectRecorder(run, state.turn).record("call", await _half_applied(run, record)))
    state.write(turn={"attempts": closed})


async def _clear_away(run: Run, record: Attempts) -> None:
    for attempt in record["each"]:
        owner = background.part_of(run.thread, attempt["key"])
        await background.stop_all(owner)
        await pool.release(owner)
    await asyncio.to_thread(remove_copies, run.control.folder)


def _journal_key(record: Attempts) -> str:
    return f"apply:{record['each'][record['winner'] - 1]['key']}"


async def _half_applied(run: Run, record: Attempts) -> Change | None:
    """Return what a process that died while it applied the winner had set out to do."""
    entry = await run.control.journal.read(_journal_key(record)) if record["winner"] else None
    return cast(Change, entry["change"]) if entry else None


def _plan(
    snapshots: Snapshots, root: Path, winner: Attempt, begun: Change | None
) -> tuple[Plan, Change | None]:
    """Plan the change as the undoing of its opposite, which merges with the user's edits."""
    wanted = snapshots.files(winner["change"]) if winner["change"] else []
    plan = plan_revert(snapshots, root, [FileChange(f.path, f.after, f.before) for f in wanted])
    parents = {str(up) for file in plan.files if file.after for up in Path(file.path).parents}
    folders = {
        name: made
        for name, made in (winner["folders"] | dict.fromkeys(parents, True)).items()
        if made != (root / name).is_dir()
    }
    files = plan.files
    if begun:
        remove_temporaries(root / file.path for file in wanted)
        files = list({file.path: file for file in (*snapshots.files(begun), *files)}.values())
        folders = snapshots.folders([begun]) | folders
    return plan, snapshots.pin(files, folders) if files or folders else None


def _conflict(number: int, paths: list[str], *, is_begun: bool) -> tuple[str, str]:
    names = one_line(storable(", ".join(paths)), 500)
    outcome = "It is only partly applied" if is_begun else "Nothing was applied"
    return (
        f"Attempt {number} passed, but conflicts with edits made meanwhile to {names}. {outcome}.",
        f"Set those edits aside and resume, or take what you need from `diff --attempt {number}`.",
    )
