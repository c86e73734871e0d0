"""The file side of undo and redo.

The files change first and the thread second. After a kill between the two, the same command
finishes the job: it finds the files as they should be, and the journal knows how they were.
"""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from graphcoder.errors import GraphcoderError
from graphcoder.graph.state import State
from graphcoder.threads.opening import Thread
from graphcoder.workspace.snapshots.compare import FileChange
from graphcoder.workspace.snapshots.history import Change, Snapshots
from graphcoder.workspace.undo import Plan, plan_revert, restore

_MOST_NAMED = 20


@dataclass(frozen=True)
class Reversal:
    verb: Literal["undo", "redo"]
    turn: int
    root: Path
    steps: Sequence[FileChange]
    """The changes to take back."""
    folders: Mapping[str, bool]
    """Whether each should exist afterwards."""
    only_copies: Mapping[str, str] = field(default_factory=dict)
    """Why taking a path back may destroy something for good."""

    def endangered(self, plan: Plan) -> dict[str, str]:
        paths = (file.path for file in plan.files)
        return {path: self.only_copies[path] for path in paths if path in self.only_copies}


async def reverse(
    thread: Thread, job: Reversal, settling: State, *, force: bool
) -> tuple[Plan, Change | None]:
    """What was done, and its record. `settling` is stored only if the job goes ahead."""
    if job.steps and not job.root.is_dir():
        raise GraphcoderError(f"The folder {job.root} is gone.", "Move it back first.")
    snapshots = Snapshots(job.root, thread.id)
    plan = await asyncio.to_thread(plan_revert, snapshots, job.root, job.steps)
    if (plan.conflicts or plan.blocked or job.endangered(plan)) and not force:
        raise _conflict(thread.id, job, plan)
    if settling:
        await thread.write(settling)

    checkpoint = (await thread.graph.aget_state(thread.config)).config["configurable"]
    key = f"{job.verb}:{checkpoint['checkpoint_id']}"
    files = {file.path: file for file in plan.files}
    if (interrupted := await thread.journal.read(key)) and interrupted["change"]:
        earlier = await asyncio.to_thread(snapshots.files, interrupted["change"])
        files = {file.path: file for file in earlier} | files
    change = await asyncio.to_thread(as_change, snapshots, [*files.values()]) if files else None
    async with thread.journal.running(key, {"change": change}):
        await asyncio.to_thread(restore, snapshots, job.root, plan.files, job.folders)
    return plan, change


def as_change(snapshots: Snapshots, files: Sequence[FileChange]) -> Change:
    before = snapshots.pin({file.path: file.before for file in files})
    after = snapshots.pin({file.path: file.after for file in files})
    return Change(before=before, after=after, count=len(files), paths=[], unstored=[])


def _conflict(thread: str, job: Reversal, plan: Plan) -> GraphcoderError:
    endangered = job.endangered(plan)
    reasons = endangered | plan.conflicts | plan.blocked
    problems = [f"\n  {path}: {why}" for path, why in reasons.items()]
    if len(problems) > _MOST_NAMED:
        problems[_MOST_NAMED:] = [f"\n  and {len(problems) - _MOST_NAMED:,} more"]
    opposite = "redo" if job.verb == "undo" else "undo"
    cause = "it conflicts with other edits"
    remedy = f"`{job.verb} --force` overwrites them, and `{opposite}` then brings them back."
    if endangered:
        cause = "it could destroy the only copy of a file"
        remedy = "Move what you need to a safe place, then run `undo --force`."
    return GraphcoderError(
        f"Cannot {job.verb} turn {job.turn} of thread {thread}: {cause}. Nothing was changed."
        + "".join(problems),
        remedy,
    )
