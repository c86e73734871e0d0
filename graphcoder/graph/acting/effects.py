"""Runs a call that has effects: at most once, and between two snapshots."""

import asyncio
from collections.abc import Awaitable
from dataclasses import asdict
from pathlib import Path
from typing import TypeVar

from langchain_core.messages import ToolCall

from graphcoder.graph import history
from graphcoder.graph.acting.calls import Prepared, call_key
from graphcoder.graph.checking.changes import snapshots_of
from graphcoder.graph.control import Cancelled, command_owner, control
from graphcoder.graph.hooking import call_hooks
from graphcoder.graph.state import Effect, Source, State, applied, combined
from graphcoder.storage.journal import ELSEWHERE, Entry
from graphcoder.text import storable
from graphcoder.tools.base import ToolResult
from graphcoder.workspace.commands import background
from graphcoder.workspace.files import changed_after, remove_temporaries
from graphcoder.workspace.snapshots.history import Change

T = TypeVar("T")

NOT_RUN = "Cancelled by the user. It did not run."
_UNKNOWN = (
    "Outcome unknown: graphcoder was stopped while this call ran, and has not run it again. "
    "Check what it did before you repeat it."
)
_CRASHED = "Some files changed around a crash, and not all of them may be the agent's work."


async def perform(state: State, call: ToolCall, prepared: Prepared) -> tuple[ToolResult, State]:
    """The result, and the update that records which files changed."""
    if recovered := await recover(state, call):
        return recovered
    is_write = prepared.access.kind == "write"
    entry = await asyncio.to_thread(_before, state, prepared)
    meanwhile = entry["meanwhile"]
    if control().cancelled:
        return ToolResult(NOT_RUN, ok=False), meanwhile
    journal, key = control().journal, call_key(state, call)
    async with journal.running(key, entry):
        # A write cannot be stopped half way, and is soon over.
        result = await (prepared.run() if is_write else run_cancellably(prepared))
        entry["result"] = _journalled(result)
        await journal.write(key, entry)
        # Before the second snapshot, so that what a formatter does is part of the call's change.
        result, stop = await call_hooks.after(state, call, prepared, result)
        entry["result"] = _journalled(result)
        entry["update"] = combined(meanwhile, await _what_changed(state, entry), stop)
        await journal.write(key, entry)
    return result, entry["update"]


async def watching(state: State, work: Awaitable[T]) -> tuple[T, State]:
    """Also gives the update that records which files changed meanwhile, as the turn's work."""
    earlier = await catch_up(state)
    state = applied(state, earlier)
    token = state["turn"].get("watch") or await asyncio.to_thread(snapshots_of(state).take)
    outcome = await work
    return outcome, combined(earlier, await _what_changed(state, {"before": token, "only": []}))


async def recover(state: State, call: ToolCall) -> tuple[ToolResult, State] | None:
    """The outcome of a call that began in a process which died before it was checkpointed."""
    journal = control().journal
    entry = await journal.read(call_key(state, call))
    if entry is None:
        return None
    result = ToolResult(**entry["result"]) if "result" in entry else ToolResult(_UNKNOWN, ok=False)
    if machine := entry.get(ELSEWHERE):
        # The files here say nothing of what the call did there, and its snapshots are there too.
        blind = f"A call was cut short on {machine}, and what it changed there is not known."
        known = entry.get("update", combined(entry["meanwhile"], {"turn": {"blind": blind}}))
        return result, combined(known, {"turn": {"watch": ""}})
    if "update" in entry:
        return result, entry["update"]
    update = await _what_changed(state, entry)
    await asyncio.to_thread(remove_temporaries, map(Path, entry["only"]))
    for effect in update.get("effects", []):
        # The user may have worked on for days. That is not the agent's doing.
        if late := await asyncio.to_thread(_changed_late, state, effect, journal.last_alive_ns()):
            effect["after_crash"] = late
            update = combined(update, {"turn": {"blind": _CRASHED}})
    return result, combined(entry["meanwhile"], update)


