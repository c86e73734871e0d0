"""The reviewer's Bash, whose every command runs in a sandbox, on a copy that is thrown away."""

import asyncio
from dataclasses import replace

from graphcoder.errors import ActionError
from graphcoder.policy.access import Access
from graphcoder.policy.policy import Policy
from graphcoder.text import clip_middle
from graphcoder.tools.base import Tool, ToolContext, ToolResult
from graphcoder.tools.lenient import LenientArguments
from graphcoder.workspace.copies.copy import can_mount
from graphcoder.workspace.copies.temporary import run_in, temporary_copy
from graphcoder.workspace.sandbox.bounds import Sandbox

_LONGEST_OUTPUT = 10_000


class Trial(LenientArguments):
    command: str


def can_try(policy: Policy, *, yes: bool) -> bool:
    """Return whether the reviewer gets its Bash, which never asks. Reads the disk.

    A sandbox that is weaker than bubblewrap will do only where other commands run unasked in it.
    """
    is_unasked = yes or policy.mode in ("auto", "bypassPermissions")
    return can_mount(policy.workspace.root) or (is_unasked and policy.means != "none")


def trial_tool(policy: Policy) -> Tool[Trial]:
    async def run(arguments: Trial, ctx: ToolContext) -> ToolResult:
        workspace = replace(policy.workspace, also=())
        means = "bubblewrap" if await asyncio.to_thread(can_mount, workspace.root) else policy.means
        sandbox = Sandbox(workspace, False, (), policy.read_only, means)
        seconds, owner = policy.settings.check_timeout, f"{ctx.owner}/review"
        if not arguments.command.strip():
            raise ActionError("The command is empty. Give the shell command to run.")
        async with temporary_copy(policy.workspace.root, sandbox) as copy:
            result = await run_in(copy, arguments.command, seconds, (), sandbox, owner, ctx.adjust)
        output = clip_middle(result.output, min(ctx.max_chars, _LONGEST_OUTPUT))
        ending = "timed out" if result.exit_code is None else f"exit code {result.exit_code}"
        return ToolResult(f"{output}\n[{ending}]".lstrip(), result.ok, exit_code=result.exit_code)

    return Tool(
        name="Bash",
        description=(
            "Try a counter-example. Each command runs in a fresh copy of the project, "
            "with no network, and all that it changes is thrown away."
        ),
        arguments=Trial,
        access=lambda arguments: Access("run", arguments.command, is_discarded=True),
        run=run,
    )
