"""Runs the hooks of an event. `call_hooks` and `turn_hooks` act on what they say."""

import asyncio
import json
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from graphcoder.config.settings import Handler, HookEvent
from graphcoder.errors import ActionError
from graphcoder.events import Notice
from graphcoder.graph import transcript
from graphcoder.graph.acting import mcp
from graphcoder.graph.control import control, emit, thread_id
from graphcoder.graph.history import clean_data
from graphcoder.graph.hooking import detached
from graphcoder.graph.starting.setup import copy_of, policy_of
from graphcoder.graph.state import State
from graphcoder.policy.hooks import (
    HookOutput,
    HookResult,
    combine_outputs,
    failure_output,
    handlers_for,
    parse_output,
)
from graphcoder.workspace.commands.shell import run_filter, start_filter

TIMEOUT_SECONDS = 600
PROMPT_TIMEOUT_SECONDS = 30
_PROJECT_DIR = "CLAUDE_PROJECT_DIR"


@dataclass(frozen=True)
class Occasion:
    event: HookEvent
    subject: str | None = None
    """What matchers are tried on, such as a tool's name."""
    fields: dict[str, Any] = field(default_factory=dict)
    """The event's own part of the input."""
    meets: Callable[[str], bool] = lambda condition: False
    """Whether a handler's `if` holds. It may block."""
    alias: str = ""
    """Another spelling of the subject."""


def listens(state: State, event: HookEvent, subject: str | None = None, alias: str = "") -> bool:
    """Whether any source has a hook for this. If none has, nothing is prepared or written."""
    has_handlers = bool(handlers_for(policy_of(state).settings, event, subject, alias))
    return has_handlers or mcp.has_hooks(state, event)


async def hear(state: State, occasion: Occasion) -> HookResult:
    """Raises Cancelled, once the hooks have been ended."""
    if not listens(state, occasion.event, occasion.subject, occasion.alias):
        return HookResult()
    with control().cancellable():
        given = await asyncio.to_thread(_input, state, occasion)
        heard = combine_outputs(clean_data(await _gather(state, occasion, given)))
    for notice in heard.notices:
        emit(Notice(text=notice))
    return heard


async def _gather(state: State, occasion: Occasion, given: dict[str, Any]) -> list[HookOutput]:
    """The output of each hook, side by side. `given` is the whole input."""
    handlers = await asyncio.to_thread(_handlers, state, occasion)
    async with asyncio.TaskGroup() as group:
        runs = [group.create_task(_run(state, occasion.event, one, given)) for one in handlers]
        served = group.create_task(mcp.hook_outputs(state, occasion.event, given))
    return [run.result() for run in runs] + served.result()


def _handlers(state: State, occasion: Occasion) -> list[Handler]:
    """A command that several sources or matchers name runs once, and `async` only if all say so."""
    settings = policy_of(state).settings
    matching = handlers_for(settings, occasion.event, occasion.subject, occasion.alias)
    wanted = (one for one in matching if not one.condition or occasion.meets(one.condition))
    waited_for_last = sorted(wanted, key=lambda one: not one.detached)
    return list({(one.command, one.args): one for one in waited_for_last}.values())


async def _run(
    state: State, event: HookEvent, handler: Handler, given: dict[str, Any]
) -> HookOutput:
    root, command = state["setup"]["workspace"], handler.command
    if handler.args is not None:
        words = (word.replace(f"${{{_PROJECT_DIR}}}", root) for word in (command, *handler.args))
        command = shlex.join(words)
    usual = PROMPT_TIMEOUT_SECONDS if event == "UserPromptSubmit" else TIMEOUT_SECONDS
    text = json.dumps(given, ensure_ascii=False) + "\n"
    copy = copy_of(state)
    command, wrapper = (copy.command(command), copy.wrapper(None, "")) if copy else (command, None)

    def adjust(variables: dict[str, str]) -> dict[str, str]:
        return (copy.environment(variables) if copy else variables) | {_PROJECT_DIR: root}

    arguments = (command, text, Path(root), handler.timeout or usual, adjust, wrapper)
    try:
        if handler.detached:
            detached.watch(await start_filter(*arguments))
            return {}
        return parse_output(event, command, await run_filter(*arguments))
    except ActionError as error:
        return failure_output(event, command, f"did not start: {error}")


def _input(state: State, occasion: Occasion) -> dict[str, Any]:
    loop, attempt = state.get("loop", {}), control().attempt
    name = f"attempt-{attempt}" if attempt else "transcript"
    given = {
        "session_id": thread_id(),
        "cwd": state["setup"]["workspace"],
        "permission_mode": policy_of(state).mode,
        "hook_event_name": occasion.event,
    }
    if (role := loop.get("role", "executor")) != "executor":
        given |= {"agent_type": loop.get("agent", role), "agent_id": loop.get("task", role)}
        name = (f"{name}-" if attempt else "") + "agent-" + re.sub(r"\W", "-", given["agent_id"])
    path = control().folder / f"{name}.jsonl"
    transcript.bring_up_to_date(path, thread_id(), state)
    return dict(clean_data(given | {"transcript_path": str(path)} | occasion.fields))
