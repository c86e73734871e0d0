"""Branches a thread's conversation at the end of a turn."""

import asyncio
from pathlib import Path

from graphcoder.graph import history
from graphcoder.graph.attempts.record import Attempts, is_open
from graphcoder.graph.state import State, View, applied
from graphcoder.storage import images
from graphcoder.threads.opening import hold, recovered_state, require_unused
from graphcoder.threads.turn_files import checked_turn
from graphcoder.tools.base import ToolResult
from graphcoder.workspace.snapshots import store as snapshot_store

_OPEN_CALL = ToolResult("No result: the thread was forked here. It may or may not have run.", False)
_FILES_MOVED_ON = "The files may have changed since this point. Read them again before editing."


async def fork(thread: str, new_thread: str, turn: int | None = None) -> None:
    await require_unused(new_thread)
    state = await recovered_state(thread)
    branch = _up_to(state, checked_turn(state, turn))
    # Left open, a call could run in both threads.
    closed = [history.result_message(c, _OPEN_CALL) for c in history.unanswered(branch["messages"])]
    branch = applied(branch, {"messages": [*closed]})
    if is_open(record := branch["turn"].get("attempts", {})):
        # Their copies stay with the first thread, so this one begins its own.
        branch = applied(branch, {"turn": {"attempts": Attempts(count=record["count"])}})
    workspaces = {mark["workspace"] for mark in branch["marks"].values()}
    workspaces |= {effect["workspace"] for effect in branch.get("effects", [])}
    async with hold(new_thread) as held:
        for workspace in workspaces:
            await asyncio.to_thread(snapshot_store.share, Path(workspace), thread, new_thread)
        await asyncio.to_thread(images.share, thread, new_thread)
        await held.write(branch)


def _up_to(state: State, number: int) -> State:
    marks = {key: mark for key, mark in state["marks"].items() if int(key) <= number}
    whole = state | State(marks=marks, spent={}, setup=state["setup"] | {"grants": []})
    if number == state["turn"]["number"]:
        return whole
    after, now = state["marks"][str(number + 1)], state["view"]
    return whole | State(
        messages=[*state["messages"][: after["messages"]], history.note(_FILES_MOVED_ON)],
        effects=state["effects"][: after["effects"]],
        view=after["view"] | View(system=now["system"], sources=now["sources"], news=""),
        turn=after["previous"],
    )
