"""Undo and redo, a turn at a time."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from langchain_core.messages import AnyMessage

from graphcoder.errors import GraphcoderError
from graphcoder.graph import history
from graphcoder.graph.state import Later, Mark, State, Undo, View, replacing, rewind
from graphcoder.storage.machine import this_machine
from graphcoder.text import ATTACHMENT, one_line, storable
from graphcoder.threads import elsewhere
from graphcoder.threads.opening import hold
from graphcoder.threads.reversal import Reversal, as_change, reverse
from graphcoder.threads.turn_files import (
    TurnFiles,
    other_gaps,
    snapshots_for,
    turn_files,
    workspace_of,
)
from graphcoder.workspace.commands import background
from graphcoder.workspace.snapshots.compare import FileChange
from graphcoder.workspace.undo import Plan

_TURN = "undone_turn"


@dataclass(frozen=True, kw_only=True)
class Report:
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


async def undo(thread_id: str, *, files_only: bool = False, force: bool = False) -> Report:
    async with hold(thread_id) as thread:
        await background.stop_all(thread_id)
        state, settling = await thread.settled("Not run: the user undid this turn.")
        number = _next_to_undo(state, files_only)
        mark = state["marks"][str(number)]
        snapshots = snapshots_for(state, number, thread_id)
        work = TurnFiles()
        if not _files_are_undone(state, number):
            if (machines := elsewhere.machines_of(state, [number])) and not force:
                raise elsewhere.refusal("undo", number, machines)
            work = await asyncio.to_thread(turn_files, state, number, snapshots, doubtful_too=force)
        folders = {path: not made for path, made in work.folders.items()}
        root = Path(workspace_of(state, number))
        job = Reversal("undo", number, root, work.steps, folders, work.only_copies)
        plan, change = await reverse(thread, job, settling, force=force)

        later = None if files_only else _later(state, mark)
        order = max((done["order"] for _, done in _undos(state)), default=0) + 1
        done = Undo(order=order, change=change, folders=_storable_keys(folders), later=later)
        if state["setup"].get("machine"):
            done["machine"] = this_machine()
        update = _told(state, number, plan.files) if files_only else _rewound(state, number)
        mark = mark | {"undos": [*mark["undos"], done]}
        await thread.write(update | {"marks": {str(number): mark}})
        return Report(
            thread=thread_id,
            turn=number,
            task=_task(state["messages"][mark["messages"] :]),
            files=plan.files,
            conversation=not files_only,
            overridden=list(plan.conflicts),
            only_copies=list(job.endangered(plan)),
            doubtful=sorted(work.doubtful),
            gaps=[*work.gaps, *_blocked(plan), *other_gaps(state, number)],
        )


async def redo(thread_id: str, *, force: bool = False) -> Report:
    async with hold(thread_id) as thread:
        state, settling = await thread.settled("Not run: the user redid a turn.")
        if not (undos := _undos(state)):
            raise GraphcoderError("There is nothing to redo.", "Redo takes back an undo.")
        number, done = max(undos, key=lambda pair: pair[1]["order"])
        mark = state["marks"][str(number)]
        if machine := (done["change"] or done["folders"]) and elsewhere.other_machine(done):
            if not force:
                raise elsewhere.refusal("redo", number, machine)
            done = done | {"change": None, "folders": {}}
        # The effects, which say where the turn worked, have left the thread along with it.
        whole = state | State(effects=done["later"]["effects"]) if done["later"] else state
        snapshots = snapshots_for(whole, number, thread_id)
        steps = await asyncio.to_thread(snapshots.files, done["change"]) if done["change"] else []
        folders = {path: not exists for path, exists in done["folders"].items()}
        job = Reversal("redo", number, Path(workspace_of(whole, number)), steps, folders)
        plan, _ = await reverse(thread, job, settling, force=force)

        mark = mark | {"undos": mark["undos"][:-1]}
        mark.pop("forced", None)
        if overwritten := [file for file in plan.files if file.path in plan.conflicts]:
            mark["forced"] = await asyncio.to_thread(as_change, snapshots, overwritten)
        if later := done["later"]:
            update = _restored(state, mark, later)
        else:
            update = {"messages": [history.note(f"The user redid turn {number}'s file changes.")]}
        await thread.write(update | {"marks": {str(number): mark}})
        return Report(
            thread=thread_id,
            turn=number,
            task=_task(later["messages"] if later else state["messages"][mark["messages"] :]),
            files=plan.files,
            conversation=later is not None,
            overridden=list(plan.conflicts),
            gaps=_blocked(plan) + ([f"the files on {machine}"] if machine else []),
        )


def _blocked(plan: Plan) -> list[str]:
    return [f"{path} ({why})" for path, why in plan.blocked.items()]


def _undos(state: State) -> list[tuple[int, Undo]]:
    return [(int(n), done) for n, mark in state["marks"].items() for done in mark["undos"]]


def _files_are_undone(state: State, number: int) -> bool:
    return bool(state["marks"][str(number)]["undos"])


def _next_to_undo(state: State, files_only: bool) -> int:
    for number in range(state.get("turn", {}).get("number", 0), 0, -1):
        if not (files_only and _files_are_undone(state, number)):
            return number
    raise GraphcoderError("There is nothing to undo.", "Every turn of this thread is undone.")


def _told(state: State, number: int, files: Sequence[FileChange]) -> State:
    names = one_line(", ".join(file.path for file in files), 1000) or "none"
    note = history.note(
        f"The user undid the file changes of turn {number}: {names}. "
        "Read those files again before you rely on them."
    )
    note.response_metadata[_TURN] = number
    # Nothing is left to finish or to check, so a later turn must not inherit this one's work.
    return {"messages": [note], "turn": {"status": "done", "verified": False}}


def _later(state: State, mark: Mark) -> Later:
    return Later(
        messages=state["messages"][mark["messages"] :],
        effects=state.get("effects", [])[mark["effects"] :],
        view=state["view"],
        turn=state["turn"],
    )


def _rewound(state: State, number: int) -> State:
    mark = state["marks"][str(number)]
    # The model must still know that the files of an earlier turn were undone.
    notes = [
        message
        for message in state["messages"][mark["messages"] :]
        if (turn := message.response_metadata.get(_TURN, number)) < number
        and _files_are_undone(state, turn)
    ]
    now = state["view"]
    view = mark["view"] | View(system=now["system"], sources=now["sources"], news="")
    return {
        "messages": [rewind(mark["messages"]), *notes],
        "effects": [rewind(mark["effects"])],
        "view": replacing(state["view"], view if number > 1 else {}),
        "turn": replacing(state["turn"], mark["previous"]),
    }


def _restored(state: State, mark: Mark, later: Later) -> State:
    return {
        "messages": [rewind(mark["messages"]), *later["messages"]],
        "effects": [rewind(mark["effects"]), *later["effects"]],
        "view": replacing(state.get("view", {}), later["view"]),
        "turn": replacing(state.get("turn", {}), later["turn"]),
    }


def _task(messages: Sequence[AnyMessage]) -> str:
    task = history.text_of(next(filter(history.is_from_user, messages)))
    return one_line(task.partition(ATTACHMENT)[0][:1000], 80)


def _storable_keys(folders: Mapping[str, bool]) -> dict[str, bool]:
    return {storable(path): exists for path, exists in folders.items()}
