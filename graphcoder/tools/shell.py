"""Bash, and the two tools that look after background commands."""

import asyncio
import re
from dataclasses import replace
from functools import partial

from pydantic import Field

from graphcoder.errors import ActionError
from graphcoder.policy.access import Access
from graphcoder.redaction import redact
from graphcoder.tools.base import Tool, ToolContext, ToolResult
from graphcoder.tools.lenient import LenientArguments
from graphcoder.workspace.commands import background
from graphcoder.workspace.commands.output import STREAM_CHARS
from graphcoder.workspace.commands.process import Process, Wrapper, wait
from graphcoder.workspace.commands.shell import run_command, start_command
from graphcoder.workspace.copies.editable import with_own_imports
from graphcoder.workspace.sandbox.bounds import Sandbox
from graphcoder.workspace.sandbox.confinement import Confinement
from graphcoder.workspace.sandbox.powers import Witness

DEFAULT_TIMEOUT_MS = 120_000
MAX_TIMEOUT_MS = 3_600_000
# Room in a result for the notices of cuts and the closing line.
_NOTICE_CHARS = 400
_ADVICE_CHARS = 350
_RUNS_TESTS = re.compile(r"\b(npm|pnpm|yarn|bun|npx|react-scripts)\b[^;&|]*\b(test|jest|vitest)\b")


class Bash(LenientArguments):
    command: str
    timeout: float | None = Field(
        None, ge=0, description=f"In ms; default {DEFAULT_TIMEOUT_MS}, at most {MAX_TIMEOUT_MS}"
    )
    run_in_background: bool = False


class SandboxedBash(Bash):
    outside_sandbox: bool = Field(
        False, description="Only for a command that the sandbox blocked; the user must approve"
    )


class BashOutput(LenientArguments):
    bash_id: str
    timeout: float | None = Field(None, ge=0, description="How many ms to wait for its end")


class KillShell(LenientArguments):
    shell_id: str


async def _bash(arguments: Bash, ctx: ToolContext) -> ToolResult:
    if not arguments.command.strip():
        raise ActionError("The command is empty. Give the shell command to run.")
    leaves = isinstance(arguments, SandboxedBash) and arguments.outside_sandbox
    sandbox, root = None if leaves else ctx.sandbox, ctx.workspace.root
    owner, command, copy = ctx.owner, arguments.command, ctx.copy
    command, wrapper = copy.command(command) if copy else command, _wrapper(sandbox, ctx)

    def adjust(usual: dict[str, str]) -> dict[str, str]:
        own = with_own_imports(copy.root if copy else root, ctx.adjust(usual))
        if _RUNS_TESTS.search(command):
            own.setdefault("CI", "true")  # Or some runners would wait for files to change.
        own = copy.environment(own) if copy else own
        return wrapper.variables(own) if isinstance(wrapper, Confinement) else own

    # Only bubblewrap also keeps a command from the daemons that would write on its behalf.
    recorder, confined = ctx.recorder, bool(sandbox and sandbox.means == "bubblewrap")
    spawner = partial(recorder.spawner, command, confined=confined) if recorder else None
    if arguments.run_in_background:
        name = await start_command(
            command,
            root,
            ctx.passed_variables,
            thread=owner,
            wrapper=wrapper,
            adjust=adjust,
            spawner=spawner,
        )
        return ToolResult(f"Started {name}. Read it with BashOutput; stop it with KillShell.")
    timeout = min(arguments.timeout or DEFAULT_TIMEOUT_MS, MAX_TIMEOUT_MS)
    result = await run_command(
        command,
        root,
        timeout / 1000,
        ctx.passed_variables,
        thread=owner,
        max_chars=_stream_chars(ctx),
        wrapper=wrapper,
        adjust=adjust,
        spawner=spawner,
        on_output=ctx.on_output,
    )
    if copy:
        result = await asyncio.to_thread(copy.judged, result)
    report = result.output or "[no output]"
    if not result.ok:
        ending = _timeout_notice(timeout) if result.timed_out else _ending(result.exit_code)
        report = _report(result.output, ending)
    ran = ToolResult(report, result.ok, exit_code=result.exit_code, streams=result.streams)
    # What a command that succeeds has printed to stdout is no error, whatever its words.
    errors = result.streams[1] if result.ok else result.output
    return await _with_blocked(ran, wrapper, command, errors)


