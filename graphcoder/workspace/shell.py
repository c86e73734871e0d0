"""The one door for commands: nothing that they do can wait for a person or outlive graphcoder."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from graphcoder.environment import command_environment
from graphcoder.errors import ActionError
from graphcoder.locations import SOURCE_DIR
from graphcoder.workspace import background
from graphcoder.workspace.output import STREAM_CHARS
from graphcoder.workspace.process import Process, wait

_UNATTENDED = {
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "MANPAGER": "cat",
    "GH_PAGER": "cat",
    "AWS_PAGER": "",
    "EDITOR": "false",
    "VISUAL": "false",
    # Accepting the prepared text lets a merge or rebase go on; an empty message still fails.
    "GIT_EDITOR": "true",
    "GIT_SEQUENCE_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "false",
    "SSH_ASKPASS": "false",
    "SSH_ASKPASS_REQUIRE": "never",
    "SUDO_ASKPASS": "false",
    "GCM_INTERACTIVE": "never",
    "GH_PROMPT_DISABLED": "1",
    "PIP_NO_INPUT": "1",
    "DEBIAN_FRONTEND": "noninteractive",
    # A .pyc is trusted by size and whole seconds, so it can hide a quick edit of the same size.
    "PYTHONDONTWRITEBYTECODE": "1",
    # Output that sits in a buffer cannot be read in the background, and is lost at a timeout.
    "PYTHONUNBUFFERED": "1",
}


@dataclass(frozen=True)
class CommandResult:
    output: str
    """The head and tail of stdout, then of stderr under a `[stderr]` line."""
    exit_code: int | None
    """None if the command timed out or was stopped."""
    timed_out: bool

    @property
    def ok(self) -> bool:
        return self.exit_code == 0


class CommandCancelled(asyncio.CancelledError):
    """The task was cancelled while a command ran. The command has been ended."""

    def __init__(self, output: str) -> None:
        super().__init__()
        self.output = output


async def run_command(
    command: str,
    cwd: Path,
    timeout: float,
    passed_variables: Collection[str] = (),
    *,
    thread: str = "",
    max_chars: int = STREAM_CHARS,
) -> CommandResult:
    """Run `command` until its shell exits, for `timeout` seconds at most.

    Children that it leaves behind count as `thread`'s. Raises ActionError if it cannot start.
    """
    process = _start(command, cwd, timeout, passed_variables, thread)
    try:
        await wait(process.exited)
    except asyncio.CancelledError:
        raise await _cancel(process, max_chars) from None
    if process.failure:
        raise ActionError(process.failure)
    return CommandResult(process.take_output(max_chars), process.exit_code, process.timed_out)


async def start_command(
    command: str, cwd: Path, passed_variables: Collection[str] = (), *, thread: str
) -> str:
    """Start `command` in the background, and return its ID for `background.find`."""
    background.check_room(thread)
    process = _start(command, cwd, None, passed_variables, thread)
    try:
        await wait(process.started)
    except asyncio.CancelledError:
        raise await _cancel(process, STREAM_CHARS) from None
    if process.failure:
        raise ActionError(process.failure)
    return background.remember(thread, process)


def _start(
    command: str, cwd: Path, timeout: float | None, passed: Collection[str], thread: str
) -> Process:
    process = Process(command, cwd, lambda: _environment(cwd, passed), timeout)
    background.track(thread, process)
    return process


async def _cancel(process: Process, max_chars: int) -> CommandCancelled:
    process.stop()
    # A second cancellation only cuts the wait short: the command ends all the same.
    with contextlib.suppress(asyncio.CancelledError):
        await wait(process.gone)
    return CommandCancelled(process.take_output(max_chars))


def _environment(cwd: Path, passed: Collection[str]) -> dict[str, str]:
    environment = command_environment(passed) | _UNATTENDED | {"PWD": str(cwd)}
    own = Path(sys.prefix).resolve()
    if own.parent == SOURCE_DIR.parent and not cwd.resolve().is_relative_to(own.parent):
        _step_out_of(own, environment)
    return environment


def _step_out_of(virtualenv: Path, environment: dict[str, str]) -> None:
    """Undo `uv run graphcoder`: in another project, `python` should be the user's, not ours.

    Our programs stay at the end of PATH, for a machine that has no other Python.
    """
    for name in ("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"):
        if name in environment and Path(environment[name]).resolve() == virtualenv:
            del environment[name]
    folders = environment.get("PATH", os.defpath).split(os.pathsep)
    folders.sort(key=lambda folder: Path(os.path.realpath(folder)) == virtualenv / "bin")
    environment["PATH"] = os.pathsep.join(folders)
