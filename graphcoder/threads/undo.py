"""Undo and redo, a turn at a time.

The files change first and the thread second. After a kill between the two, the same command
finishes the job: it finds the files as they should be, and the journal knows how they were.
"""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from langchain_core.messages import AnyMessage

from graphcoder.errors import GraphcoderError
from graphcoder.graph import history
from graphcoder.graph.state import Later, Mark, State, Undo, View, replacing, rewind
from graphcoder.storage.store import ThreadStore, this_machine
from graphcoder.text import one_line, storable
from graphcoder.threads.thread import Thread, first_task, hold
from graphcoder.threads.turns import (
    StoredTurn,
    TurnFiles,
    other_gaps,
    other_machine,
    other_machines,
    turn_files,
    turns_of,
    workspace_of,
)
from graphcoder.workspace.commands import background
from graphcoder.workspace.snapshots.compare import FileChange
from graphcoder.workspace.snapshots.history import Change, Snapshots
from graphcoder.workspace.undo import Plan, plan_revert, restore

Verb = Literal["undo", "redo"]

_TURN = "undone_turn"
_MOST_NAMED = 20


@dataclass(frozen=True, kw_only=True)
class Report:
    verb: Verb
    thread: str
    turn: int
    task: str
    files: Sequence[FileChange]
    conversation: bool
    """Whether the conversation moved along with the files."""
    overridden: Sequence[str] = ()
    only_copies: Sequence[str] = ()
    doubtful: Sequence[str] = ()
    gaps: Sequence[str] = ()


async def undo(
    store: ThreadStore, thread_id: str, *, files_only: bool = False, force: bool = False
) -> Report:
    async with hold(store, thread_id) as thread:
        await background.stop_all(thread_id)
        state, closing = await thread.with_calls_closed("Not run: the user undid this turn.")
        turns = turns_of(state)
        turn = _next_to_undo(turns, files_only)
        mark, root, work = turn.mark, Path(turn.workspace), TurnFiles()
        if not turn.files_are_undone:
            if (machines := other_machines(turn.effects)) and not force:
                raise _snapshots_elsewhere("undo", turn.number, machines)
            snapshots = Snapshots(root, thread.snapshot_key)
            work = await asyncio.to_thread(turn_files, turn, snapshots, doubtful_too=force)
        folders = {path: not made for path, made in work.folders.items()}
        revert = _Revert(thread, "undo", turn.number, root, work.steps, folders, work.only_copies)
        plan = await revert.plan(force=force)
        if closing:
            await thread.write(closing)
        done = Undo(
            order=max((one["order"] for _, one in _undos(state["marks"])), default=0) + 1,
            change=await revert.apply(plan),
            folders={storable(path): exists for path, exists in folders.items()},
            later=None,
        )
        if state["setup"].get("machine"):
            done["machine"] = this_machine()
        update: State
        if files_only:
            # Nothing is left to finish or to check, so a later turn must not inherit this work.
            update = {"turn": {"status": "done", "verified": False, "findings": None}}
            update["messages"] = [_undone_note(turn.number, plan.files)]
        else:
            effects = state.get("effects", [])[mark["effects"] :]
            done["later"] = Later(
                messages=turn.messages, effects=effects, view=state["view"], turn=turn.record
            )
            update = _replace_after(state, mark, _before(turns, state["view"]))
        mark = mark | {"undos": [*mark["undos"], done]}
        await thread.write(update | {"marks": {str(turn.number): mark}})
        return Report(
            verb="undo",
            thread=thread_id,
            turn=turn.number,
            task=first_task(turn.messages, 80),
            files=plan.files,
            conversation=not files_only,
            overridden=list(plan.conflicts),
            only_copies=list(revert.endangered(plan)),
            doubtful=sorted(work.doubtful),
            gaps=[*work.gaps, *_blocked(plan), *other_gaps(turn)],
        )


async def redo(store: ThreadStore, thread_id: str, *, force: bool = False) -> Report:
    async with hold(store, thread_id) as thread:
        state, closing = await thread.with_calls_closed("Not run: the user redid a turn.")
        if not (undos := _undos(state["marks"])):
            raise GraphcoderError("There is nothing to redo.", "Redo takes back an undo.")
        number, done = max(undos, key=lambda pair: pair[1]["order"])
        mark, later = state["marks"][str(number)], done["later"]
        if machine := (done["change"] or done["folders"]) and other_machine(done):
            if not force:
                raise _snapshots_elsewhere("redo", number, machine)
            done = done | {"change": None, "folders": {}}
        # The effects, which say where the turn worked, may have left the thread along with it.
        effects = later["effects"] if later else state.get("effects", [])
        root = Path(workspace_of(mark, [one for one in effects if one["turn"] == number]))
        snapshots = Snapshots(root, thread.snapshot_key)
        steps = await asyncio.to_thread(snapshots.files, done["change"]) if done["change"] else []
        folders = {path: not exists for path, exists in done["folders"].items()}
        revert = _Revert(thread, "redo", number, root, steps, folders)
        plan = await revert.plan(force=force)
        if closing:
            await thread.write(closing)
        await revert.apply(plan)

        mark = mark | {"undos": mark["undos"][:-1]}
        mark.pop("forced", None)
        if overwritten := [file for file in plan.files if file.path in plan.conflicts]:
            mark["forced"] = await asyncio.to_thread(snapshots.pin, overwritten, {})
        if later:
            update = _replace_after(state, mark, later)
        else:
            update = {"messages": [history.note(f"The user redid turn {number}'s file changes.")]}
        await thread.write(update | {"marks": {str(number): mark}})
        messages = later["messages"] if later else state["messages"][mark["messages"] :]
        return Report(
            verb="redo",
            thread=thread_id,
            turn=number,
            task=first_task(messages, 80),
            files=plan.files,
            conversation=later is not None,
            overridden=list(plan.conflicts),
            gaps=_blocked(plan) + ([f"the files on {machine}"] if machine else []),
        )