async def _bash_output(arguments: BashOutput, ctx: ToolContext) -> ToolResult:
    process = background.find(ctx.owner, arguments.bash_id)
    await wait(process.gone, min(arguments.timeout or 0, MAX_TIMEOUT_MS) / 1000)
    # Asked first, so that a command is never reported as over with output still unread.
    over = process.gone.done()
    output = process.take_output(_stream_chars(ctx))
    if not over:
        waiting = ToolResult(_report(output, _progress(process)), waiting=True)
        return await _with_blocked(waiting, process.wrapper, "", "")
    code = process.exit_code
    ended = ToolResult(_report(output, _ending(code)), ok=code == 0, exit_code=code)
    return await _with_blocked(ended, process.wrapper, "", output if code else "")


async def _kill_shell(arguments: KillShell, ctx: ToolContext) -> ToolResult:
    process = background.find(ctx.owner, arguments.shell_id)
    ending = f"already over: {_ending(process.exit_code)}" if process.gone.done() else "stopped"
    process.stop()
    await wait(process.gone)
    stopped = ToolResult(_report(process.take_output(_stream_chars(ctx)), ending))
    return await _with_blocked(stopped, process.wrapper, "", "")


def _stream_chars(ctx: ToolContext) -> int:
    room = ctx.max_chars - _NOTICE_CHARS - (_ADVICE_CHARS if ctx.sandbox else 0)
    return max(min(STREAM_CHARS, room // 2), 100)


async def _with_blocked(
    result: ToolResult, wrapper: Wrapper | None, command: str, errors: str
) -> ToolResult:
    if not isinstance(wrapper, Confinement):
        return result
    blocked = await asyncio.to_thread(wrapper.blocked, command, errors)
    content = f"{result.content}{blocked}"
    # These are stored beside the result, and a host's name may have been made of a secret.
    notes, wanted = [*map(redact, blocked.notes)], [a for a in blocked.wanted if redact(a) == a]
    return replace(result, content=content, blocked=notes, wanted=wanted)


def _wrapper(sandbox: Sandbox | None, ctx: ToolContext) -> Wrapper | None:
    if sandbox is None:
        return ctx.copy.wrapper() if ctx.copy else None
    witness = Witness(ctx.recorder, ctx.folder)
    if ctx.copy:
        return ctx.copy.confinement(sandbox, ctx.owner, witness)
    return Confinement(sandbox, ctx.owner, ctx.workspace.root, None, witness)


def _report(output: str, ending: str) -> str:
    return f"{output}\n[{ending}]" if output else f"[{ending}]"


def _ending(exit_code: int | None) -> str:
    return "stopped" if exit_code is None else f"exit code {exit_code}"


def _progress(process: Process) -> str:
    if process.exit_code is None:
        return "still running; give a timeout to wait for its end"
    return f"exit code {process.exit_code}, but processes that it started are still running"


def _timeout_notice(timeout: float) -> str:
    remedy = "use run_in_background"
    if timeout < MAX_TIMEOUT_MS:
        remedy = f"give a longer timeout, in ms, or {remedy}"
    return f"timed out after {timeout / 1000:g} s and was ended; if it needs more time, {remedy}"


BASH = Tool(
    name="Bash",
    description="Run a shell command. Each starts afresh in the workspace and gets no input.",
    arguments=Bash,
    access=lambda arguments: Access("run", arguments.command),
    run=_bash,
)
SANDBOXED_BASH = Tool(
    name="Bash",
    description=(
        f"{BASH.description} It runs in a sandbox: "
        "write to the workspace or /tmp. Its result says what was blocked."
    ),
    arguments=SandboxedBash,
    access=lambda arguments: Access(
        "run", arguments.command, leaves_sandbox=arguments.outside_sandbox
    ),
    run=_bash,
)
BASH_OUTPUT = Tool(
    name="BashOutput",
    description="Read a background command's new output.",
    arguments=BashOutput,
    access=lambda arguments: Access("manage", arguments.bash_id),
    run=_bash_output,
)
KILL_SHELL = Tool(
    name="KillShell",
    description="Stop a background command.",
    arguments=KillShell,
    access=lambda arguments: Access("manage", arguments.shell_id),
    run=_kill_shell,
)
