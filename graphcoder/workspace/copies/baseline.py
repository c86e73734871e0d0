"""Runs a command on the workspace as it was before a turn, in a temporary copy."""

import asyncio
import contextlib
import os
import re
import stat
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from graphcoder.errors import ActionError
from graphcoder.workspace import cleanup, scratch
from graphcoder.workspace.commands import background
from graphcoder.workspace.commands.output import WHOLE_CHARS, combine
from graphcoder.workspace.commands.shell import CommandResult, run_command
from graphcoder.workspace.copies.copy import Budget, Copy, can_mount, in_thread, walk
from graphcoder.workspace.copies.editable import with_own_imports
from graphcoder.workspace.sandbox.bubblewrap import Sandbox
from graphcoder.workspace.snapshots.compare import FileChange
from graphcoder.workspace.snapshots.history import Snapshots

_HARMLESS = {".git", ".hg", ".jj", ".svn", ".cache", ".vite", ".vite-temp", ".hypothesis"}
_HARMLESS |= {".coverage", "htmlcov", "coverage", ".nyc_output", ".eslintcache", ".turbo"}
_HARMLESS |= {".DS_Store", ".idea", ".import_linter_cache", ".langgraph_api"}
_PACKAGES = {"node_modules", "site-packages"}
_REPORT = re.compile(
    r"htmlcov|coverage|\.nyc_output|\.coverage\..*|coverage\.(xml|json|lcov)|lcov\.info|.*\.log"
    r"|(junit.*|TEST-.*|(test[-_]?)?(report|results)|nosetests)\.xml|test-(results|reports)"
)


@dataclass(frozen=True)
class Work:
    """What a turn did. Times are as `time.time` gives them."""

    files: Sequence[FileChange]
    folders: dict[str, bool]
    """True for a folder that the turn made, and false for one that it removed."""
    began: float
    checked: float
    """When its latest checks began."""
    unstored: Sequence[str] = ()
    """Paths that its calls changed, and that no snapshot holds."""


@contextlib.asynccontextmanager
async def temporary_copy(
    root: Path, sandbox: Sandbox | None, make: Callable[[Copy, Budget], None]
) -> AsyncIterator[Copy]:
    """Give a copy that `make` has filled in a thread, and remove it however the block ends."""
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
    """Run a command in a copy. The output is uncut, and names the workspace, not the copy.

    Raises ActionError if the command may have used the workspace's own files. If `needs_python`,
    that includes not knowing what Python imported.
    """
    wrapper = copy.wrapper(sandbox, thread)
    if wrapper is None:
        await asyncio.to_thread(copy.redirect.install)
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
            adjust=lambda usual: copy.environment(with_own_imports(copy.root, usual)),
        )
    finally:
        await background.stop_all(owner)
    if wrapper and result.output.startswith(combine(stdout="", stderr="bwrap: ")):
        raise ActionError(f"the copy could not be mounted ({result.output.splitlines()[1]})")
    if not wrapper and await asyncio.to_thread(
        _may_have_strayed, copy, result.output, needs_python
    ):
        raise ActionError("it may have used the workspace's files instead of the copy's")
    return replace(result, output=result.output.replace(str(copy.folder), str(copy.root)))


def _may_have_strayed(copy: Copy, output: str, needs_python: bool) -> bool:
    if copy.redirect.take_strayed() or (needs_python and not copy.redirect.was_loaded()):
        return True
    elsewhere = os.fsencode(output.replace(str(copy.folder), ""))
    return copy.relocated(elsewhere) != elsewhere


def fill_as_before(
    copy: Copy, budget: Budget, snapshots: Snapshots, work: Work, hidden: Callable[[Path], bool]
) -> None:
    """Fill a copy with the workspace as it was before the turn.

    Raises ActionError if the copy would keep some of the turn's work.
    """
    root = copy.root
    inside = [file for file in work.files if not file.path.startswith("/")]
    if outside := [file.path for file in work.files if file.path.startswith("/") and file.before]:
        raise ActionError(f"{outside[0]} changed, and lies outside the workspace")
    for name in work.unstored:
        if not (_is_report(root / name) or _is_rewritten(root / name, budget, work.checked)):
            raise ActionError(f"{name} changed during the turn, and no snapshot holds it")
    _check_installed_packages(work.began)
    left_out = _made_by_checks(root, budget, snapshots, work)
    # A file that became a folder is replaced when it is put back.
    left_out |= {root / file.path for file in inside if file.after}
    copy.fill(budget, lambda path: path in left_out or hidden(path))
    for name, made in sorted(work.folders.items(), reverse=True):
        with contextlib.suppress(OSError, ActionError):
            if name.startswith("/"):
                continue
            if made:
                copy.place(name).rmdir()
            else:
                copy.place(name).mkdir(parents=True)
    for file in inside:
        budget.spend()
        copy.place(file.path)
        if file.before and not hidden(root / file.path):
            copy.put(file.path, file.before.mode, snapshots.read(file.before))


def _made_by_checks(root: Path, budget: Budget, snapshots: Snapshots, work: Work) -> set[Path]:
    """Return the ignored files that the checks built, and will build again from the old code.

    Nothing can take back what the turn itself did to ignored files, so that raises ActionError.
    """
    recent = {
        path.relative_to(root): status
        for path, status in walk(root, budget, lambda folder: not _is_harmless(folder))
        if status.st_ctime > work.began and not _is_harmless(path)
    }
    made = set()
    for name in snapshots.uncovered(recent):
        status = recent[name]
        is_package = not _PACKAGES.isdisjoint(name.parts)
        # Other folders change whenever a log or a cache appears in them.
        if stat.S_ISDIR(status.st_mode) and not is_package:
            continue
        if is_package or status.st_ctime < work.checked:
            raise ActionError(f"{name} changed during the turn, and no snapshot holds it")
        made.add(root / name)
    return made


def _is_report(path: Path) -> bool:
    return _REPORT.fullmatch(path.name) is not None


def _is_harmless(path: Path) -> bool:
    return path.name in _HARMLESS or _is_report(path)


def _is_rewritten(path: Path, budget: Budget, since: float) -> bool:
    """Return whether the checks wrote the file anew, or every file in the folder."""
    if not path.exists():
        return False
    inside = walk(path, budget, lambda folder: True) if path.is_dir() else [(path, path.lstat())]
    times = [status.st_ctime for _, status in inside if not stat.S_ISDIR(status.st_mode)]
    return bool(times) and min(times) >= since


def _check_installed_packages(since: float) -> None:
    for programs in os.get_exec_path():
        for folder in Path(programs).parent.glob("lib/python*/site-packages"):
            if folder.stat().st_ctime > since:
                raise ActionError(f"the packages in {folder} changed during the turn")
