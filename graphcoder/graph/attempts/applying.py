"""Makes the winner's work the turn's own: its files, as one effect, and its conversation."""

import asyncio
from pathlib import Path
from typing import Any, cast

from graphcoder.events import Notice
from graphcoder.graph.acting.effects import recorded
from graphcoder.graph.attempts import places, working
from graphcoder.graph.attempts.files import pinned
from graphcoder.graph.attempts.gathering import read_back
from graphcoder.graph.attempts.record import Attempt, Attempts, are_due, is_open, unasked
from graphcoder.graph.checking.changes import effects_in_scope, snapshots_of
from graphcoder.graph.control import control, emit, thread_id
from graphcoder.graph.nodes.checks import run_again
from graphcoder.graph.starting.setup import settings_of
from graphcoder.graph.state import State, applied, combined, replacing, stopped
from graphcoder.text import one_line, storable
from graphcoder.tools.mcp import pool
from graphcoder.workspace.commands import background
from graphcoder.workspace.files import remove_temporaries
from graphcoder.workspace.snapshots.compare import FileChange
from graphcoder.workspace.snapshots.history import Change, Snapshots
from graphcoder.workspace.undo import Plan, plan_revert, restore

_ADOPTED = ("needs_plan", "plan", "subtask", "subtask_start", "review")


async def apply(state: State, graph: working.Subgraph) -> State:
    record, snapshots = state["turn"]["attempts"], snapshots_of(state)
    number, root = record["winner"], Path(record["origin"])
    winner = record["each"][number - 1]
    child = cast(State, (await working.stored(graph, winner["key"])).values)
    await _clear_away(record)
    begun = await _begun(record)
    plan, change = await asyncio.to_thread(_planned, snapshots, root, winner, begun)
    if problems := plan.conflicts | plan.blocked:
        return _conflict(number, list(problems), is_begun=begun is not None)
    # After a kill from here on, the journal knows how the files were.
    async with control().journal.running(_key(record), {"change": change}):
        await asyncio.to_thread(restore, snapshots, root, plan.files, winner["folders"])
    if change:
        emit(Notice(text=f"Attempt {number} is applied."))
    if unstored := ", ".join(winner["unstored"]):
        emit(Notice(text=f"Left out, as ignored or over 10 MB: {unstored}"))
    update = combined(_conversation(state, child), recorded(state, "call", change))
    update = combined(update, {"turn": {"attempts": record | Attempts(applied=True, closed=True)}})
    return combined(update, _verdict(state, applied(state, update), winner))


async def abandon(state: State) -> State:
    """Give up unfinished attempts. What they spent counts, and their diffs can still be shown."""
    if not is_open(earlier := state.get("turn", {}).get("attempts")):
        if are_due(earlier):  # A kill may have come while the copies were being made.
            await asyncio.to_thread(places.remove_copies, control().folder)
        return {}
    update = await read_back(state, working.reader())
    record = update["turn"]["attempts"]
    await _clear_away(record)
    each = list(map(unasked, record["each"]))
    closed = record | Attempts(each=each, closed=True, asking=0, due=[])
    await places.remove_checkpoints(closed)
    half_applied = recorded(state, "call", await _begun(record))
    return combined(update, half_applied, {"turn": {"attempts": closed}})


async def _clear_away(record: Attempts) -> None:
    for attempt in record["each"]:
        owner = background.part_of(thread_id(), attempt["key"])
        await background.stop_all(owner)
        await pool.release(owner)
    await asyncio.to_thread(places.remove_copies, control().folder)


def _key(record: Attempts) -> str:
    return f"apply:{record['each'][record['winner'] - 1]['key']}"


async def _begun(record: Attempts) -> Change | None:
    """What a process that died while it applied the winner had set out to do."""
    entry = await control().journal.read(_key(record)) if record["winner"] else None
    return cast(Change, entry["change"]) if entry else None


def _planned(
    snapshots: Snapshots, root: Path, winner: Attempt, begun: Change | None
) -> tuple[Plan, Change | None]:
    """Doing a change is taking its opposite back, which merges with the user's edits."""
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
    return plan, pinned(snapshots, files, folders) if files or folders else None


def _conflict(number: int, paths: list[str], *, is_begun: bool) -> State:
    names = one_line(storable(", ".join(paths)), 500)
    outcome = "It is only partly applied" if is_begun else "Nothing was applied"
    cause = f"Attempt {number} passed, but conflicts with edits made meanwhile to {names}."
    remedy = (
        f"Set those edits aside and resume, or take what you need from `diff --attempt {number}`."
    )
    return {"loop": stopped("error", f"{cause} {outcome}.", remedy)}


def _conversation(state: State, child: State) -> State:
    setup = child["setup"]
    own = child["messages"][len(state["messages"]) :]
    turn: Any = {key: value for key, value in child["turn"].items() if key in _ADOPTED}
    return {
        "messages": places.relocated(own, setup["workspace"], setup["copy"]["origin"]),
        "view": replacing(state["view"], child["view"]),
        "turn": turn,
    }


def _verdict(before: State, state: State, winner: Attempt) -> State:
    """Only checks that ran in the workspace verify it.

    Those in the copy may have rested on what is not applied, such as a build's output, or have
    been run by a daemon, such as Docker's, which sees the original.
    """
    commands = [check["command"] for check in winner["checks"]]
    named = list(settings_of(state).checks)
    if effects_in_scope(before) or before["turn"]["blind"] or (named and named != commands):
        # There is more to answer for than the attempt knew of, so checks and review begin anew.
        return {}
    if not commands:
        return {"loop": stopped("done", "")}
    emit(Notice(text="Checking it again, in the workspace."))
    return run_again(state, commands)
