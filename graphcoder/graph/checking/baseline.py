"""Finds out whether a detected test command already failed before the turn."""

import asyncio
import math
from dataclasses import dataclass
from pathlib import Path

from graphcoder.errors import ActionError, GraphcoderError
from graphcoder.events import Notice
from graphcoder.graph import history
from graphcoder.graph.acting.calls import arguments_of, prepare
from graphcoder.graph.checking.changes import changed_files, effects_in_scope, snapshots_of
from graphcoder.graph.control import command_owner, control, emit
from graphcoder.graph.starting.setup import at_origin, sandbox_of, settings_of
from graphcoder.graph.state import State
from graphcoder.text import clip
from graphcoder.tools.base import ToolContext
from graphcoder.workspace.checks.failures import (
    Baseline,
    Failure,
    is_no_worse,
    new_tests,
    read_failure,
)
from graphcoder.workspace.commands import background
from graphcoder.workspace.commands.shell import whole_output
from graphcoder.workspace.copies.baseline import Work, fill_as_before, run_in, temporary_copy
from graphcoder.workspace.copies.copy import Budget, Copy

_MOST_LISTED = 20


@dataclass(frozen=True)
class Comparison:
    baselines: dict[str, Baseline]
    """The turn's, with this command's among them if it was needed."""
    failed_before: bool = False
    news: str = ""
    """What the executor should know of a failure that is new."""


async def compare(state: State, command: str) -> Comparison:
    """Judge the failed check that the history ends with. Raises Cancelled."""
    baselines = state["turn"].get("baselines") or {}
    reply, (result,) = history.last_exchange(state["messages"])
    exit_code = history.facts_of(result).get("exit_code")
    if reply is None or exit_code is None:
        return Comparison(baselines)
    stored = history.text_of(result).rpartition("\n[exit code ")[0]
    # It may have more options than `command`, which is the name that people see.
    as_run = arguments_of(state, reply.tool_calls[0])["command"]
    output = whole_output(command_owner(), as_run) or stored
    now = await asyncio.to_thread(read_failure, output, exit_code)
    baselines = await including(state, command)
    before = baselines[command]
    if isinstance(before, str):
        news = "It passed before your changes." if before == "passed" else ""
        return Comparison(baselines, news=news)
    return Comparison(baselines, is_no_worse(before, now), _news(before, now))


async def including(state: State, command: str) -> dict[str, Baseline]:
    """The turn's baselines, with that of the check that the history ends with. Raises Cancelled."""
    baselines = state["turn"].get("baselines") or {}
    reply, (result,) = history.last_exchange(state["messages"])
    if reply is None or command in baselines:
        return baselines
    ending = "passed" if result.status == "success" else "failed"
    emit(Notice(text=f"`{command}` {ending}. Trying it on a copy without this turn's changes."))
    call = reply.tool_calls[0]
    as_run, context = arguments_of(state, call)["command"], prepare(state, call).context
    otherwise = "The failure counts as new" if ending == "failed" else "It verifies nothing"
    return baselines | {command: await _baseline(state, as_run, context, otherwise)}


async def _baseline(state: State, as_run: str, context: ToolContext, otherwise: str) -> Baseline:
    try:
        with control().cancellable():
            return await _run_as_before(state, as_run, context)
    except (ActionError, GraphcoderError, OSError) as error:
        reason = history.clean(str(error)).rstrip(".")
        emit(Notice(text=f"{otherwise}, since that did not work: {reason}."))
        return "unknown"


async def _run_as_before(state: State, command: str, context: ToolContext) -> Baseline:
    if state["turn"]["blind"]:
        raise ActionError("not all of the turn's changes are known")
    if background.running(command_owner()):
        raise ActionError("a background command is running, and may serve the changed code")
    work = await asyncio.to_thread(_work, state)
    needs_python = any(file.path.endswith(".py") for file in work.files)
    if context.copy:
        # An attempt has left the user's own folder as it was.
        state, work = at_origin(state), Work([], {}, began=math.inf, checked=math.inf)
    root = Path(state["setup"]["workspace"])
    sandbox, timeout = sandbox_of(state), settings_of(state).check_timeout

    def make(copy: Copy, budget: Budget) -> None:
        # The copy lacks just what the check could not read.
        hidden = sandbox.workspace.hidden if sandbox else lambda path: False
        fill_as_before(copy, budget, snapshots_of(state), work, hidden)

    async with temporary_copy(root, sandbox, make) as copy:
        result = await run_in(
            copy,
            command,
            timeout,
            context.passed_variables,
            sandbox=sandbox,
            thread=context.owner,
            needs_python=needs_python,
        )
    if result.exit_code is None:
        raise ActionError(f"it timed out after {timeout:g} s")
    if result.ok:
        return "passed"
    return await asyncio.to_thread(read_failure, result.output, result.exit_code)


def _work(state: State) -> Work:
    snapshots, effects, turn = snapshots_of(state), effects_in_scope(state), state["turn"]
    own = [effect["change"] for effect in effects if effect["source"] != "check"]
    changes = [effect["change"] for effect in effects]
    # What the checks created is no change of the turn's, but was not there before it either.
    files = {file.path: file for file in snapshots.net(changes) if file.before is None}
    files |= {file.path: file for file in changed_files(snapshots, effects)}
    return Work(
        list(files.values()),
        snapshots.folders(changes),
        began=turn.get("scope_began") or math.inf,
        checked=turn.get("checks_began") or math.inf,
        unstored=snapshots.unstored(own),
    )


def _news(before: Failure, now: Failure) -> str:
    if not (new := new_tests(before, now)):
        return ""
    lines = [f"- {clip(name, 200)}" for name in new[:_MOST_LISTED]]
    if len(new) > _MOST_LISTED:
        lines.append(f"- and {len(new) - _MOST_LISTED:,} more")
    return "\n".join(["These failures are new; any others were there before your changes:", *lines])