def _undos(marks: Mapping[str, Mark]) -> list[tuple[int, Undo]]:
    return [(int(number), done) for number, mark in marks.items() for done in mark["undos"]]


def _next_to_undo(turns: Sequence[StoredTurn], files_only: bool) -> StoredTurn:
    for turn in reversed(turns):
        if not (files_only and turn.files_are_undone):
            return turn
    raise GraphcoderError("There is nothing to undo.", "Every turn of this thread is undone.")


def _undone_note(number: int, files: Sequence[FileChange]) -> AnyMessage:
    names = one_line(", ".join(file.path for file in files), 1000) or "none"
    note = history.note(
        f"The user undid the file changes of turn {number}: {names}. "
        "Read those files again before you rely on them."
    )
    note.response_metadata[_TURN] = number
    return note


def _before(turns: Sequence[StoredTurn], now: View) -> Later:
    """Return what takes the last turn's place once it is undone."""
    *earlier, last = turns
    # The model must still know that the files of an earlier turn were undone.
    undone = {turn.number for turn in earlier if turn.files_are_undone}
    notes = [message for message in last.messages if message.response_metadata.get(_TURN) in undone]
    view = last.view_before(now) if earlier else {}
    return Later(messages=notes, effects=[], view=view, turn=last.mark["previous"])


def _replace_after(state: State, mark: Mark, later: Later) -> State:
    """Return the update that puts `later` in the place of all that follows the mark."""
    return {
        "messages": [rewind(mark["messages"]), *later["messages"]],
        "effects": [rewind(mark["effects"]), *later["effects"]],
        "view": replacing(state.get("view", {}), later["view"]),
        "turn": replacing(state.get("turn", {}), later["turn"]),
    }


@dataclass(frozen=True)
class _Revert:
    """The file side of an undo or a redo."""

    thread: Thread
    verb: Verb
    turn: int
    root: Path
    steps: Sequence[FileChange]
    """The changes to take back."""
    folders: Mapping[str, bool]
    """Whether each folder should exist afterwards."""
    only_copies: Mapping[str, str] = field(default_factory=dict)
    """Why taking a path back may destroy something for good."""

    async def plan(self, *, force: bool) -> Plan:
        """Work out what to write. Unless forced, raise GraphcoderError if that would lose work."""
        if self.steps and not self.root.is_dir():
            raise GraphcoderError(f"The folder {self.root} is gone.", "Move it back first.")
        snapshots = Snapshots(self.root, self.thread.snapshot_key)
        plan = await asyncio.to_thread(plan_revert, snapshots, self.root, self.steps)
        if (plan.conflicts or plan.blocked or self.endangered(plan)) and not force:
            raise self._conflict(plan)
        return plan

    async def apply(self, plan: Plan) -> Change | None:
        """Write the files, and return the record of what changed."""
        thread, snapshots = self.thread, Snapshots(self.root, self.thread.snapshot_key)
        checkpoint = (await thread.checkpoint()).config["configurable"]
        key = f"{self.verb}:{checkpoint['checkpoint_id']}"
        files = {file.path: file for file in plan.files}
        if (interrupted := await thread.journal.read(key)) and interrupted["change"]:
            earlier = await asyncio.to_thread(snapshots.files, interrupted["change"])
            files = {file.path: file for file in earlier} | files
        change = await asyncio.to_thread(snapshots.pin, [*files.values()], {}) if files else None
        async with thread.journal.running(key, {"change": change}):
            await asyncio.to_thread(restore, snapshots, self.root, plan.files, self.folders)
        return change

    def endangered(self, plan: Plan) -> dict[str, str]:
        paths = (file.path for file in plan.files)
        return {path: self.only_copies[path] for path in paths if path in self.only_copies}

    def _conflict(self, plan: Plan) -> GraphcoderError:
        endangered = self.endangered(plan)
        reasons = endangered | plan.conflicts | plan.blocked
        problems = [f"\n  {path}: {why}" for path, why in reasons.items()]
        if len(problems) > _MOST_NAMED:
            problems[_MOST_NAMED:] = [f"\n  and {len(problems) - _MOST_NAMED:,} more"]
        opposite = "redo" if self.verb == "undo" else "undo"
        cause = "it conflicts with other edits"
        remedy = f"`{self.verb} --force` overwrites them, and `{opposite}` then brings them back."
        if endangered:
            cause = "it could destroy the only copy of a file"
            remedy = "Move what you need to a safe place, then run `undo --force`."
        return GraphcoderError(
            f"Cannot {self.verb} turn {self.turn} of thread {self.thread.id}: {cause}. "
            "Nothing was changed." + "".join(problems),
            remedy,
        )


def _blocked(plan: Plan) -> list[str]:
    return [f"{path} ({why})" for path, why in plan.blocked.items()]


def _snapshots_elsewhere(verb: Verb, number: int, machines: str) -> GraphcoderError:
    return GraphcoderError(
        f"Cannot {verb} turn {number} here: its snapshots are on {machines}. Nothing was changed.",
        f"Run it there. Or `{verb} --force` leaves the files that were changed there as they are.",
    )
