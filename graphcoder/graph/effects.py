"""Runs a call that has effects: at most once, and between two snapshots."""

import asyncio
from dataclasses import asdict
from pathlib import Path
from typing import Literal

from langchain_core.messages import ToolCall

from graphcoder.events import Notice
from graphcoder.graph.calls import Prepared
from graphcoder.graph.changes import snapshots_of
from graphcoder.graph.control import Cancelled, control, emit, thread_id
from graphcoder.graph.history import clean, ends_with_check, last_exchange
from graphcoder.graph.state import State, combined
from graphcoder.storage.journal import Entry
from graphcoder.tools.base import ToolResult
from graphcoder.workspace import background
from graphcoder.workspace.snapshots import Change

NOT_RUN = "Cancelled by the user. It did not run."
_UNKNOWN = (
    "Outcome unknown: graphcoder was stopped while this call ran, and has not run it again. "
    "Check what it did before you repeat it."
)


async def perform(state: State, call: ToolCall, prepared: Prepared) -> tuple[ToolResult, State]:
    """The result, and the update that records which files changed."""
    if recovered := await recover(state, call):
        return recovered
    is_write = prepared.access.kind == "write"
    snapshots = snapshots_of(state)
    meanwhile = await catch_up(state)

    def before() -> Entry:
        paths = [prepared.context.workspace.locate(prepared.access.target)] if is_write else []
        return {"before": snapshots.take(only=paths), "only": list(map(str, paths))}

    entry = await asyncio.to_thread(before)
    if control().cancelled:
        return ToolResult(NOT_RUN, ok=False), meanwhile
    await control().journal.begin(_key(state, call), entry)
    result = await (prepared.run() if is_write else run_cancellably(prepared))
    entry |= {"result": asdict(result) | {"content": clean(result.content), "diff": ""}}
    await control().journal.complete(_key(state, call), entry)
    return result, combined(meanwhile, await _what_changed(state, entry))


async def recover(state: State, call: ToolCall) -> tuple[ToolResult, State] | None:
    """The outcome of a call that began in a process which died before it was checkpointed."""
    entry = await control().journal.read(_key(state, call))
    if entry is None:
        return None
    result = ToolResult(**entry["result"]) if "result" in entry else ToolResult(_UNKNOWN, ok=False)
    return result, await _what_changed(state, entry)


async def run_cancellably(prepared: Prepared) -> ToolResult:
    try:
        with control().cancellable():
            return await prepared.run()
    except Cancelled as stop:
        output = f" Its output so far:\n{stop.output}" if stop.output.strip() else ""
        return ToolResult(f"Cancelled by the user before it finished.{output}", ok=False)


async def catch_up(state: State) -> State:
    """Record what changed since the last call, if a background command was running."""
    if not (watch := state["turn"].get("watch")):
        return {}
    # Asked first, so that a command which ends meanwhile does not lose its last writes.
    still_running = background.running(thread_id())
    token, change = await asyncio.to_thread(snapshots_of(state).change_since, watch)
    update: State = {"turn": {"watch": token if still_running else ""}}
    return combined(update, _recorded(state, "background", change))


async def _what_changed(state: State, entry: Entry) -> State:
    snapshots = snapshots_of(state)
    only = [Path(path) for path in entry["only"]]
    still_running = background.running(thread_id())
    token, change = await asyncio.to_thread(snapshots.change_since, entry["before"], only)
    update = _recorded(state, "check" if ends_with_check(state["messages"]) else "call", change)
    if still_running:
        watch = await asyncio.to_thread(snapshots.take) if only else token
        update["turn"] = {"watch": watch}
    if snapshots.limitation and not only and not state["turn"]["blind"]:
        emit(Notice(text=snapshots.limitation))
        update = combined(update, {"turn": {"blind": True}})
    return update


def _recorded(
    state: State, source: Literal["call", "check", "background"], change: Change | None
) -> State:
    if change is None:
        return {}
    turn, workspace = state["turn"]["number"], state["setup"]["workspace"]
    return {"effects": [{"turn": turn, "workspace": workspace, "source": source, "change": change}]}


def _key(state: State, call: ToolCall) -> str:
    """Providers reuse call IDs, so the key is our own ID of the reply and the call's position."""
    reply, _ = last_exchange(state["messages"])
    return f"{reply.id}:{reply.tool_calls.index(call)}" if reply else ""
