"""Runs a check in the workspace as Bash does, and gets its tests' results besides."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from graphcoder.errors import ActionError
from graphcoder.policy.policy import Policy
from graphcoder.tools.base import Tool, ToolContext, ToolResult
from graphcoder.verify.lab import reporters_for
from graphcoder.verify.suite import CANNOT_START, SuiteRun
from graphcoder.workspace.sandbox.blocked import Blocked


def observed(bash: Tool[Any], policy: Policy, keep: Callable[[SuiteRun], None]) -> Tool[Any]:
    """Return a Bash tool that also hands `keep` each run, with its whole output."""

    async def run(arguments: Any, ctx: ToolContext) -> ToolResult:
        reporters = await asyncio.to_thread(reporters_for, "check", policy, ctx.owner)
        await asyncio.to_thread(reporters.install)
        outputs: list[str] = []

        def adjust(usual: dict[str, str]) -> dict[str, str]:
            return reporters.environment(ctx.adjust(usual))

        began = time.monotonic()
        watched = replace(ctx, adjust=adjust, on_output=outputs.append)
        try:
            result = await bash.run(arguments, watched)
        except ActionError as error:
            keep(SuiteRun(CANNOT_START, str(error), None))
            raise
        seconds, output = time.monotonic() - began, "".join(outputs)
        output += "" if result.ok else str(Blocked(tuple(result.blocked)))
        tests = await asyncio.to_thread(reporters.read, output)
        keep(SuiteRun(result.exit_code, output, tests, seconds))
        return result

    return replace(bash, run=run)
