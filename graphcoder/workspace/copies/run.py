"""Runs a command in a copy of the workspace, so that it sees the copy's code and no other."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import replace
from pathlib import Path

from graphcoder.errors import ActionError, UsageError
from graphcoder.workspace import cleanup, scratch
from graphcoder.workspace.commands import background
from graphcoder.workspace.commands.shell import WHOLE_CHARS, CommandResult, run_command
from graphcoder.workspace.copies.copy import Budget, Copy, in_thread
from graphcoder.workspace.copies.editable import (
    install_redirect,
    may_have_strayed,
    with_own_imports,
    with_redirect,
)
from graphcoder.workspace.sandbox.bubblewrap import Sandbox, bubblewrap
from graphcoder.workspace.sandbox.mounts import MountedCopy, confined, swapped

# An install would point the user's own environment at a copy that is about to be removed.
_NO_INSTALLS = {"UV_NO_SYNC": "1", "PIP_DRY_RUN": "1", "POETRY_VIRTUALENVS_CREATE": "false"}


@contextlib.asynccontextmanager
async def temporary_copy(
    root: Path, sandbox: Sandbox | None, make: Callable[[Copy, Budget], None]
) -> AsyncIterator[Copy]:
    """`make` fills the copy, in a thread. The copy is removed however the block ends."""
    budget = Budget()
    homes: list[Path] = []

    def begin() -> Copy:
        homes.append(scratch.new_folder())
        copy = Copy(root, homes[0], mounted=sandbox is not None or can_mount(root))
        make(copy, budget)
        return copy

    try:
        yield await in_thread(begin, budget.abandoned.set)
    finally:
        for home in homes:
            await asyncio.to_thread(cleanup.remove_tree, home)


async def run_in(
    copy: Copy,
    command: str,
    timeout: float,
    passed_variables: Collection[str] = (),
    *,
    sandbox: Sandbox | None,
    thread: str,
    needs_python: bool = False,
) -> CommandResult:
    """The output is whole, and names the workspace wherever it would name the copy.

    Raises ActionError if the command may have used the workspace's own files. If `needs_python`,
    that includes not knowing what Python imported.
    """
    stand_in = MountedCopy(copy.folder, tuple(copy.shared))
    wrapper = None
    if sandbox:
        wrapper = confined(sandbox, thread, copy.root, stand_in)
    elif copy.mounted:
        wrapper = swapped(copy.root, stand_in)
    else:
        await asyncio.to_thread(install_redirect, copy)
    owner = str(copy.home)
    try:
        result = await run_command(
            command,
            copy.root if wrapper else copy.folder,
            timeout,
            passed_variables,
            thread=owner,
            max_chars=WHOLE_CHARS,
            wrapper=wrapper,
            adjust=lambda usual: copy_environment(copy, with_own_imports(copy.root, usual)),
        )
    finally:
        await background.stop_all(owner)
    if wrapper and result.output.startswith("[stderr]\nbwrap: "):
        raise ActionError(f"the copy could not be mounted ({result.output.splitlines()[1]})")
    if not wrapper and await asyncio.to_thread(may_have_strayed, copy, result.output, needs_python):
        raise ActionError("it may have used the workspace's files instead of the copy's")
    return replace(result, output=result.output.replace(str(copy.folder), str(copy.root)))


def can_mount(root: Path) -> bool:
    try:
        bubblewrap((root,))
    except UsageError:
        return False
    return True


def copy_environment(copy: Copy, usual: dict[str, str]) -> dict[str, str]:
    changed = {name: os.fsdecode(copy.relocated(os.fsencode(usual[name]))) for name in usual}
    changed |= _NO_INSTALLS
    # A shared build folder would keep the copy's code, and a daemon would build the workspace's.
    changed["CARGO_TARGET_DIR"] = str((copy.root if copy.mounted else copy.folder) / "target")
    changed["GRADLE_OPTS"] = f"{usual.get('GRADLE_OPTS', '')} -Dorg.gradle.daemon=false".strip()
    if copy.mounted:
        del changed["POETRY_VIRTUALENVS_CREATE"]
        return changed
    return with_redirect(copy, changed)