async def settle(state: State, otherwise: str | None) -> State:
    """Answer the open calls that ran before a crash, and with `otherwise` those that did not."""
    update: State = {}
    for call in history.unanswered(state.get("messages", [])):
        if recovered := await recover(state, call):
            result, changes = recovered
            if result.follow_up and not otherwise:
                continue  # The tools node takes it from the journal, and follows it up.
        elif otherwise:
            result, changes = ToolResult(otherwise, ok=False, refused=True), {}
        else:
            continue
        update = combined(update, changes, {"messages": [history.result_message(call, result)]})
    return update


async def run_cancellably(prepared: Prepared) -> ToolResult:
    try:
        with control().cancellable():
            return await prepared.run()
    except Cancelled as stop:
        output = f" Its output so far:\n{stop.output}" if stop.output.strip() else ""
        return ToolResult(f"Cancelled by the user before it finished.{output}", ok=False)


async def wind_down(state: State) -> State:
    """At the end of a run: end background commands, if they are to, and record their last work."""
    if not control().keeps_commands:
        await background.stop_all(command_owner())
    update = await catch_up(state)
    if any(effect["change"]["count"] for effect in update.get("effects", [])):
        return combined(update, {"turn": {"verified": False}})
    return update


async def catch_up(state: State) -> State:
    """Record what changed since the last call, if a background command was running."""
    if not (watch := state["turn"].get("watch")):
        return {}
    # Asked first, so that a command which ends meanwhile does not lose its last writes.
    still_running = background.running(command_owner())
    token, change = await asyncio.to_thread(snapshots_of(state).change_since, watch)
    update: State = {"turn": {"watch": token if still_running else ""}}
    return combined(update, recorded(state, "background", change))


def _journalled(result: ToolResult) -> Entry:
    return asdict(result) | {"content": history.clean(result.content), "diff": ""}


def _before(state: State, prepared: Prepared) -> Entry:
    snapshots, access = snapshots_of(state), prepared.access
    paths = [prepared.context.workspace.locate(access.target)] if access.kind == "write" else []
    if not (watch := state["turn"].get("watch")):
        if paths and call_hooks.follows(state, prepared):
            # A hook may change any file. The first snapshot takes in this one, even if ignored.
            snapshots.take(only=paths)
            paths = []
        return {
            "before": snapshots.take(only=paths),
            "only": list(map(str, paths)),
            "meanwhile": {},
        }
    # One snapshot ends the time between calls and begins this call, so that no write is missed.
    if paths:
        snapshots.take(only=paths)
    token, change = snapshots.change_since(watch)
    return {"before": token, "only": [], "meanwhile": recorded(state, "background", change)}


async def _what_changed(state: State, entry: Entry) -> State:
    snapshots = snapshots_of(state)
    only = [Path(path) for path in entry["only"]]
    still_running = background.running(command_owner())
    token, change = await asyncio.to_thread(snapshots.change_since, entry["before"], only)
    source: Source = "check" if history.ends_with_check(state["messages"]) else "call"
    update = recorded(state, source, change)
    if still_running:
        update["turn"] = {"watch": await asyncio.to_thread(snapshots.take) if only else token}
    elif state["turn"].get("watch"):
        update["turn"] = {"watch": ""}
    if snapshots.limitation and not only and not state["turn"]["blind"]:
        update = combined(update, {"turn": {"blind": snapshots.limitation}})
    return update


def _changed_late(state: State, effect: Effect, moment_ns: int) -> list[str]:
    root = Path(effect["workspace"])
    files = snapshots_of(state).files(effect["change"])
    return [storable(file.path) for file in files if changed_after(root / file.path, moment_ns)]


def recorded(state: State, source: Source, change: Change | None) -> State:
    if change is None:
        return {}
    turn, workspace = state["turn"]["number"], state["setup"]["workspace"]
    effect = Effect(turn=turn, workspace=workspace, source=source, change=change)
    if machine := state["setup"].get("machine"):
        effect["machine"] = machine
    return {"effects": [effect]}
