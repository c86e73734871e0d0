"""Runs a change's checks without the graph: no model, no thread, and nobody to ask."""

import asyncio
import time
from dataclasses import dataclass, replace

from graphcoder.storage.store import local_folder
from graphcoder.tools.base import ToolContext
from graphcoder.tools.shell import BASH, Bash
from graphcoder.verify.changes import Effect
from graphcoder.verify.checks import CheckRun, Execution, Verifier, conclude
from graphcoder.verify.detect import command_to_run, usual_check


@dataclass(frozen=True)
class Report:
    verified: bool
    checks: list[CheckRun]


async def run_checks(verifier: Verifier, *, rechecked: bool = False) -> Report:
    """Run the named checks, or else the usual one. Calling this is the approval to run them."""
    commands = list(verifier.policy.settings.checks)
    if not commands:
        usual, _ = await usual_check(verifier.policy.workspace)
        commands = [usual] if usual else []
    began, earlier = time.time(), len(verifier.changes.effects)
    checks = []
    for command in commands:
        execution, effects = await _execute(verifier, command)
        changes = replace(verifier.changes, effects=[*verifier.changes.effects, *effects])
        verifier = replace(verifier, changes=changes)
        checks.append(await verifier.judge(execution, began))
    during = verifier.changes.effects[earlier:]
    verdict = await asyncio.to_thread(
        conclude, checks, verifier.changes, during, verifier.notify, rechecked=rechecked
    )
    if verdict == "run_again":
        return await run_checks(verifier, rechecked=True)
    return Report(verdict == "verified", checks)


async def _execute(verifier: Verifier, command: str) -> tuple[Execution, list[Effect]]:
    """Run the command as the Bash tool does, between two snapshots."""
    policy, snapshots = verifier.policy, verifier.changes.snapshots
    as_run = command_to_run(command, policy.settings)
    context = ToolContext(
        workspace=policy.workspace,
        owner=verifier.owner,
        folder=local_folder(verifier.owner),
        passed_variables=policy.settings.pass_env,
        sandbox=policy.sandbox,
    )
    before = await asyncio.to_thread(snapshots.take)
    timeout = policy.settings.check_timeout * 1000
    result = await BASH.run(Bash(command=as_run, timeout=timeout), context)
    _, change = await asyncio.to_thread(snapshots.change_since, before)
    output = result.content[: result.output_chars]
    execution = Execution(command, as_run, result.ok, result.exit_code, output)
    root = str(policy.workspace.root)
    return execution, [
        Effect(turn=0, workspace=root, source="check", change=change)
    ] if change else []
