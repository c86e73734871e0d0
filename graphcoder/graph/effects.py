"""Runs a call that has effects at most once, between two snapshots, and records what changed."""

import asyncio
from collections.abc import Awaitable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypeVar

from graphcoder.graph import history
from graphcoder.graph.context.request import Conversation
from graphcoder.graph.hooks.tool_hooks import ToolHooks
from graphcoder.graph.node_state import combine
from graphcoder.graph.run import Run
from graphcoder.graph.state import Turn, Update
from graphcoder.graph.tool_call import NOT_RUN, Call, PreparedCall
from graphcoder.storage.database import ELSEWHERE, Entry
from graphcoder.text import storable
from graphcoder.tools.base import ToolResult
from graphcoder.verify.changes import Effect, Source
from graphcoder.workspace.commands import background
from graphcoder.workspace.files import changed_after, remove_temporaries
from graphcoder.workspace.snapshots.history import Change

T = TypeVar("T")

_UNKNOWN = (
    "Outcome unknown: graphcoder was stopped while this call ran, and has not run it again. "
    "Check what it did before you repeat it."
)
_CRASHED = "Some files changed around a crash, and not all of them may be the agent's work."


@dataclass(frozen=True)
class EffectRecorder:
    """Each method returns the update that adds what it found to the thread's effects.

    A journal entry holds the snapshot `before` its call, the `only` paths that it covers, and the
    update for what changed `meanwhile`. The call's `result` and its whole `update` follow.
    """

    run: Run
    turn: Turn

    async def perform(
        self, prepared: PreparedCall, conversation: Conversation, hooks: ToolHooks
    ) -> tuple[ToolResult, Update]:
        """Run the call and the hooks that follow it, unless the journal shows that it has run."""
        call, journal = prepared.call, self.run.control.journal
        if recovered := await self.recover(call):
            return recovered
        entry = await asyncio.to_thread(self._snapshot_before, prepared, hooks.follow(prepared))
        if self.run.control.cancelled:
            return ToolResult(NOT_RUN, ok=False), entry["meanwhile"]
        async with journal.running(call.key, entry):
            result = await prepared.execute(conversation)
            entry["result"] = _journalled(result)
            await journal.write(call.key, entry)
            # Before the second snapshot, so that what a formatter does is part of the change.
            result, stop = await hooks.after(prepared, result)
            changed = await self._changed_since(entry["before"], entry["only"], _source(call))
            entry["result"] = _journalled(result)
            entry["update"] = combine(entry["meanwhile"], changed, stop)
            await journal.write(call.key, entry)
        return result, entry["update"]

    async def recover(self, call: Call) -> tuple[ToolResult, Update] | None:
        """Return the outcome of a call whose process died before the next checkpoint, if any."""
        journal = self.run.control.journal
        if (entry := await journal.read(call.key)) is None:
            return None
        result = ToolResult(**entry.get("result", {"content": _UNKNOWN, "ok": False}))
        if machine := entry.get(ELSEWHERE):
            # The files here say nothing of what the call did there, and its snapshots are there.
            blind = f"A call was cut short on {machine}, and what it changed there is not known."
            known = entry.get("update", combine(entry["meanwhile"], {"turn": {"blind": blind}}))
            return result, combine(known, {"turn": {"watch": ""}})
        if "update" in entry:
            return result, entry["update"]
        update = await self._changed_since(entry["before"], entry["only"], _source(call))
        await asyncio.to_thread(remove_temporaries, map(Path, entry["only"]))
        for effect in update.get("effects", []):
            # The user may have worked on for days. That is not the agent's doing.
            if late := await asyncio.to_thread(
                self._changed_after, effect, journal.last_alive_ns()
            ):
                effect["after_crash"] = late
                update = combine(update, {"turn": {"blind": _CRASHED}})
        return result, combine(entry["meanwhile"], update)

    async def watch(self, work: Awaitable[T]) -> tuple[T, Update]:
        """Await the work, and record what changes meanwhile as the turn's own. Catch up first."""
        token = self.turn.get("watch") or await asyncio.to_thread(self.run.snapshots.take)
        outcome = await work
        return outcome, await self._changed_since(token, [], "call")

    async def catch_up(self) -> Update:
        """Record what has changed since the last call, if a background command was running."""
        if not (watch := self.turn.get("watch")):
            return {}
        # Asked first, so that a command which ends meanwhile does not lose its last writes.
        still_running = background.running(self.run.owner)
        token, change = await asyncio.to_thread(self.run.snapshots.change_since, watch)
        return self.record("background", change) | {
            "turn": {"watch": token if still_running else ""}
        }

    async def wind_down(self) -> Update:
        """End background commands, unless they are to run on, and record their last changes."""
        if not self.run.control.keeps_commands:
            await background.stop_all(self.run.owner)
        return await self.catch_up()

    def record(self, source: Source, change: Change | None) -> Update:
        if change is None:
            return {}
        number, setup = self.turn["number"], self.run.setup
        effect = Effect(turn=number, workspace=setup["workspace"], source=source, change=change)
        if machine := setup.get("machine"):
            effect["machine"] = machine
        return {"effects": [effect]}

    def _snapshot_before(self, prepared: PreparedCall, has_hooks: bool) -> Entry:
        snapshots, access = self.run.snapshots, prepared.access
        paths = [self.run.policy.workspace.locate(access.target)] if access.kind == "write" else []
        watch = self.turn.get("watch")
        if paths and (watch or has_hooks):
            # Any file may change, so all are looked at. This takes in ours, even if it is ignored.
            snapshots.take(only=paths)
            paths = []
        if not watch:
            return {
                "before": snapshots.take(only=paths),
                "only": [*map(str, paths)],
                "meanwhile": {},
            }
        # One snapshot ends the time between calls and begins this call, so no write is missed.
        token, change = snapshots.change_since(watch)
        return {"before": token, "only": [], "meanwhile": self.record("background", change)}

    async def _changed_since(self, before: str, only: list[str], source: Source) -> Update:
        snapshots, turn = self.run.snapshots, Turn()
        still_running = background.running(self.run.owner)
        token, change = await asyncio.to_thread(snapshots.change_since, before, [*map(Path, only)])
        if still_running:
            turn["watch"] = await asyncio.to_thread(snapshots.take) if only else token
        elif self.turn.get("watch"):
            turn["watch"] = ""
        if snapshots.limitation and not only and not self.turn["blind"]:
            turn["blind"] = snapshots.limitation
        return combine(self.record(source, change), {"turn": turn} if turn else {})

    def _changed_after(self, effect: Effect, moment_ns: int) -> list[str]:
        root, files = Path(effect["workspace"]), self.run.snapshots.files(effect["change"])
        return [storable(file.path) for file in files if changed_after(root / file.path, moment_ns)]


def _source(call: Call) -> Source:
    return "check" if call.is_check else "call"


def _journalled(result: ToolResult) -> Entry:
    return asdict(result) | {"content": history.clean(result.content), "diff": "", "streams": None}
