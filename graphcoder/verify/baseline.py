"""Runs a check on a copy of the project as it was before the change."""

import asyncio
import math

from graphcoder.errors import ActionError
from graphcoder.policy.policy import Policy
from graphcoder.verify.changes import ChangeSet
from graphcoder.verify.failures import Baseline, read_failure
from graphcoder.workspace.commands import background
from graphcoder.workspace.copies.baseline import Work, fill_as_before, run_in, temporary_copy
from graphcoder.workspace.copies.copy import Budget, Copy


async def run_baseline(
    command: str, changes: ChangeSet, policy: Policy, owner: str, checks_began: float | None
) -> Baseline:
    """Return how the command goes on the old code. Raises ActionError if that cannot be known."""
    if changes.blind:
        raise ActionError("not all of the turn's changes are known")
    if background.running(owner):
        raise ActionError("a background command is running, and may serve the changed code")
    work = await asyncio.to_thread(_work_to_take_back, changes, checks_began)
    needs_python = any(file.path.endswith(".py") for file in work.files)
    if policy.workspace.origin:
        # An attempt has left the user's own folder as it was.
        policy, work = policy.of_origin, Work([], {}, began=math.inf, checked=math.inf)
    sandbox, timeout = policy.sandbox, policy.settings.check_timeout

    def fill(copy: Copy, budget: Budget) -> None:
        # The copy lacks just what the check could not read.
        hidden = sandbox.workspace.hidden if sandbox else lambda path: False
        fill_as_before(copy, budget, changes.snapshots, work, hidden)

    async with temporary_copy(policy.workspace.root, sandbox, fill) as copy:
        result = await run_in(
            copy,
            command,
            timeout,
            policy.settings.pass_env,
            sandbox=sandbox,
            thread=owner,
            needs_python=needs_python,
        )
    if result.exit_code is None:
        raise ActionError(f"it timed out after {timeout:g} s")
    if result.ok:
        return "passed"
    return await asyncio.to_thread(read_failure, result.output, result.exit_code)


def _work_to_take_back(changes: ChangeSet, checks_began: float | None) -> Work:
    snapshots, every = changes.snapshots, [effect["change"] for effect in changes.effects]
    own = [effect["change"] for effect in changes.effects if effect["source"] != "check"]
    # What the checks created is no change of the turn's, but was not there before it either.
    files = {file.path: file for file in snapshots.net(every) if file.before is None}
    files |= {file.path: file for file in changes.files()}
    return Work(
        list(files.values()),
        snapshots.folders(every),
        began=changes.began or math.inf,
        checked=checks_began or math.inf,
        unstored=snapshots.unstored(own),
    )
